//! The runs of a job. A run is granted once, so one whose node is lost is not run again.

use serde::{Deserialize, Serialize};

use super::{Blame, Epoch, Failure, InstanceKey, Placement};
use crate::event::Reason;
use crate::membership::NodeId;
use crate::state::{Changes, State};
use crate::time::WallTime;
use crate::workload::{Workload, WorkloadId};

/// How many of a job's runs are remembered.
const MAX_RUNS: usize = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub epoch: Epoch,
    pub node: NodeId,
    pub revision: u32,
    /// `None` for one that no schedule called for.
    pub due: Option<WallTime>,
    pub started_at: WallTime,
    pub ended: Option<(WallTime, RunResult)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum RunResult {
    Succeeded,
    Failed(Failure),
    /// It was stopped, or its node was lost.
    Interrupted,
}

impl Run {
    pub fn result(&self) -> Option<&RunResult> {
        self.ended.as_ref().map(|(_, result)| result)
    }

    pub fn blame(&self) -> Option<Blame> {
        let (Self { node, epoch, revision, .. }, Some(RunResult::Failed(failure))) =
            (self, self.result())
        else {
            return None;
        };
        Some(Blame {
            slot: 0,
            node: *node,
            epoch: *epoch,
            revision: *revision,
            failure: failure.clone(),
        })
    }
}

impl Workload {
    pub(super) fn first_slot(&self) -> InstanceKey {
        InstanceKey { workload: self.id, slot: 0 }
    }
}

impl State {
    /// Whether a run is under way, or is waiting to be.
    pub(super) fn has_run(&self, job: &Workload) -> bool {
        self.instance(job.first_slot())
            .is_some_and(|slot| slot.ordered || slot.placements.iter().any(|one| !one.is_revoked()))
    }

    pub(super) fn order_run(
        &mut self,
        id: WorkloadId,
        due: Option<WallTime>,
        changes: &mut Changes,
    ) {
        self.edit_monitor(id, changes, |monitor| monitor.due = due);
        self.edit_instance(self.known(id).first_slot(), changes, |slot| {
            (slot.ordered, slot.trouble) = (true, None)
        });
    }

    pub(super) fn begin_run(&mut self, grant: &Placement, changes: &mut Changes) {
        self.push_run(
            grant.revision.workload,
            grant.epoch,
            grant.node,
            grant.revision.number,
            changes,
        );
    }

    pub(super) fn end_run(
        &mut self,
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
        self.tell_of(id, None, reason, format!("the run of epoch {epoch}: {what}"));
        let wall = self.head.wall;
        self.edit_monitor(id, changes, |monitor| {
            let run = monitor.runs.iter_mut().find(|run| run.epoch == epoch);
            run.into_iter().for_each(|run| run.ended = Some((wall, result.clone())));
        });
    }

    /// A run that has lost its grant with no word on how it ended.
    pub(super) fn interrupted_run(&self, job: &Workload) -> Option<Epoch> {
        let granted = |run: &&Run| {
            self.placement(run.node, run.epoch).is_some_and(|(_, one)| one.is_granted())
        };
        job.monitor
            .runs
            .iter()
            .find(|run| run.ended.is_none() && !granted(run))
            .map(|run| run.epoch)
    }

    /// Why the run that was ordered will never start, if no node can prepare it.
    pub(super) fn hopeless_run(&self, job: &Workload) -> Option<&Blame> {
        let slot = self
            .instance(job.first_slot())
            .filter(|slot| slot.ordered && job.spec().job.is_some())?;
        slot.trouble.as_ref().filter(|trouble| trouble.exhausted).map(|trouble| &trouble.last)
    }

    pub(super) fn give_up_run(&mut self, id: WorkloadId, blame: Blame, changes: &mut Changes) {
        self.edit_instance(self.known(id).first_slot(), changes, |slot| {
            slot.drop_hold();
            (slot.ordered, slot.trouble) = (false, None);
        });
        self.push_run(id, blame.epoch, blame.node, blame.revision, changes);
        self.end_run(id, blame.epoch, RunResult::Failed(blame.failure), changes);
    }

    fn push_run(
        &mut self,
        id: WorkloadId,
        epoch: Epoch,
        node: NodeId,
        revision: u32,
        changes: &mut Changes,
    ) {
        let started_at = self.head.wall;
        self.edit_monitor(id, changes, |monitor| {
            monitor.runs.drain(..monitor.runs.len().saturating_sub(MAX_RUNS - 1));
            let due = monitor.due.take();
            monitor.runs.push(Run { epoch, node, revision, due, started_at, ended: None });
        });
    }
}
