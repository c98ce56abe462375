//! What the monitor remembers of a workload as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Orchestration, Run, SyncCopy};
use crate::catalog::Subject;
use crate::event::{Object, Reason};
use crate::keeper::Exit;
use crate::membership::NodeId;
use crate::name::Name;
use crate::state::{Changes, State};
use crate::time::WallTime;
use crate::workload::{Workload, WorkloadId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Monitor {
    pub orchestration: Option<Orchestration>,
    pub unclaimed: Option<crate::backfill::Unclaimed>,
    /// The nodes to which its adoption has pinned it.
    pub home: Option<Vec<crate::name::NodeName>>,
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

impl State {
    /// Only for a workload that the command has checked.
    pub(crate) fn known(&self, id: WorkloadId) -> &Workload {
        self.workload_by_id(id).expect("the command checked the workload")
    }

    pub(crate) fn edit_monitor<T>(
        &mut self,
        id: WorkloadId,
        changes: &mut Changes,
        edit: impl FnOnce(&mut Monitor) -> T,
    ) -> T {
        let workload = self.workloads.by_id.get_mut(id).expect("the command checked the workload");
        changes.workloads.push(id);
        changes.touch(Subject::Workload(id, workload.revision.full_name()));
        edit(Arc::make_mut(&mut Arc::make_mut(workload).monitor))
    }

    pub(crate) fn tell_of(
        &mut self,
        id: WorkloadId,
        reporter: Option<NodeId>,
        reason: Reason,
        note: String,
    ) {
        let object = Object::Workload(self.known(id).revision.full_name());
        self.tell(object, reporter, reason, note);
    }
}
