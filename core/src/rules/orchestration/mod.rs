//! Orchestrations: what an operator has asked of a workload, from the request to its verdict. A
//! workload has one at a time, each has a deadline, and none inherits another's progress.

mod advance;
mod barrier;
mod intent;
mod running;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) use advance::{advance, advance_at, awaited_parent, holds_up_release};
pub(crate) use barrier::is_migrating;
pub use barrier::{Advancement, Awaited, advancement, describe_wait};
pub use intent::Intent;
pub(crate) use intent::{check_hook, check_runs, make_way, orchestrate, wake};
pub(crate) use running::last_failure;

use super::monitor;
use crate::model::{Epoch, OrchestrationId, WorkloadId};
use crate::state::{
    Blame, Changes, Ending, Goal, Instance, Orchestration, Reason, State, Verdict, Workload,
};

/// Begins an orchestration. The workload must not have one already.
pub(super) fn begin(
    state: &mut State,
    id: WorkloadId,
    goal: Goal,
    changes: &mut Changes,
) -> OrchestrationId {
    state.head.last_orchestration += 1;
    let (workload, number) =
        (state.workloads.known(id), OrchestrationId(state.head.last_orchestration));
    assert!(workload.goal().is_none(), "a workload has one orchestration at a time");
    let run = barrier::awaited_run(state, workload).filter(|_| goal == Goal::Started);
    let orchestration = Orchestration {
        id: number,
        revision: workload.revision.number,
        began_at: state.head.wall,
        deadline: state.head.time + workload.spec().update.deadline,
        after: Epoch(run.map_or(state.head.last_epoch, |run| run.0 - 1)),
        stage: 0,
        done: 0,
        goal,
    };
    let note = format!(
        "orchestration {number} began, with the goal {} at revision {}",
        orchestration.goal.name(),
        orchestration.revision
    );
    state.tell_of(id, None, Reason::OrchestrationBegan, note);
    state.workloads.begin_orchestration(id, orchestration, changes);
    monitor::rouse_slots(state, id, changes);
    number
}

/// Ends the workload's orchestration, if it has one, and leaves its slots as they are.
pub(super) fn conclude(
    state: &mut State,
    id: WorkloadId,
    verdict: Verdict,
    reason: Option<String>,
    blame: Option<Blame>,
    changes: &mut Changes,
) {
    if state.workloads.known(id).goal().is_none() {
        return;
    }
    let orchestration = state.workloads.end_orchestration(id, changes).expect("it has a goal");
    let (event, word) = match verdict {
        Verdict::Succeeded => (Reason::OrchestrationSucceeded, "succeeded"),
        Verdict::Failed => (Reason::OrchestrationFailed, "failed"),
        Verdict::Aborted => (Reason::OrchestrationAborted, "was aborted"),
    };
    let why = reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
    let note =
        format!("orchestration {} ({}) {word}{why}", orchestration.id, orchestration.goal.name());
    state.tell_of(id, None, event, note);
    let (workload, at) = (state.workloads.known(id).revision.full_name(), state.head.wall);

    state.endings.push(Arc::new(Ending {
        workload,
        orchestration,
        at,
        verdict,
        reason,
        blame,
        followed_by: None,
        takes_back: Vec::new(),
    }));
    monitor::rouse_slots(state, id, changes);
}

pub(super) fn supersede(state: &mut State, id: WorkloadId, by: &str, changes: &mut Changes) {
    let reason = Some(format!("it was superseded by {by}"));
    match state.workloads.known(id).goal() {
        // The starts that these goals have ordered stay, since the next orchestration takes them
        // on.
        None | Some(Goal::Started | Goal::Scaled { .. } | Goal::RolledOut | Goal::RolledBack) => {
            conclude(state, id, Verdict::Aborted, reason, None, changes)
        }
        Some(_) => give_up(state, id, Verdict::Aborted, reason, None, changes),
    }
}

/// Ends the workload's orchestration, and takes back the starts and moves that it had ordered. What
/// has been done stays.
pub(super) fn give_up(
    state: &mut State,
    id: WorkloadId,
    verdict: Verdict,
    reason: Option<String>,
    blame: Option<Blame>,
    changes: &mut Changes,
) {
    let workload = state.workloads.known(id).clone();
    let halts = workload.goal() == Some(&Goal::RolledOut)
        || (verdict == Verdict::Aborted && workload.goal() == Some(&Goal::RolledBack));
    let migrating = workload.migration().and_then(|it| state.instances.get(it.key));
    let target = migrating.and_then(|it| monitor::migration_target(state, it));
    if let Some((key, epoch)) = target.map(|hold| (hold.key(), hold.epoch)) {
        monitor::edit_instance(state, key, changes, |it| it.edit(epoch).migrated = true);
    }
    conclude(state, id, verdict, reason, blame, changes);
    state.workloads.edit_monitor(id, changes, |monitor| monitor.halted |= halts);
    let owed: BTreeSet<_> = state
        .instances
        .of(id)
        .filter(|(_, instance)| is_owed_start(state, &workload, instance))
        .map(|(key, _)| key)
        .collect();
    let migrated = workload.migration().map(|it| it.key);
    let after = workload.monitor.orchestration.as_ref().map(|it| it.after);
    monitor::edit_slots(state, id, changes, |key, instance| {
        match instance.current().map(|grant| grant.epoch) {
            // What has migrated must not be restarted where it was.
            Some(source)
                if migrated == Some(key) && Some(source) <= after && instance.hold().is_some() =>
            {
                instance.revoke(source);
                instance.ordered = true;
            }
            _ if owed.contains(&key) => {}
            grant => {
                if grant.is_some() || !workload.heals(instance) {
                    instance.drop_hold();
                }
                instance.ordered = false;
            }
        }
    });
}

/// Whether the slot's start stands even though the orchestration is given up: a schedule called for
/// it, or its instance has been taken down to make way.
fn is_owed_start(state: &State, workload: &Workload, instance: &Instance) -> bool {
    let replaces = matches!(
        workload.goal(),
        Some(Goal::Restarted { .. } | Goal::Placed { .. } | Goal::RolledOut | Goal::RolledBack)
    );
    let made_way = replaces
        && instance.current().is_none()
        && instance.hold().is_some()
        && instance.last_start.is_some();
    let orphaned =
        monitor::orphan(state, workload, instance).is_some() && !workload.is_frozen(instance);
    workload.monitor.due.is_some() || made_way || orphaned
}
