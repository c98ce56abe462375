//! Traffic: who owns each hostname, host port and leased address, and where each leads.
//!
//! A spec's *routes* make *claims*. From the claims and the healthy instances the state derives a
//! *service* for each routed workload. Ingress nodes get those as a *table*, and report what they
//! have *installed*; an instance that has left the table is stopped only once they all have.

mod claims;
mod holders;
mod leases;
mod mesh;
mod names;
mod proxies;
mod services;
#[cfg(test)]
mod tests;
mod walls;
mod withdrawal;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub(crate) use claims::{claim_routes, drop_claims};
pub(crate) use holders::record_holder;
pub(crate) use mesh::{needs_addresses, overlay_addresses_for, would_be_unwalled};
pub(crate) use names::open_zone;
pub use proxies::{dns_targets, ingress_ports};
pub(crate) use services::{healthy, touch_users_of_certificate};
pub use walls::cut_traffic;
pub use withdrawal::not_installed_on;
pub(crate) use withdrawal::{is_installed, take_receipt};

use crate::model::refusal::Refusal;
use crate::model::{Blocked, FullName, Name, Site};
use crate::state::routing::IpPool;
use crate::state::{Changes, Outcome, State, Subject};
use claims::{release_hostname, transfer};
use holders::settle_addresses;
use leases::{release_ip_lease, set_ip_pool};
use mesh::{follow_peer, set_overlay};
use names::{close_unread_zone, follow_reader, refresh_name};
use proxies::follow_proxy;
use services::refresh_service;
use walls::{concerns_guests, follow_addresses, refresh_opening, set_isolation};
use withdrawal::{end_withdrawals, withdraw};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RoutingChange {
    /// Gives the hostnames to this workload, whose spec must name them all. One with no path stands
    /// for all the paths that the workload asks for.
    Transfer(FullName, Vec<Site>),
    /// Takes the hostname out of every spec of this namespace.
    ReleaseHostname(Name, Site),
    /// Takes the lease of this port out of the workload's spec.
    ReleaseIpLease(FullName, Name),
    EditBlocklist {
        add: Vec<Blocked>,
        remove: Vec<Blocked>,
    },
    /// Declares an IP pool, or with `None` deletes it.
    SetIpPool(Name, Option<IpPool>),
    SetOverlay(bool),
    /// Keeps namespaces apart, or lets them reach each other.
    SetIsolation(bool),
}

pub(super) fn execute(
    state: &mut State,
    change: &RoutingChange,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    state.atomically(changes, |state, changes| {
        match change {
            RoutingChange::Transfer(to, hostnames) => {
                transfer(state, &state.workload_name(to), hostnames, changes)?
            }
            RoutingChange::ReleaseHostname(namespace, hostname) => {
                release_hostname(state, namespace, hostname, changes)?
            }
            RoutingChange::ReleaseIpLease(workload, port) => {
                release_ip_lease(state, &state.workload_name(workload), port, changes)?
            }
            RoutingChange::EditBlocklist { add, remove } => {
                state.routing_mut().edit_blocklist(add, remove)?
            }
            RoutingChange::SetIpPool(name, pool) => set_ip_pool(state, name, pool.as_ref())?,
            RoutingChange::SetOverlay(on) => set_overlay(state, *on, changes)?,
            RoutingChange::SetIsolation(on) => set_isolation(state, *on, changes),
        }
        changes.claims_freed = true;
        Ok(Outcome::Done)
    })
}

/// Brings all that is derived in line with the entry that has just been executed, which has
/// touched the nodes from `first_node` on.
pub(super) fn follow(state: &mut State, first_node: usize, changes: &mut Changes) {
    let nodes = BTreeSet::from_iter(changes.nodes[first_node..].iter().copied());
    for &node in &nodes {
        follow_proxy(state, node, changes);
        follow_peer(state, node, changes);
        follow_reader(state, node, changes);
    }
    if state.routing.is_unused() && !concerns_guests(state, changes) {
        return;
    }
    follow_addresses(state, changes);
    let touched = changes.subjects.iter().filter_map(|subject| match subject {
        Subject::Workload(_, name) => Some(name.clone()),
        _ => None,
    });
    let placed = nodes.iter().flat_map(|&node| state.instances.placements_on(node));
    let names = BTreeSet::from_iter(touched.chain(placed.map(|(_, one)| one.revision.full_name())));
    for name in &names {
        let (unrouted, versions) = refresh_service(state, name, changes);
        refresh_opening(state, name, changes);
        let unnamed = refresh_name(state, name, changes);
        withdraw(state, name, (unrouted, versions), unnamed, changes);
    }
    names.iter().for_each(|name| close_unread_zone(state, &name.namespace));
    if !nodes.is_empty() || changes.subjects.iter().any(|it| matches!(it, Subject::IpLease(..))) {
        settle_addresses(state, changes);
    }
    end_withdrawals(state, changes);
}

pub(super) fn touch_workload(state: &State, name: &FullName, changes: &mut Changes) {
    changes
        .subjects
        .extend(state.workloads.named(name).map(|it| Subject::Workload(it.id, name.clone())));
}
