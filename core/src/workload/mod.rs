//! Workloads: what users have declared. A deleted one stays as a tombstone until its last grant has
//! ended, and applying its name again takes over those slots, so the new copy waits for the old.

mod admit;
mod revision;
mod spec;

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

pub use admit::{Admitted, Verdict};
pub use revision::Revision;
pub(crate) use revision::{RevisionIndex, RevisionTable};
pub use spec::{
    Group, InvalidSpec, MAX_GROUP_BYTES, MAX_INSTANCES_PER_GROUP, MAX_SPEC_BYTES,
    MAX_SPEC_DURATION, MAX_WORKLOADS_PER_GROUP, OnDisconnect, Spec, Template, Topology,
};

use crate::name::{FullName, Name};
use crate::placement::Place;
use crate::state::{Changes, Outcome, Refusal, RefusalKind, State};

crate::number! {
    WorkloadId(u64)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload<R = Arc<Revision>> {
    pub id: WorkloadId,
    pub revision: R,
    pub deleted: bool,
}

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum WorkloadRefusal {
    #[error("there is no workload {0}: `berth status` lists them")]
    WorkloadNotFound(FullName),
    #[error("workload {workload}: {cause}")]
    InvalidWorkload { workload: Name, cause: InvalidSpec },
    #[error("the workload {0} is declared twice")]
    RepeatedWorkload(Name),
    #[error("no workload is declared: add a [workload.NAME] table")]
    EmptyGroup,
    #[error(
        "one file may hold {MAX_WORKLOADS_PER_GROUP} workloads, {MAX_INSTANCES_PER_GROUP} instances \
         and {MAX_GROUP_BYTES} bytes: split it"
    )]
    GroupTooLarge,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum WorkloadCommand {
    Admit { group: Group, places: Vec<Place> },
    Delete(FullName),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Workloads {
    by_id: OrdMap<WorkloadId, Workload>,
    by_name: OrdMap<FullName, WorkloadId>,
}

impl Workload {
    pub fn spec(&self) -> &Spec {
        &self.revision.spec
    }

    /// The slots below this number should each have an instance.
    pub fn target(&self) -> u32 {
        if self.deleted { 0 } else { self.spec().topology.target() }
    }

    pub(crate) fn pack(&self, table: &mut RevisionTable) -> Workload<RevisionIndex> {
        Workload { id: self.id, revision: table.index(&self.revision), deleted: self.deleted }
    }
}

impl Workload<RevisionIndex> {
    pub(crate) fn unpack(self, revisions: &[Arc<Revision>]) -> Option<Workload> {
        Some(Workload {
            id: self.id,
            revision: self.revision.resolve(revisions)?,
            deleted: self.deleted,
        })
    }
}

impl WorkloadRefusal {
    pub(crate) fn kind(&self) -> RefusalKind {
        match self {
            Self::WorkloadNotFound(_) => RefusalKind::NotFound,
            Self::InvalidWorkload { .. }
            | Self::RepeatedWorkload(_)
            | Self::EmptyGroup
            | Self::GroupTooLarge => RefusalKind::Invalid,
        }
    }
}

impl Workloads {
    pub fn insert(&mut self, workload: Workload) {
        self.by_name.insert(workload.revision.full_name(), workload.id);
        self.by_id.insert(workload.id, workload);
    }
}

impl State {
    /// In the order of their ids, tombstones included.
    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.by_id.values()
    }

    /// It may be a tombstone.
    pub fn workload(&self, name: &FullName) -> Option<&Workload> {
        self.workload_by_id(*self.workloads.by_name.get(name)?)
    }

    pub fn workload_by_id(&self, id: WorkloadId) -> Option<&Workload> {
        self.workloads.by_id.get(&id)
    }

    pub(crate) fn execute_workload(
        &mut self,
        command: &WorkloadCommand,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        match command {
            WorkloadCommand::Admit { group, places } => {
                self.atomically(changes, |state, changes| state.admit(group, places, changes))
            }
            WorkloadCommand::Delete(name) => self.delete_workload(name, changes),
        }
    }

    /// Drops a tombstone that has nothing left to hold.
    pub(crate) fn forget_if_ended(&mut self, id: WorkloadId) {
        if self.workload_by_id(id).is_some_and(|workload| workload.deleted)
            && self.instances_of(id).next().is_none()
            && let Some(workload) = self.workloads.by_id.remove(&id)
        {
            self.workloads.by_name.remove(&workload.revision.full_name());
        }
    }

    fn delete_workload(
        &mut self,
        name: &FullName,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let workload = self.workload(name).filter(|workload| !workload.deleted);
        let workload = workload.ok_or_else(|| WorkloadRefusal::WorkloadNotFound(name.clone()))?;
        let workload = Workload { deleted: true, ..workload.clone() };
        self.put_workload(&workload, changes);
        self.forget_if_ended(workload.id);
        Ok(Outcome::Done)
    }

    /// Stores the workload, and brings its slots in line with it.
    fn put_workload(&mut self, workload: &Workload, changes: &mut Changes) {
        self.workloads.insert(workload.clone());
        self.resize_slots(workload, changes);
    }
}
