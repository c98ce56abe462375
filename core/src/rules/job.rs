//! The runs of a job. A run is granted once, so one whose node is lost is not run again.

use super::monitor;
use crate::model::{Epoch, NodeId, WallTime, WorkloadId};
use crate::state::{Blame, Changes, MAX_RUNS, Placement, Reason, Run, RunResult, State, Workload};

/// Whether a run is under way, or is waiting to be.
pub(super) fn has_run(state: &State, job: &Workload) -> bool {
    state
        .instances
        .get(job.first_slot())
        .is_some_and(|slot| slot.ordered || slot.placements.iter().any(|one| !one.is_revoked()))
}

pub(super) fn order_run(
    state: &mut State,
    id: WorkloadId,
    due: Option<WallTime>,
    changes: &mut Changes,
) {
    state.workloads.edit_monitor(id, changes, |monitor| monitor.due = due);
    monitor::edit_instance(state, state.workloads.known(id).first_slot(), changes, |slot| {
        (slot.ordered, slot.trouble) = (true, None)
    });
}

pub(super) fn begin_run(state: &mut State, grant: &Placement, changes: &mut Changes) {
    push_run(
        state,
        grant.revision.workload,
        grant.epoch,
        grant.node,
        grant.revision.number,
        changes,
    );
}

pub(super) fn end_run(
    state: &mut State,
    id: WorkloadId,
    epoch: Epoch,
    result: RunResult,
    changes: &mut Changes,
) {
    let (reason, what) = match &result {
        RunResult::Succeeded => (Reason::RunSucceeded, "it has run to its end".to_owned()),
        RunResult::Failed(failure) => (Reason::RunFailed, failure.to_string()),
        RunResult::Interrupted => {
            (Reason::RunFailed, "it was stopped, or its node was lost".to_owned())
        }
    };
    state.tell_of(id, None, reason, format!("the run of epoch {epoch}: {what}"));
    let wall = state.head.wall;
    state.workloads.edit_monitor(id, changes, |monitor| {
        let run = monitor.runs.iter_mut().find(|run| run.epoch == epoch);
        run.into_iter().for_each(|run| run.ended = Some((wall, result.clone())));
    });
}

/// A run that has lost its grant with no word on how it ended.
pub(super) fn interrupted_run(state: &State, job: &Workload) -> Option<Epoch> {
    let granted = |run: &&Run| {
        state.instances.placement(run.node, run.epoch).is_some_and(|(_, one)| one.is_granted())
    };
    job.monitor.runs.iter().find(|run| run.ended.is_none() && !granted(run)).map(|run| run.epoch)
}

/// The failure that keeps the ordered run from ever starting, if no node can prepare it.
pub(super) fn hopeless_run<'a>(state: &'a State, job: &Workload) -> Option<&'a Blame> {
    let slot = state
        .instances
        .get(job.first_slot())
        .filter(|slot| slot.ordered && job.spec().job.is_some())?;
    slot.trouble.as_ref().filter(|trouble| trouble.exhausted).map(|trouble| &trouble.last)
}

/// Whether a job that runs once has been revised since its last run, as when the new run never began.
pub(super) fn has_code_to_run(job: &Workload) -> bool {
    let (spec, last) =
        (job.spec(), job.last_run().and_then(|run| job.revision_numbered(run.revision)));
    spec.runs_once() && !spec.disabled && last.is_some_and(|it| it.spec.template != spec.template)
}

pub(super) fn give_up_run(state: &mut State, id: WorkloadId, blame: Blame, changes: &mut Changes) {
    monitor::edit_instance(state, state.workloads.known(id).first_slot(), changes, |slot| {
        slot.drop_hold();
        (slot.ordered, slot.trouble) = (false, None);
    });
    push_run(state, id, blame.epoch, blame.node, blame.revision, changes);
    end_run(state, id, blame.epoch, RunResult::Failed(blame.failure), changes);
}

fn push_run(
    state: &mut State,
    id: WorkloadId,
    epoch: Epoch,
    node: NodeId,
    revision: u32,
    changes: &mut Changes,
) {
    let started_at = state.head.wall;
    state.workloads.edit_monitor(id, changes, |monitor| {
        monitor.runs.drain(..monitor.runs.len().saturating_sub(MAX_RUNS - 1));
        let due = monitor.due.take();
        monitor.runs.push(Run { epoch, node, revision, due, started_at, ended: None });
    });
}
