//! Traffic: who owns each hostname, host port and leased address, and where each leads.
//!
//! A spec's *routes* make *claims*. From the claims and the healthy instances the state derives a
//! *service* for each routed workload. Ingress nodes get those as a *table*, and report what they
//! have *installed*; an instance that has left the table is stopped only once they all have.

mod claims;
mod holders;
mod hostname;
mod leases;
mod lookup;
mod mesh;
mod refusal;
mod route;
mod services;
mod shards;
mod table;
#[cfg(test)]
mod tests;
mod withdrawal;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use imbl::{OrdMap, Vector};
use serde::{Deserialize, Serialize};

pub use claims::{Availability, Claims, EXPOSED_PORTS, HeldHostname};
pub(crate) use holders::HeldAddress;
pub use holders::Holder;
use hostname::MAX_BLOCKED;
pub use hostname::{Blocked, Hostname, InvalidHostname};
use leases::MAX_IP_LEASES;
pub use leases::{IpLease, IpPool, LeasedAddress};
pub use lookup::{Endpoint, Endpoints};
pub use mesh::{Mesh, MeshPeer, OVERLAY_PORT};
pub use refusal::RoutingRefusal;
pub use route::{Expose, InvalidRoute, IpRequest, Protocol, ProxyTerms, RetryCase, Route};
pub use services::{Backend, Served, Service, Socket};
pub use shards::{Listeners, MAX_UNSHARDED, route_shard};
pub(crate) use table::TableUpdate;
pub use table::{RelayKey, ShardRoutes, Table};
pub(crate) use withdrawal::Receipt;
pub use withdrawal::{DRAIN_TIME, Installed, WITHDRAWAL_TIME};

use crate::catalog::Subject;
use crate::membership::NodeId;
use crate::name::{FullName, Name};
use crate::state::{Changes, Outcome, Refusal, State, Version};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RoutingChange {
    /// To this workload, whose spec must name them all.
    Transfer(FullName, Vec<Hostname>),
    /// Takes it out of every spec of this namespace.
    ReleaseHostname(Name, Hostname),
    /// Takes the lease of this port out of the workload's spec.
    ReleaseIpLease(FullName, Name),
    EditBlocklist {
        add: Vec<Blocked>,
        remove: Vec<Blocked>,
    },
    /// `None` deletes it.
    SetIpPool(Name, Option<IpPool>),
    SetOverlay(bool),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Routing {
    /// Of each declared or reserved workload that has a route.
    #[serde(deserialize_with = "crate::format::collect")]
    claims: OrdMap<FullName, Arc<Claims>>,
    #[serde(deserialize_with = "crate::format::collect")]
    hostnames: OrdMap<u64, HeldHostname>,
    #[serde(deserialize_with = "crate::format::collect")]
    hostname_ids: OrdMap<Hostname, u64>,
    #[serde(deserialize_with = "crate::format::collect")]
    blocklist: imbl::OrdSet<Blocked>,
    #[serde(deserialize_with = "crate::format::collect")]
    host_ports: OrdMap<u16, FullName>,
    last_host_port: u16,
    #[serde(deserialize_with = "crate::format::collect")]
    pools: OrdMap<Name, IpPool>,
    #[serde(deserialize_with = "crate::format::collect")]
    leases: OrdMap<u64, IpLease>,
    #[serde(deserialize_with = "crate::format::collect")]
    addresses: OrdMap<IpAddr, LeasedAddress>,
    /// Of hostnames and leases.
    last_id: u64,
    #[serde(deserialize_with = "crate::format::collect")]
    shards: OrdMap<u8, shards::Shard>,
    /// The ready ingress nodes that listen for hostnames.
    #[serde(deserialize_with = "crate::format::collect")]
    proxies: OrdMap<NodeId, Listeners>,
    /// Each shard's. Empty while every proxy has every route.
    owners: Arc<[[NodeId; 2]]>,
    /// The last entry that changed `proxies`.
    layout: Version,
    /// `None` while the overlay is off.
    #[serde(deserialize_with = "crate::format::maybe_collect")]
    mesh: Option<OrdMap<NodeId, MeshPeer>>,
    mesh_version: Version,
    #[serde(deserialize_with = "crate::format::collect")]
    receipts: OrdMap<NodeId, Arc<Receipt>>,
    /// Oldest first.
    #[serde(deserialize_with = "crate::format::collect")]
    withdrawals: Vector<withdrawal::Withdrawal>,
}

impl State {
    pub(crate) fn execute_routing(
        &mut self,
        change: &RoutingChange,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        self.atomically(changes, |state, changes| {
            match change {
                RoutingChange::Transfer(to, hostnames) => {
                    state.transfer(&state.workload_name(to), hostnames, changes)?
                }
                RoutingChange::ReleaseHostname(namespace, hostname) => {
                    state.release_hostname(namespace, hostname, changes)?
                }
                RoutingChange::ReleaseIpLease(workload, port) => {
                    state.release_ip_lease(&state.workload_name(workload), port, changes)?
                }
                RoutingChange::EditBlocklist { add, remove } => {
                    state.edit_blocklist(add, remove)?
                }
                RoutingChange::SetIpPool(name, pool) => state.set_ip_pool(name, pool.as_ref())?,
                RoutingChange::SetOverlay(on) => state.set_overlay(*on, changes),
            }
            changes.claims_freed = true;
            Ok(Outcome::Done)
        })
    }

    /// Brings all that is derived in line with the entry that has just been executed, which has
    /// touched the nodes from `first_node` on.
    pub(crate) fn follow_routing(&mut self, first_node: usize, changes: &mut Changes) {
        let nodes = BTreeSet::from_iter(changes.nodes[first_node..].iter().copied());
        for &node in &nodes {
            self.follow_proxy(node, changes);
            self.follow_peer(node, changes);
        }
        if self.routing.last_id == 0
            && self.routing.claims.is_empty()
            && self.routing.shards.is_empty()
        {
            return;
        }
        let touched = changes.subjects.iter().filter_map(|subject| match subject {
            Subject::Workload(_, name) => Some(name.clone()),
            _ => None,
        });
        let placed = nodes.iter().flat_map(|&node| self.placements_on(node));
        let names =
            BTreeSet::from_iter(touched.chain(placed.map(|(_, one)| one.revision.full_name())));
        names.iter().for_each(|name| self.refresh_service(name, changes));
        if !nodes.is_empty() || changes.subjects.iter().any(|it| matches!(it, Subject::IpLease(..)))
        {
            self.settle_addresses(changes);
        }
        self.end_withdrawals(changes);
    }

    fn routing_mut(&mut self) -> &mut Routing {
        Arc::make_mut(&mut self.routing)
    }

    fn touch_workload(&self, name: &FullName, changes: &mut Changes) {
        changes
            .subjects
            .extend(self.workload(name).map(|it| Subject::Workload(it.id, name.clone())));
    }
}
