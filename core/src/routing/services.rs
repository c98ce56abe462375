//! A routed workload as a proxy needs it: its claims, each leading to its healthy instances.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::shards::{Versions, View, route_shard};
use super::{Claims, Hostname, Protocol, ProxyTerms, Route};
use crate::format::digest;
use crate::membership::NodeId;
use crate::monitor::{Epoch, Placement};
use crate::name::{FullName, Name};
use crate::state::{Changes, State};
use crate::workload::Workload;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub workload: FullName,
    pub routes: Vec<Served>,
    /// If it has one, its traffic is reported.
    pub idle_timeout: Option<std::time::Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Served {
    pub port: Name,
    pub protocol: Protocol,
    /// Only those that it owns.
    pub hostnames: Vec<Hostname>,
    /// The secret, and a number that changes with its value.
    pub certificate: Option<(Name, u64)>,
    pub sockets: Vec<Socket>,
    pub terms: ProxyTerms,
    pub backends: Vec<Backend>,
}

/// Where every ingress node listens for a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Socket {
    /// A leased address, or else the node's own.
    pub ip: Option<IpAddr>,
    pub port: u16,
    pub udp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Backend {
    pub epoch: Epoch,
    pub node: NodeId,
    pub address: SocketAddr,
}

impl Service {
    /// `None` if there is nothing in it for such a node.
    pub(super) fn seen_by(&self, view: View) -> Option<Self> {
        let mut routes = self.routes.clone();
        routes.retain_mut(|route| {
            route.hostnames.retain(|_| view != View::Ports);
            route.certificate.take_if(|_| view != View::Owner);
            route.backends.retain(|_| view == View::Owner || !route.sockets.is_empty());
            !route.hostnames.is_empty() || !route.sockets.is_empty()
        });
        (!routes.is_empty()).then(|| Self { workload: self.workload.clone(), routes, ..*self })
    }

    pub fn certificates(&self) -> impl Iterator<Item = (FullName, u64)> {
        let named = self.routes.iter().filter_map(|route| route.certificate.as_ref());
        named.map(|(secret, stamp)| (self.workload.sibling(secret), *stamp))
    }

    fn grants(&self) -> BTreeSet<(NodeId, Epoch)> {
        self.routes.iter().flat_map(|route| &route.backends).map(|it| (it.node, it.epoch)).collect()
    }
}

impl Placement {
    /// Its number on the node.
    pub fn port(&self, name: &Name) -> Option<u16> {
        self.ports.get(self.template().ports.keys().position(|port| port == name)?).copied()
    }
}

impl State {
    pub fn service(&self, workload: &FullName) -> Option<&Service> {
        Some(&self.routing.shards.get(&route_shard(workload))?.services.get(workload)?.1)
    }

    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.routing
            .shards
            .values()
            .flat_map(|shard| shard.services.values())
            .map(|(_, it)| it.as_ref())
    }

    /// The secret has a new value.
    pub(crate) fn touch_users_of_certificate(&self, secret: &FullName, changes: &mut Changes) {
        let users = self
            .services()
            .filter(|service| service.certificates().any(|(name, _)| name == *secret));
        users.for_each(|service| self.touch_workload(&service.workload, changes));
    }

    /// Those that are up, on a ready node.
    pub(super) fn healthy<'a>(
        &'a self,
        workload: &Workload,
    ) -> impl Iterator<Item = &'a Placement> + use<'a> {
        let grants = self.instances_of(workload.id).flat_map(|(_, instance)| &instance.placements);
        grants.filter(|one| one.is_up() && !one.revision.standby && self.is_live(one.node))
    }

    pub(super) fn refresh_service(&mut self, name: &FullName, changes: &mut Changes) {
        let new = self.claims(name).zip(self.live_workload(name).ok()).map(|(claims, workload)| {
            let routes = workload
                .spec()
                .routes
                .iter()
                .map(|(port, route)| self.served(workload, port, route, claims));
            let routes =
                routes.filter(|route| !route.hostnames.is_empty() || !route.sockets.is_empty());
            let idle_timeout = workload.spec().expiry.idle_timeout;
            Service { workload: name.clone(), routes: routes.collect(), idle_timeout }
        });
        let (old, new) = (self.service(name), new.filter(|it| !it.routes.is_empty()));
        if old == new.as_ref() {
            return;
        }
        let [was, is] = [old, new.as_ref()].map(|it| it.map(Service::grants).unwrap_or_default());
        let seen = |service: Option<&Service>, view| service.and_then(|it| it.seen_by(view));
        let news = Vec::from_iter(
            View::ALL.into_iter().filter(|&view| seen(old, view) != seen(new.as_ref(), view)),
        );
        let (now, number) = (self.head.version, route_shard(name));
        let shard = self.routing_mut().shards.entry(number).or_default();
        let mut versions =
            shard.services.remove(name).map_or_else(Versions::default, |(versions, _)| versions);
        for view in news {
            (versions[view as usize], shard.versions[view as usize]) = (now, now);
        }
        shard.services.extend(new.map(|new| (name.clone(), (versions, Arc::new(new)))));
        changes.routes = true;
        self.withdraw(&was - &is, number, versions, changes);
    }

    fn served(&self, workload: &Workload, port: &Name, route: &Route, claims: &Claims) -> Served {
        let (name, udp) = (workload.revision.full_name(), route.protocol == Protocol::Udp);
        let owns =
            |hostname: &&Hostname| self.hostname(hostname).is_some_and(|held| held.owner == name);
        let hostnames = Vec::from_iter(route.hostnames.iter().filter(owns).cloned());
        let stamp = |secret: &Name| {
            self.secret(&name.sibling(secret)).map_or(0, |it| digest(&it.latest().sealed))
        };
        let exposed = claims.host_ports.get(port).map(|&port| Socket { ip: None, port, udp });
        let lease = claims.leases.get(port).map(|id| &self.routing.leases[id]);
        let backend = |grant: &Placement| {
            let address = (self.member(grant.node)?.profile.data_ip, grant.port(port)?).into();
            Some(Backend { epoch: grant.epoch, node: grant.node, address })
        };
        Served {
            port: port.clone(),
            protocol: route.protocol,
            certificate: route
                .certificate
                .as_ref()
                .filter(|_| !hostnames.is_empty())
                .map(|it| (it.clone(), stamp(it))),
            hostnames,
            sockets: exposed
                .into_iter()
                .chain(lease.map(|it| Socket { ip: Some(it.ip), port: it.external_port, udp }))
                .collect(),
            terms: route.terms.clone(),
            backends: self.healthy(workload).filter_map(backend).collect(),
        }
    }
}
