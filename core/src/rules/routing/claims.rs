//! Claims. A workload or a reservation has just those that its spec asks for, from the entry that
//! writes the spec, so a claim can neither leak nor be missing.

use super::touch_workload;
use crate::model::refusal::{Refusal, RoutingRefusal as R};
use crate::model::spec::{Expose, Group, Route, Routes};
use crate::model::{FullName, Hostname, Name};
use crate::rules::workload;
use crate::state::routing::{Availability, ClaimedHostname};
use crate::state::{Cause, Changes, State};

/// Makes the claims that the group's specs ask for. Every workload lets go before any claims, so
/// that a claim may move within a group. On a refusal the state must be thrown away.
pub(crate) fn claim_routes(
    state: &mut State,
    group: &Group,
    changes: &mut Changes,
) -> Result<(), R> {
    let specs = || group.names().zip(&group.specs);
    specs().for_each(|(name, spec)| trim_claims(state, &name, &spec.routes, changes));
    for (name, spec) in specs().filter(|(_, spec)| !spec.routes.is_empty()) {
        let mut claims = state.routing.claims(&name).cloned().unwrap_or_default();
        for hostname in spec.hostnames().filter(|&it| claims.hostnames.insert(it.clone())) {
            claim_hostname(state, &name, hostname, changes)?;
        }
        for (port, route) in &spec.routes {
            if let Some(expose) = route.expose.filter(|_| !claims.host_ports.contains_key(port)) {
                claims.host_ports.insert(
                    port.clone(),
                    state.routing_mut().claim_host_port(&name, expose, group)?,
                );
            }
            if let Some(request) = route.ip.as_ref().filter(|_| !claims.leases.contains_key(port)) {
                claims.leases.insert(
                    port.clone(),
                    state.routing_mut().lease_ip(&name, port, route.protocol, request, changes)?,
                );
            }
        }
        state.routing_mut().set_claims(name, Some(claims));
    }
    Ok(())
}

pub(crate) fn drop_claims(state: &mut State, workload: &FullName, changes: &mut Changes) {
    trim_claims(state, workload, &Routes::new(), changes);
}

pub(super) fn transfer(
    state: &mut State,
    to: &FullName,
    hostnames: &[Hostname],
    changes: &mut Changes,
) -> Result<(), Refusal> {
    state.workloads.live(to)?;
    for hostname in hostnames {
        let claimed = state
            .routing
            .hostname(hostname)
            .filter(|claimed| claimed.claimants().any(|it| it == *to));
        let not_asked = || R::HostnameNotAsked { workload: to.clone(), hostname: hostname.clone() };
        let mut claimed = claimed.cloned().ok_or_else(not_asked)?;
        claimed.withheld_from.insert(0, std::mem::replace(&mut claimed.owner, to.clone()).name);
        claimed.withheld_from.retain(|name| *name != to.name);
        put_hostname(state, claimed, changes);
    }
    Ok(())
}

pub(super) fn release_hostname(
    state: &mut State,
    namespace: &Name,
    hostname: &Hostname,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let claimed =
        state.routing.hostname(hostname).filter(|claimed| claimed.owner.namespace == *namespace);
    let claimants =
        Vec::from_iter(claimed.ok_or_else(|| R::HostnameNotFound(hostname.clone()))?.claimants());
    claimants.iter().try_for_each(|workload| {
        edit_routes(state, workload, |_, route| _ = route.hostnames.remove(hostname), changes)
    })
}

/// Edits the workload's routes, and writes the result as a new revision.
pub(super) fn edit_routes(
    state: &mut State,
    workload: &FullName,
    edit: impl Fn(&Name, &mut Route),
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let spec = state.declared_spec(workload).expect("it has a claim").with_routes(edit);
    workload::declare(
        state,
        &Group { namespace: workload.namespace.clone(), specs: vec![spec] },
        Cause::Applied,
        changes,
    )
    .map(drop)
}

/// Lets go of what the routes do not ask for.
fn trim_claims(state: &mut State, workload: &FullName, routes: &Routes, changes: &mut Changes) {
    let Some(mut claims) = state.routing.claims(workload).cloned() else { return };
    let asked =
        |hostname: &Hostname| routes.values().any(|route| route.hostnames.contains(hostname));
    for hostname in claims.hostnames.extract_if(.., |hostname| !asked(hostname)) {
        drop_hostname(state, workload, &hostname, changes);
    }
    let exposed = |port: &Name, number| {
        routes
            .get(port)
            .and_then(|route| route.expose)
            .is_some_and(|it| [Expose::AnyPort, Expose::Port(number)].contains(&it))
    };
    for (_, number) in claims.host_ports.extract_if(.., |port, number| !exposed(port, *number)) {
        state.routing_mut().free_host_port(number);
    }
    claims
        .leases
        .retain(|port, id| state.routing_mut().keep_lease_for(*id, routes.get(port), changes));
    state.routing_mut().set_claims(workload.clone(), (!routes.is_empty()).then_some(claims));
}

fn claim_hostname(
    state: &mut State,
    workload: &FullName,
    hostname: &Hostname,
    changes: &mut Changes,
) -> Result<(), R> {
    let claimed = match (
        state.routing.availability(hostname, &workload.namespace, Some(&workload.name)),
        state.routing.hostname(hostname).cloned(),
    ) {
        (Availability::Taken, _) => return Err(R::HostnameTaken(hostname.clone())),
        (Availability::Blocked, _) => return Err(R::HostnameBlocked(hostname.clone())),
        (_, Some(mut claimed)) => {
            claimed.withheld_from.push(workload.name.clone());
            claimed
        }
        (_, None) => ClaimedHostname {
            id: state.routing_mut().next_claim_id(),
            hostname: hostname.clone(),
            owner: workload.clone(),
            withheld_from: Vec::new(),
        },
    };
    put_hostname(state, claimed, changes);
    Ok(())
}

fn drop_hostname(
    state: &mut State,
    workload: &FullName,
    hostname: &Hostname,
    changes: &mut Changes,
) {
    let mut claimed = state.routing.hostname(hostname).expect("it is claimed").clone();
    claimed.withheld_from.retain(|name| *name != workload.name);
    if claimed.owner == *workload {
        if claimed.withheld_from.is_empty() {
            state.routing_mut().remove_hostname(&claimed);
            return changes.touch(claimed.subject());
        }
        claimed.owner.name = claimed.withheld_from.remove(0);
    }
    put_hostname(state, claimed, changes);
}

fn put_hostname(state: &mut State, claimed: ClaimedHostname, changes: &mut Changes) {
    changes.touch(claimed.subject());
    claimed.claimants().for_each(|workload| touch_workload(state, &workload, changes));
    state.routing_mut().put_hostname(claimed);
}
