//! Whose turn it is: a rollout, a restart or a drain takes down only a batch of slots at a time,
//! and the next only once those have proven themselves.

use std::time::Duration;

use crate::model::spec::{STABLE_AFTER, Topology};
use crate::model::{ClusterTime, backoff, earliest};
use crate::rules::monitor;
use crate::state::Activity;
use crate::state::{Goal, Instance, InstanceKey, Phase, Placement, State, Workload};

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

pub(crate) fn turns(state: &State, workload: &Workload, now: ClusterTime) -> Turns {
    let (mut in_flight, mut renewed, mut serving, mut until) = (0, 0, 0, None);
    let restarts = matches!(workload.goal(), Some(Goal::Restarted { .. }));
    for (key, instance) in wanted_slots(state, workload) {
        let main = key.standby_node().is_none();
        let serves = instance.placements.iter().any(|one| monitor::is_serving(state, one));
        serving += u32::from(main && serves);
        match instance.current() {
            _ if !is_within_reach(state, instance) => {}
            _ if !main && workload.goal() == Some(&Goal::Restarted { force: false }) => {}
            Some(grant) if monitor::is_due_for_replacement(state, grant, workload) => {
                // A slot whose hold was made before the restart began may only now be starting, and
                // counts as down.
                let starts = grant.condition().is_some_and(|is| is.activity == Activity::Starting);
                // A slot also counts as down if its serving copy has already been stopped in its
                // turn, and the outdated copy that is left does not serve.
                let stops = |one: &Placement| {
                    one.phase == (Phase::Revoked { failure: None })
                        && state.members.is_live(one.node)
                };
                let had_turn = !serves && instance.placements.iter().any(stops);
                in_flight += u32::from(restarts && starts || had_turn);
            }
            // The new copy has failed, but the old one still serves. The slot is not in flight,
            // since the old copy may need a turn to make way for the next.
            Some(grant) if serves && grant.failure().is_some() && instance.hold().is_some() => {}
            Some(grant) => {
                let proven = proven_at(state, workload, grant);
                in_flight += u32::from(proven.is_none_or(|at| at > now));
                until = earliest([until, proven.filter(|&at| at > now)]);
                renewed += 1;
            }
            // The slot is down until the standby on its node has had a turn, so it must not use
            // that turn up.
            None if instance
                .hold()
                .is_some_and(|hold| monitor::awaited_standby(state, workload, hold).is_some()) => {}
            None => (in_flight, renewed) = (in_flight + 1, renewed + 1),
        }
    }
    let update = workload.spec().update;
    let batch = match workload.spec().topology {
        Topology::Flex { .. } if !restarts => update.batch,
        Topology::Flex { .. } | Topology::Failover => 1,
    };
    // Where the minimum is the target, as by default, only the batch can bound what is down.
    let spare = match workload.spec().topology {
        Topology::Flex { min, target, .. } if min < target => serving.saturating_sub(min),
        Topology::Flex { .. } | Topology::Failover => u32::MAX,
    };
    let canaries = if workload.is_trying_canaries() {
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

/// Whether the slot can make progress. One that has no node, or waits for a lost one, uses up no
/// turn.
fn is_within_reach(state: &State, instance: &Instance) -> bool {
    let newest = instance.current().or(instance.placements.last());
    newest.is_some_and(|newest| {
        let mut earlier = instance.placements.iter().filter(|one| one.blocks(newest));
        state.members.is_live(newest.node) && earlier.all(|one| state.members.is_live(one.node))
    })
}
