//! The overlay: who is in it, and which address of its node's slice each container has.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::keys::PublicKey;
use crate::membership::{Member, NodeId};
use crate::monitor::Placement;
use crate::state::{Changes, State};
use crate::workload::{Driver, Resource};

/// WireGuard's UDP port on every node.
pub const OVERLAY_PORT: u16 = 51_871;
/// Of a slice. The first is the node's own.
const CONTAINER_HOSTS: std::ops::RangeInclusive<u8> = 2..=254;

/// The overlay as one node has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mesh {
    /// Its own address, with the prefix of the whole overlay.
    pub ip: Ipv4Addr,
    pub prefix: u8,
    /// Where its peers reach it.
    pub listen: std::net::IpAddr,
    pub peers: Vec<MeshPeer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeshPeer {
    pub key: PublicKey,
    pub endpoint: SocketAddr,
    /// The first address of its slice, which is its own.
    pub ip: Ipv4Addr,
}

impl MeshPeer {
    pub fn slice(&self) -> Ipv4Net {
        crate::membership::slice_of(self.ip)
    }
}

impl State {
    pub fn overlay_is_on(&self) -> bool {
        self.routing.mesh.is_some()
    }

    /// `None` while the overlay is off, or the node has yet to try it.
    pub fn overlay_on(&self, node: NodeId) -> Option<&Result<(), String>> {
        self.installed(node).filter(|_| self.overlay_is_on())?.overlay.as_ref()
    }

    /// For the containers of a new grant that name no network, by resource. With the slice full, a
    /// container is reached only through its ports on the node.
    pub(crate) fn overlay_addresses_for(&self, hold: &Placement) -> Box<[(u8, Ipv4Addr)]> {
        let Some(member) =
            self.member(hold.node).filter(|it| self.overlay_on(it.id) == Some(&Ok(())))
        else {
            return Box::default();
        };
        let joins =
            |one: &Resource| matches!(&one.driver, Driver::Container(it) if it.network.is_none());
        let containers = Vec::from_iter(
            (0..)
                .zip(&hold.template().resources)
                .filter(|(_, one)| joins(one))
                .map(|(index, _)| index),
        );
        let others = self.placements_on(hold.node).take_while(|_| !containers.is_empty());
        let taken =
            BTreeSet::from_iter(others.flat_map(|(_, one)| &one.overlay).map(|&(_, ip)| ip));
        let [a, b, c, _] = self.overlay_address(member).addr().octets();
        // From a different place for each epoch, so that an address is not taken again at once.
        let hosts = CONTAINER_HOSTS
            .cycle()
            .skip(hold.epoch.0 as usize % CONTAINER_HOSTS.len())
            .take(CONTAINER_HOSTS.len());
        containers
            .into_iter()
            .zip(hosts.map(|host| Ipv4Addr::new(a, b, c, host)).filter(|ip| !taken.contains(ip)))
            .collect()
    }

    pub(super) fn set_overlay(&mut self, on: bool, changes: &mut Changes) {
        if on != self.overlay_is_on() {
            let (mesh, now) = (
                on.then(|| self.remaining_members().map(|it| (it.id, self.peer(it))).collect()),
                self.head.version,
            );
            let routing = self.routing_mut();
            (routing.mesh, routing.mesh_version, changes.routes) = (mesh, now, true);
        }
    }

    pub(super) fn follow_peer(&mut self, node: NodeId, changes: &mut Changes) {
        if self.is_removed(node) && self.receipt(node).is_some() {
            self.routing_mut().receipts.remove(&node);
        }
        let Some(mesh) = &self.routing.mesh else { return };
        let peer = self.member(node).filter(|it| !it.removed).map(|it| self.peer(it));
        if mesh.get(&node) != peer.as_ref() {
            let (mesh, now) = (mesh.alter(|_| peer, node), self.head.version);
            let routing = self.routing_mut();
            (routing.mesh, routing.mesh_version, changes.routes) = (Some(mesh), now, true);
        }
    }

    pub(super) fn mesh(&self, member: &Member) -> Option<Arc<Mesh>> {
        let others = self.routing.mesh.as_ref()?.iter().filter(|(node, _)| **node != member.id);
        let (ip, prefix) =
            (self.overlay_address(member).addr(), self.overlay().range().prefix_len());
        Some(Arc::new(Mesh {
            ip,
            prefix,
            listen: member.profile.data_ip,
            peers: others.map(|(_, peer)| *peer).collect(),
        }))
    }

    fn peer(&self, member: &Member) -> MeshPeer {
        let endpoint = (member.profile.data_ip, OVERLAY_PORT).into();
        MeshPeer { key: member.keys.wireguard, endpoint, ip: self.overlay_address(member).addr() }
    }
}
