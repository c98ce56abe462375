//! Workloads: what users have declared. A deleted one stays as a tombstone until its last grant has
//! ended, and applying its name again takes over those slots, so the new copy waits for the old.

mod admit;
mod affinity;
mod life;
mod revision;
mod spec;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

pub use admit::{Admitted, Verdict};
pub use life::{Expiry, Life, LifeChange, OnExpiry, StopCause};
pub use revision::Revision;
pub(crate) use revision::{RevisionIndex, RevisionTable};
pub use spec::{
    Capped, Group, InvalidSpec, MAX_GROUP_BYTES, MAX_INSTANCES_PER_GROUP, MAX_LIST_ITEMS,
    MAX_SPEC_BYTES, MAX_SPEC_DURATION, MAX_WORKLOADS_PER_GROUP, OnDisconnect, Orchestrate, Spec,
    Template, Topology, VolumeUse,
};

use crate::catalog::Subject;
use crate::name::{FullName, Name};
use crate::placement::Place;
use crate::state::{Changes, Outcome, Refusal, RefusalKind, State};
use crate::time::ClusterTime;

crate::number! {
    WorkloadId(u64)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload<R = Arc<Revision>> {
    pub id: WorkloadId,
    pub revision: R,
    pub deleted: bool,
    pub life: Life,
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
    #[error("the workload {0} already exists: choose another name")]
    WorkloadExists(FullName),
    #[error(
        "{workload} has an affinity for {other}, which does not exist: apply that first, or in the same file"
    )]
    UnknownAffinity { workload: FullName, other: Name },
    #[error(
        "the affinity of {0} leads to a cycle, in which nothing could be placed first: drop one link"
    )]
    AffinityCycle(Name),
    #[error("{0} is stopped: start it with `berth start`")]
    WorkloadStopped(FullName),
    #[error("{0} has no `max_age` to extend")]
    NoMaxAge(FullName),
    #[error("an extension must be more than nothing and at most 30 days, not {0:?}")]
    InvalidExtension(Duration),
    #[error("{workload} has {slots} slot(s), counted from 0, so there is no slot {slot}")]
    SlotNotFound { workload: FullName, slot: u32, slots: u32 },
    #[error("every instance of {0} has a ready node: say which to move with --slot")]
    SlotNeeded(FullName),
    #[error("{0} has the policy \"none\": name a node for it")]
    NodeNeeded(FullName),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum WorkloadCommand {
    Admit {
        group: Group,
        places: Vec<Place>,
    },
    Delete(FullName),
    /// As `Admit`, unless one of the names is taken.
    Create {
        group: Group,
        places: Vec<Place>,
    },
    Life(FullName, LifeChange),
    Expire(WorkloadId),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Workloads {
    pub by_id: OrdMap<WorkloadId, Workload>,
    by_name: OrdMap<FullName, WorkloadId>,
    expiries: OrdSet<(ClusterTime, WorkloadId)>,
}

impl Workload {
    pub fn spec(&self) -> &Spec {
        &self.revision.spec
    }

    /// The slots below this number should each have an instance.
    pub fn target(&self) -> u32 {
        if self.life.stopped.is_some() { 0 } else { self.slots() }
    }

    /// The slots below this number keep their records, even while it is stopped.
    pub(crate) fn slots(&self) -> u32 {
        if self.deleted { 0 } else { self.spec().topology.target() }
    }

    pub(crate) fn pack(&self, table: &mut RevisionTable) -> Workload<RevisionIndex> {
        Workload {
            id: self.id,
            revision: table.index(&self.revision),
            deleted: self.deleted,
            life: self.life,
        }
    }
}

impl Workload<RevisionIndex> {
    pub(crate) fn unpack(self, revisions: &[Arc<Revision>]) -> Option<Workload> {
        Some(Workload {
            id: self.id,
            revision: self.revision.resolve(revisions)?,
            deleted: self.deleted,
            life: self.life,
        })
    }
}

impl WorkloadRefusal {
    pub(crate) fn kind(&self) -> RefusalKind {
        match self {
            Self::WorkloadNotFound(_) | Self::SlotNotFound { .. } => RefusalKind::NotFound,
            Self::WorkloadExists(_)
            | Self::UnknownAffinity { .. }
            | Self::WorkloadStopped(_)
            | Self::NoMaxAge(_)
            | Self::SlotNeeded(_)
            | Self::NodeNeeded(_) => RefusalKind::Conflict,
            Self::InvalidWorkload { .. }
            | Self::RepeatedWorkload(_)
            | Self::EmptyGroup
            | Self::AffinityCycle(_)
            | Self::InvalidExtension(_)
            | Self::GroupTooLarge => RefusalKind::Invalid,
        }
    }
}

impl Workloads {
    /// When the next workload expires, and the command that the leader then proposes.
    pub fn next_expiry(&self) -> Option<(ClusterTime, WorkloadCommand)> {
        self.expiries.get_min().map(|&(at, id)| (at, WorkloadCommand::Expire(id)))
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
            WorkloadCommand::Create { group, places } => {
                self.check_names_free(group)?;
                self.atomically(changes, |state, changes| state.admit(group, places, changes))
            }
            WorkloadCommand::Life(name, change) => self.change_life(name, *change, changes),
            WorkloadCommand::Expire(id) => self.expire_workload(*id, changes),
        }
    }

    pub(crate) fn live_workload(&self, name: &FullName) -> Result<&Workload, WorkloadRefusal> {
        let workload = self.workload(name).filter(|workload| !workload.deleted);
        workload.ok_or_else(|| WorkloadRefusal::WorkloadNotFound(name.clone()))
    }

    /// The spec of a workload that exists or is reserved.
    pub(crate) fn declared_spec(&self, name: &FullName) -> Option<&Spec> {
        let reserved =
            || self.reservation_of(name)?.group.specs.iter().find(|spec| spec.name == name.name);
        self.live_workload(name).ok().map(Workload::spec).or_else(reserved)
    }

    /// Stores the record, and counts it in place of any earlier one.
    pub(crate) fn insert_workload(&mut self, workload: &Workload) {
        self.workloads.by_name.insert(workload.revision.full_name(), workload.id);
        if let Some(old) =
            self.workloads.by_id.insert(workload.id, workload.clone()).filter(|old| !old.deleted)
        {
            self.count_spec(&old.revision.namespace, old.spec(), false);
            old.expires()
                .into_iter()
                .for_each(|(at, _)| _ = self.workloads.expiries.remove(&(at, old.id)));
        }
        if !workload.deleted {
            self.count_spec(&workload.revision.namespace, workload.spec(), true);
            self.workloads.expiries.extend(workload.expires().map(|(at, _)| (at, workload.id)));
        }
    }

    /// Counts the spec against its namespace's quota and among its volumes' users, or stops doing so.
    pub(crate) fn count_spec(&mut self, namespace: &Name, spec: &Spec, counted: bool) {
        match counted {
            true => self.add_usage(namespace, spec.usage()),
            false => self.remove_usage(namespace, spec.usage()),
        }
        self.set_named(namespace, spec, counted);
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

    /// A group that waits in the queue with this workload goes too.
    fn delete_workload(
        &mut self,
        name: &FullName,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let was_queued = self.dequeue(name, changes);
        match self.live_workload(name) {
            Ok(workload) => {
                self.put_workload(&Workload { deleted: true, ..workload.clone() }, changes)
            }
            Err(_) if was_queued => {}
            Err(refusal) => return Err(refusal.into()),
        }
        Ok(Outcome::Done)
    }

    /// Stores the workload, and brings its slots in line with it.
    fn put_workload(&mut self, workload: &Workload, changes: &mut Changes) {
        let shape =
            |workload: &Workload| (workload.revision.version, workload.slots(), workload.target());
        let old = self.workload_by_id(workload.id).map(shape);
        self.insert_workload(workload);
        changes.touch(Subject::Workload(workload.id, workload.revision.full_name()));
        if old != Some(shape(workload)) {
            self.resize_slots(workload, changes);
            // A group in the queue may have been held back by the quota.
            changes.room_freed |= old.is_some();
        }
        self.forget_if_ended(workload.id);
    }
}
