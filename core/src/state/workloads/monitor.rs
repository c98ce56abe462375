//! What the monitor remembers of a workload as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Workload, Workloads};
use crate::model::spec::Orchestrate;
use crate::model::{Exit, Name, NodeId, NodeName, WallTime, WorkloadId};
use crate::state::backfill::Unclaimed;
use crate::state::{Changes, Goal, Instance, Orchestration, Run, Subject, SyncCopy};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Monitor {
    pub orchestration: Option<Orchestration>,
    pub unclaimed: Option<Unclaimed>,
    /// The nodes to which its adoption has pinned it.
    pub home: Option<Vec<NodeName>>,
    pub frozen: bool,
    /// Its rollout was aborted or has failed, so outdated instances are left as they are.
    pub halted: bool,
    /// It has been told to start, and its parents have yet to be up.
    pub awaits_parents: bool,
    /// It has been unprovisioned, so not even its standby resources run.
    pub dismantled: bool,
    /// The last revision that was seen to work, to which a failed rollout goes back.
    pub good: Option<u32>,
    /// The revisions of its history whose rollouts failed.
    pub failed: BTreeSet<u32>,
    /// The spec's `nodes`, then its `drp_nodes`.
    pub listed: Vec<NodeId>,
    /// Each resource, with the node unless it is shared.
    pub provisioned: BTreeSet<(Name, Option<NodeId>)>,
    /// Every time of its schedules up to this one has been dealt with. It never goes back.
    pub due_through: WallTime,
    /// The time for which a job's next run was launched, until that has a node.
    pub due: Option<WallTime>,
    /// Oldest first.
    pub runs: Vec<Run>,
    /// When each sync or task last ended, and how.
    pub results: BTreeMap<Name, (WallTime, Exit)>,
    /// For each sync, what each node has.
    pub copies: BTreeMap<(Name, NodeId), SyncCopy>,
}

impl Workloads {
    pub(crate) fn edit_monitor<T>(
        &mut self,
        id: WorkloadId,
        changes: &mut Changes,
        edit: impl FnOnce(&mut Monitor) -> T,
    ) -> T {
        let workload = self.by_id.get_mut(id).expect("the command checked the workload");
        changes.workloads.push(id);
        changes.touch(Subject::Workload(id, workload.revision.full_name()));
        edit(Arc::make_mut(&mut Arc::make_mut(workload).monitor))
    }
}

impl Workload {
    pub fn goal(&self) -> Option<&Goal> {
        self.monitor.orchestration.as_ref().map(|orchestration| &orchestration.goal)
    }

    pub(crate) fn is_frozen(&self, instance: &Instance) -> bool {
        self.monitor.frozen || instance.frozen
    }

    /// Whether the slot starts and moves with nobody asking.
    pub(crate) fn heals(&self, instance: &Instance) -> bool {
        let spec = self.spec();
        spec.orchestrate == Orchestrate::Ha && spec.job.is_none() && !self.is_frozen(instance)
    }

    pub(crate) fn may_start(&self, instance: &Instance) -> bool {
        instance.ordered || self.heals(instance)
    }

    /// Whether the slot's grant was told to start, and nothing holds that start back any longer.
    pub(crate) fn owes_start(&self, instance: &Instance) -> bool {
        instance.ordered
            && instance.current().is_some()
            && self.spec().job.is_none()
            && !self.monitor.awaits_parents
    }
}
