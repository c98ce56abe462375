//! What a new revision sets going, and the way back from one that fails.

mod release;
mod take_back;
mod turn;

pub(super) use release::{open_releases, release};
pub(super) use take_back::take_back;
pub(crate) use turn::{needs_turn, proven_at, turns, wanted_slots};

use super::{monitor, orchestration};
use crate::model::spec::Kin;
use crate::model::{OrchestrationId, WorkloadId};
use crate::state::{Cause, Changes, Goal, Instance, State, Workload};

/// Whether the workload has an instance, and every grant on a ready node is up and in date.
pub(super) fn runs_as_declared(state: &State, workload: &Workload) -> bool {
    let grants = || wanted_slots(state, workload).filter_map(|(_, instance)| instance.current());
    let in_date =
        |grant| monitor::is_serving(state, grant) && !monitor::is_outdated(state, grant, workload);
    grants().any(|grant| !grant.revision.standby && in_date(grant))
        && grants().filter(|grant| state.members.is_live(grant.node)).all(in_date)
}

/// Begins the orchestration that the revision just written calls for, if any. `old` is the workload
/// as it was before, unless it is new.
pub(super) fn follow_revision(
    state: &mut State,
    id: WorkloadId,
    old: Option<&Workload>,
    changes: &mut Changes,
) -> Option<OrchestrationId> {
    let workload = state.workloads.known(id).clone();
    let goal = old.map_or(Some(Goal::Started), |old| goal_of_revision(state, old, &workload));
    let starts = old.is_none_or(|old| old.spec().disabled);
    let awaits_parents = starts && !state.workloads.relatives(&workload, Kin::Parent).is_empty();
    let carries_on =
        goal.is_none() && old.is_some_and(|old| old.monitor.good == Some(old.revision.number));
    state.workloads.edit_monitor(id, changes, |monitor| {
        monitor.awaits_parents |= awaits_parents;
        monitor.halted &= !goal.as_ref().is_some_and(Goal::is_rollout);
        monitor.good = monitor.good.max(carries_on.then_some(workload.revision.number));
    });
    let goal = goal?;
    let scheduled = workload.spec().is_scheduled();
    let from = if let Goal::Scaled { from } = goal { from } else { 0 };
    let wanted: Vec<_> = wanted_slots(state, &workload).map(|(key, _)| key).collect();
    for key in wanted.into_iter().filter(|key| goal != Goal::Capped && key.slot >= from) {
        monitor::edit_instance(state, key, changes, |instance| {
            instance.frozen &= old.is_some();
            instance.forget_failures();
            instance.ordered |= match workload.spec().job {
                Some(_) => !scheduled,
                None => instance.current().is_none() && !workload.is_frozen(instance),
            };
        });
    }
    Some(orchestration::begin(state, id, goal, changes))
}

/// Takes up a halted rollout where it was left.
pub(super) fn resume_rollout(
    state: &mut State,
    id: WorkloadId,
    changes: &mut Changes,
) -> OrchestrationId {
    state.workloads.edit_monitor(id, changes, |monitor| monitor.halted = false);
    monitor::edit_slots(state, id, changes, |_, instance| Instance::retry(instance));
    orchestration::begin(state, id, Goal::RolledOut, changes)
}

fn goal_of_revision(state: &State, old: &Workload, new: &Workload) -> Option<Goal> {
    let (was, is) = (old.spec(), new.spec());
    let mut grants = wanted_slots(state, new).filter_map(|(_, instance)| instance.current());
    let scaled = new.revision.cause == Cause::Scaled;
    let rolls = !was.template.runs_like(&is.template)
        || old.goal().is_some_and(Goal::is_rollout)
        || (grants.any(|grant| monitor::is_outdated(state, grant, new))
            && !(scaled && old.monitor.halted));
    let starts = was.disabled != is.disabled
        || was.job != is.job
        || matches!(old.goal(), Some(Goal::Started | Goal::Scaled { .. }));
    match new.revision.cause {
        _ if is.disabled && !was.disabled => Some(Goal::Scaled { from: old.target() }),
        // A job that goes back with its release has done its work once already.
        Cause::RolledBack(_)
            if was.job.is_some()
                && is.job.is_some()
                && new.monitor.failed.contains(&old.revision.number) =>
        {
            None
        }
        _ if is.job.is_some() => (was.template != is.template || starts).then_some(Goal::Started),
        Cause::RolledBack(_) => Some(Goal::RolledBack),
        _ if rolls => Some(Goal::RolledOut),
        _ if starts && !scaled => Some(Goal::Started),
        _ if scaled || old.slots() != new.slots() => Some(Goal::Scaled { from: old.target() }),
        _ if was.template != is.template => Some(Goal::Capped),
        // New rules may let a slot that has no node have one.
        _ => (!was.places_like(is)).then_some(Goal::Started),
    }
}
