//! Which ingress node has which routes. Every one has the exposed and leased ports. Hostnames are
//! for those that listen for them: a few each have all, and among more each shard has two owners.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use imbl::OrdMap;
use rand::{RngCore, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::{Hostname, Service};
use crate::format::digest;
use crate::membership::{Member, NodeId};
use crate::name::FullName;
use crate::state::{Changes, State, Version};

/// This many proxies each have every route.
pub const MAX_UNSHARDED: usize = 10;

/// Where other nodes reach a node's proxy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listeners {
    pub http: Option<SocketAddr>,
    pub https: Option<SocketAddr>,
}

/// How much of a service an ingress node is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum View {
    Ports,
    /// Its hostnames too, to pass on to an owner.
    Forwarder,
    Owner,
}

/// For each [`View`], the last entry that changed it.
pub(super) type Versions = [Version; 3];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Shard {
    pub versions: Versions,
    #[serde(deserialize_with = "crate::format::collect")]
    pub services: OrdMap<FullName, (Versions, Arc<Service>)>,
}

impl View {
    pub const ALL: [Self; 3] = [Self::Ports, Self::Forwarder, Self::Owner];
}

pub fn route_shard(workload: &FullName) -> u8 {
    (digest(workload) % 251) as u8
}

/// Rendezvous hashing: a node that comes or goes moves only the shards that it wins.
fn winners(shard: u8, nodes: impl Iterator<Item = NodeId>) -> [NodeId; 2] {
    let weight =
        |node: NodeId| ChaCha8Rng::seed_from_u64(node.0 << 8 | u64::from(shard)).next_u64();
    let mut ranked = Vec::from_iter(nodes.map(|node| (weight(node), node)));
    ranked.sort_unstable();
    [ranked[0].1, ranked[1].1]
}

impl State {
    /// The public names and IPs of the ready proxies. Those that are drained or in maintenance are left
    /// out, unless all are.
    pub fn dns_targets(&self) -> (BTreeSet<&Hostname>, BTreeSet<IpAddr>) {
        let proxies = || self.routing.proxies.keys().filter_map(|&node| self.member(node));
        let stays = |member: &Member| !member.drained && member.maintenance.is_none();
        let any_stays = proxies().any(stays);
        let chosen = || proxies().filter(|it| stays(it) || !any_stays).map(|it| &it.profile);
        (
            chosen().filter_map(|it| it.public_name.as_ref()).collect(),
            chosen().map(|it| it.public_ip).collect(),
        )
    }

    /// The ports of HTTP and of TLS on the first proxy that has each.
    pub fn ingress_ports(&self) -> [Option<u16>; 2] {
        let all = || self.routing.proxies.keys().filter_map(|&node| self.member(node));
        let http = all().find_map(|it| it.profile.ingress.http);
        [http, all().find_map(|it| it.profile.ingress.https)].map(|at| Some(at?.port()))
    }

    pub fn shard_owners(&self, shard: u8) -> Vec<NodeId> {
        let sharded = self.routing.owners.get(usize::from(shard));
        sharded.map_or_else(
            || self.routing.proxies.keys().copied().collect(),
            |owners| owners.to_vec(),
        )
    }

    /// `None` unless it is an ingress node.
    pub(super) fn view(&self, member: &Member, shard: u8) -> Option<View> {
        let owns =
            || self.routing.owners.get(usize::from(shard)).is_none_or(|it| it.contains(&member.id));
        member.roles.ingress.then(|| match member.profile.ingress == Listeners::default() {
            true => View::Ports,
            false if owns() => View::Owner,
            false => View::Forwarder,
        })
    }

    pub(super) fn follow_proxy(&mut self, node: NodeId, changes: &mut Changes) {
        let member = self.member(node).filter(|it| it.roles.ingress && it.live_lease().is_some());
        let listeners =
            member.map(|it| it.profile.ingress).filter(|it| *it != Listeners::default());
        if self.routing.proxies.get(&node) == listeners.as_ref() {
            return;
        }
        let now = self.head.version;
        let routing = self.routing_mut();
        routing.proxies = routing.proxies.alter(|_| listeners, node);
        let shards = (0..=u8::MAX).filter(|_| routing.proxies.len() > MAX_UNSHARDED);
        routing.owners =
            shards.map(|shard| winners(shard, routing.proxies.keys().copied())).collect();
        (routing.layout, changes.routes) = (now, true);
    }
}
