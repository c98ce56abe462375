//! Whose turn it is: a rollout, a restart or a drain takes down only a batch of slots at a time,
//! and the next only once those have proven themselves.

use std::time::Duration;

use crate::model::spec::{STABLE_AFTER, Topology};
use crate::model::{ClusterTime, backoff, earliest};
use crate::rules::monitor;
use crate::state::{Goal, Instance, InstanceKey, Placement, State, Workload};

/// Outside a rollout or a restart, an instance need stay up no longer than this to count.
const SETTLE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) struct Turns {
    /// How many more slots may be taken down now.
    pub free: u32,
    /// When more slots may be free to go, if nothing changes.
    pub until: Option<ClusterTime>,
}

/// When the grant will have been up for long enough to be trusted, if it is up.
pub(crate) fn proven_at(
    state: &State,
    workload: &Workload,
    grant: &Placement,
) -> Option<ClusterTime> {
    let healthy_after = workload.spec().update.healthy_after;
    let span = match workload.goal() {
        Some(Goal::RolledOut | Goal::Restarted { .. }) => healthy_after,
        _ => healthy_after.min(SETTLE),
    };
    let spent = grant.condition()?.resources.iter().map(|resource| resource.spent).max();
    let span = backoff(span, span.max(STABLE_AFTER), spent.unwrap_or(0));
    grant.up_since.filter(|_| state.members.is_live(grant.node)).map(|since| since + span)
}

/// Whether stopping the grant to make way for its successor has to wait for a turn.
pub(crate) fn needs_turn(
    state: &State,
    workload: &Workload,
    instance: &Instance,
    grant: &Placement,
) -> bool {
    let main = state.instances.get(workload.first_slot());
    let awaited = grant.revision.standby
        && main.and_then(Instance::hold).is_some_and(|hold| hold.node == grant.node);
    let asked = matches!(workload.goal(), Some(Goal::Placed { moves, .. }) if moves.len() == 1);
    let alone = workload.spec().topology == Topology::Failover
        && !monitor::is_due_for_replacement(state, grant, workload);
    monitor::is_serving(state, grant)
        && !(awaited || asked || alone || monitor::switches(state, workload, instance, grant))
}

/// A slot has a turn until its newest copy that has not failed is good: an old one that still
/// serves, or any that has proven itself.
pub(crate) fn turns(state: &State, workload: &Workload, now: ClusterTime) -> Turns {
    let (mut in_flight, mut renewed, mut serving, mut until) = (0, 0, 0, None);
    let restarts = matches!(workload.goal(), Some(Goal::Restarted { .. }));
    let spares_standbys = workload.goal() == Some(&Goal::Restarted { force: false });
    for (key, instance) in wanted_slots(state, workload) {
        let main = key.standby_node().is_none();
        let serves = instance.placements.iter().any(|one| monitor::is_serving(state, one));
        serving += u32::from(main && serves);
        if (spares_standbys && !main) || !can_go_on(state, workload, instance) {
            continue;
        }
        let copy = instance.placements.iter().rfind(|it| it.is_granted() && it.failure().is_none());
        let old = copy.filter(|copy| monitor::is_due_for_replacement(state, copy, workload));
        let is_trusted = old.is_some_and(|old| old.is_up() && !came_up_in_restart(workload, old));
        let good_at =
            if is_trusted { Some(now) } else { copy.and_then(|it| proven_at(state, workload, it)) };
        in_flight += u32::from(good_at.is_none_or(|at| at > now));
        renewed += u32::from(old.is_none());
        until = earliest([until, good_at.filter(|&at| at > now)]);
    }
    let update = workload.spec().update;
    let batch = match workload.spec().topology {
        Topology::Flex { .. } | Topology::EveryNode if !restarts => update.batch,
        _ => 1,
    };
    // Where the minimum is the target, as by default, only the batch can bound what is down.
    let spare = match workload.spec().topology {
        Topology::Flex { min, target, .. } if min < target => serving.saturating_sub(min),
        _ => u32::MAX,
    };
    // With nothing old left, only a drain can need a turn.
    let is_old = |it: &Placement| {
        state.members.is_live(it.node) && monitor::is_outdated(state, it, workload)
    };
    let canaries = if workload.is_trying_canaries()
        && wanted_slots(state, workload).any(|(_, it)| it.current().is_some_and(is_old))
    {
        update.canaries.saturating_sub(renewed)
    } else {
        u32::MAX
    };
    Turns { free: batch.saturating_sub(in_flight).min(spare).min(canaries), until }
}

pub(crate) fn wanted_slots<'a>(
    state: &'a State,
    workload: &'a Workload,
) -> impl Iterator<Item = (InstanceKey, &'a Instance)> {
    state.instances.of(workload.id).filter(|(key, _)| monitor::wants(state, workload, key.slot))
}

/// Whether the grant came up after a restart last set its deadline. A restart replaces every placement
/// that is older than itself, even one that was only a hold when it began.
fn came_up_in_restart(workload: &Workload, grant: &Placement) -> bool {
    let due = grant.up_since.map(|since| since + workload.spec().update.deadline);
    let running = workload.monitor.orchestration.as_ref();
    running.is_some_and(|it| matches!(it.goal, Goal::Restarted { .. }) && due > Some(it.deadline))
}

/// Whether the slot needs nothing from elsewhere. One that waits for a node, or for another slot that
/// may itself need a turn, uses up none.
fn can_go_on(state: &State, workload: &Workload, instance: &Instance) -> bool {
    let newest = instance.current().or(instance.placements.last());
    let has_nodes = newest.is_some_and(|newest| {
        let mut earlier = instance.placements.iter().filter(|one| one.blocks(newest));
        state.members.is_live(newest.node) && earlier.all(|one| state.members.is_live(one.node))
    });
    let awaited = instance.hold().and_then(|hold| {
        monitor::awaited_standby(state, workload, hold).or(monitor::user_of(state, workload, hold))
    });
    has_nodes && awaited.is_none()
}
