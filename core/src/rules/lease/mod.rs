//! The replicated part of leases: how long each is, and what follows when one is acquired or
//! expires.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{errand, membership, monitor};
use crate::model::refusal::Refusal;
use crate::model::spec::Resource;
use crate::model::{Acquire, Lease, LeaseId, Length, NodeId, Version, with_drift};
use crate::state::{Activity, Changes, Hint, Object, Phase, Placement, Reason, State};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum LeaseCommand {
    Acquire(NodeId, Acquire),
    /// The keeper has acknowledged `terms`, and so no longer goes by any longer ones.
    Lower {
        node: NodeId,
        lease: LeaseId,
        terms: Version,
    },
    /// The leader of `term` heard nothing for `silence`.
    Expire {
        node: NodeId,
        lease: LeaseId,
        term: u64,
        silence: Duration,
    },
}

/// How long a node must be silent before its fenced instances are surely dead.
pub(crate) fn fatal_silence(state: &State, node: NodeId) -> Option<Duration> {
    match state.members.get(node)?.live_lease()?.longest {
        Length::Bounded(longest) => Some(with_drift(longest + kill_margin(state, node))),
        Length::Unbounded => None,
    }
}

/// A time that is long enough for a node that has just booted to take a new lease.
pub(crate) fn time_to_return(state: &State, node: NodeId) -> Duration {
    with_drift(state.settings().lease + kill_margin(state, node))
}

pub(super) fn execute(
    state: &mut State,
    command: &LeaseCommand,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    match *command {
        LeaseCommand::Acquire(node, ref acquire) => acquire_lease(state, node, acquire, changes),
        LeaseCommand::Lower { node, lease, terms } => {
            let lease = lease_named(state, node, lease)?;
            Refusal::unless(lease.terms == terms && lease.is_unsettled())?;
            let settled = Lease { longest: lease.length, awaits_keeper: false, ..lease };
            set_lease(state, node, settled, changes);
            Ok(())
        }
        LeaseCommand::Expire { node, lease, term, silence } => {
            let lease = lease_named(state, node, lease)?;
            Refusal::unless(term == state.head.term)?;
            Refusal::unless(fatal_silence(state, node).is_some_and(|fatal| silence >= fatal))?;
            expire_lease(state, node, lease, changes);
            Ok(())
        }
    }
}

/// Brings every live lease to the length that the cluster now calls for.
pub(super) fn revise_lease_lengths(state: &mut State, changes: &mut Changes) {
    let leases = state.members.remaining().filter_map(|it| Some((it.id, it.live_lease()?)));
    let outdated = leases.filter(|&(node, lease)| lease.length != lease_length(state, node));
    for (node, lease) in outdated.collect::<Vec<_>>() {
        let (length, terms) = (lease_length(state, node), state.head.version);
        let (longest, awaits_keeper) =
            (lease.longest.max(length), membership::maintenance_lease(state, node).is_some());
        set_lease(state, node, Lease { length, terms, longest, awaits_keeper, ..lease }, changes);
    }
}

fn lease_length(state: &State, node: NodeId) -> Length {
    match state.members.remaining_count() {
        1 => Length::Unbounded,
        _ => Length::Bounded(
            state
                .settings()
                .lease
                .max(membership::maintenance_lease(state, node).unwrap_or_default()),
        ),
    }
}

fn kill_margin(state: &State, node: NodeId) -> Duration {
    crate::state::kill_margin(
        state.instances.placements_on(node).map(|(_, placement)| placement),
        state.errands.on(node),
        !state.routing.addresses_on(node).is_empty(),
    )
}

/// Whether the placement is fenced, and could outlive its keeper all the same.
pub(super) fn is_weakly_fenced(state: &State, placement: &Placement) -> bool {
    let weak = state.members.get(placement.node).is_some_and(|member| member.profile.weakly_fenced);
    placement.is_fenced()
        && (weak
            || placement.found.is_some()
            || placement.template().resources.iter().any(Resource::can_outlive_keeper))
}

fn lease_named(state: &State, node: NodeId, id: LeaseId) -> Result<Lease, Refusal> {
    let lease = state.members.get(node).and_then(|member| member.live_lease());
    lease.filter(|lease| lease.id == id).ok_or(Refusal::Overtaken)
}

fn set_lease(state: &mut State, node: NodeId, lease: Lease, changes: &mut Changes) {
    state.members.edit(node, changes, |member| member.lease = Some(lease));
}

fn acquire_lease(
    state: &mut State,
    node: NodeId,
    acquire: &Acquire,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let member = state.members.get(node).ok_or(Refusal::Overtaken)?;
    Refusal::unless(member.lease.map(|lease| lease.id) == acquire.after)?;
    Refusal::unless(acquire.keeper_age >= with_drift(kill_margin(state, node)))?;

    Refusal::unless(!member.removed && state.head.no_lease_before <= state.head.time)?;
    let (length, terms) = (lease_length(state, node), state.head.version);
    let lease = Lease {
        id: LeaseId(terms.0),
        nonce: acquire.nonce,
        length,
        terms,
        longest: length,
        awaits_keeper: false,
        expired_at: None,
    };
    state
        .members
        .edit(node, changes, |member| (member.lease, member.fence_failure) = (Some(lease), None));
    state.tell(
        Object::Node(node),
        Some(node),
        Reason::NodeReady,
        format!("it has taken lease {}", lease.id),
    );
    errand::end_errands_on(state, node, changes);
    changes.room_freed = true;
    let lingering =
        acquire.lingering.iter().filter_map(|&epoch| state.instances.placement(node, epoch));
    let lingering: BTreeSet<_> = lingering.map(|(key, _)| key.workload).collect();
    monitor::edit_placements_on(state, node, changes, |instance, placement| {
        if placement.is_leased() && !placement.is_reserved() {
            // What a backfill found may be running with no keeper supervising it, so it is revoked
            // like a stop that has failed.
            match lingering.contains(&placement.revision.workload) || placement.found.is_some() {
                true => instance.revoke(placement.epoch),
                false => instance.end(placement.epoch),
            }
            instance.hint = Some(Hint::Return(node));
        } else if placement.revision.spec.job.is_some()
            && placement.condition().is_some_and(|is| is.activity == Activity::Starting)
        {
            // The job may have run before its machine went down, with no time to say so. It must
            // not run twice.
            instance.revoke(placement.epoch);
        }
    });
    Ok(())
}

pub(crate) fn expire_lease(state: &mut State, node: NodeId, lease: Lease, changes: &mut Changes) {
    let expired_at = Some(state.head.time);
    set_lease(state, node, Lease { expired_at, ..lease }, changes);
    state.tell(
        Object::Node(node),
        None,
        Reason::NodeLost,
        format!("lease {} has expired", lease.id),
    );
    errand::end_errands_on(state, node, changes);
    let doubtful = |one: &Placement| {
        one.needs_power_fence()
            || (is_weakly_fenced(state, one)
                && (!one.template().trust_lease || one.found.is_some()))
    };
    let doubted: Vec<_> = state
        .instances
        .placements_on(node)
        .filter(|(_, one)| doubtful(one))
        .map(|(_, one)| one.epoch)
        .collect();
    monitor::edit_placements_on(state, node, changes, |instance, placement| {
        match placement.phase {
            Phase::Reserved { .. } => instance.end(placement.epoch),
            _ if !placement.is_leased() => {}
            _ if doubted.contains(&placement.epoch) => instance.revoke(placement.epoch),
            _ => instance.end(placement.epoch),
        }
    });
}
