//! Workloads: what users have declared. A deleted one stays as a tombstone until its last grant has
//! ended, and applying its name again takes over those slots, so the new copy waits for the old.

mod address;
mod admit;
mod affinity;
mod conduct;
mod container;
mod family;
mod graph;
mod group;
mod health;
mod history;
mod life;
mod ocf;
mod refusal;
mod resource;
mod revision;
mod schedule;
mod spec;
mod template;
mod terms;
#[cfg(test)]
mod tests;
mod write;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

pub(crate) use address::Addresses;
pub use admit::{Admitted, Verdict};
pub use conduct::{Contradiction, Job, MonitorAction, Recovery, Update};
pub(crate) use container::is_plain_path;
pub use container::{Container, Mount, MountSource, Published};
pub use family::Kin;
pub use group::{Group, MAX_GROUP_BYTES, MAX_INSTANCES_PER_GROUP};
use group::{MAX_SCHEDULES_PER_GROUP, MAX_WORKLOADS_PER_GROUP};
pub use health::{Check, Health};
#[cfg(test)]
pub(crate) use history::MAX_REVISIONS;
pub use life::{Expiry, Life, LifeChange, OnExpiry, StopCause};
pub use ocf::{DEFAULT_OCF_ROOT, Finding, Ocf};
pub use refusal::WorkloadRefusal;
use resource::MAX_RESOURCES;
pub use resource::{
    CommandLine, Context, Driver, Hook, InvalidResource, Kind, MAX_RESTARTS, Recurring, Resource,
    Standby,
};
pub use revision::{Cause, Revision};
pub(crate) use revision::{RevisionIndex, RevisionTable};
pub use schedule::{InvalidSchedule, Schedule};
pub(crate) use spec::PRODUCTION;
pub use spec::{
    APP_LABEL, InvalidSpec, MAX_LIST_ITEMS, MAX_SPEC_BYTES, MAX_SPEC_DURATION, Orchestrate, Spec,
    Topology,
};
use template::check_env;
pub use template::{Capped, DEFAULT_DEMAND, File, OnDisconnect, Template, VolumeUse};
pub use terms::Terms;

use crate::catalog::Subject;
use crate::monitor::{Goal, Intent, Monitor, OrchestrationId};
use crate::name::{FullName, Name};
use crate::placement::Place;
use crate::state::{Changes, IdMap, Outcome, Refusal, State};
use crate::time::ClusterTime;

crate::number! {
    WorkloadId(u64)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload<R = Arc<Revision>> {
    pub id: WorkloadId,
    pub revision: R,
    /// What each of its nodes runs of its standby resources, if it has any.
    pub standby: Option<R>,
    /// The revisions before it, oldest first.
    pub(crate) history: Arc<[R]>,
    pub deleted: bool,
    pub life: Life,
    pub monitor: Arc<Monitor>,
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
    /// As `Admit`, for another cause or on other terms.
    Revise {
        group: Group,
        places: Vec<Place>,
        cause: Cause,
        terms: Terms,
    },
    Orchestrate(FullName, Intent),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Workloads {
    pub by_id: IdMap<WorkloadId, Arc<Workload>>,
    by_name: OrdMap<FullName, WorkloadId>,
    expiries: OrdSet<(ClusterTime, WorkloadId)>,
    claims: family::Claims,
    pub orchestrated: OrdMap<OrchestrationId, WorkloadId>,
}

impl Workload {
    pub fn spec(&self) -> &Spec {
        &self.revision.spec
    }

    /// The slots below this number should each have an instance.
    pub fn target(&self) -> u32 {
        if self.is_active() { self.slots() } else { 0 }
    }

    /// Whether it is neither stopped, disabled, unclaimed nor deleted.
    pub fn is_active(&self) -> bool {
        self.life.stopped.is_none()
            && !self.deleted
            && !self.spec().disabled
            && self.monitor.unclaimed.is_none()
    }

    /// The slots below this number keep their records, even while it is stopped.
    pub(crate) fn slots(&self) -> u32 {
        if self.deleted { 0 } else { self.spec().topology.target() }
    }

    pub(crate) fn pack(&self, table: &mut RevisionTable) -> Workload<RevisionIndex> {
        Workload {
            id: self.id,
            revision: table.index(&self.revision),
            standby: self.standby.as_ref().map(|revision| table.index(revision)),
            history: self.history.iter().map(|revision| table.index(revision)).collect(),
            monitor: self.monitor.clone(),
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
            standby: self.standby.map_or(Some(None), |index| index.resolve(revisions).map(Some))?,
            history: self
                .history
                .iter()
                .map(|index| index.resolve(revisions))
                .collect::<Option<_>>()?,
            monitor: self.monitor,
            deleted: self.deleted,
            life: self.life,
        })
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
        self.workloads.by_id.values().map(Arc::as_ref)
    }

    /// In the order of their names, tombstones included.
    pub(crate) fn workloads_in<'a>(
        &'a self,
        namespace: &'a Name,
    ) -> impl Iterator<Item = &'a Workload> {
        let first = FullName {
            namespace: namespace.clone(),
            name: "0".parse().expect("it is the least name"),
        };
        let names = self.workloads.by_name.range(first..);
        names
            .take_while(move |(name, _)| name.namespace == *namespace)
            .map(|(_, &id)| self.known(id))
    }

    /// It may be a tombstone.
    pub fn workload(&self, name: &FullName) -> Option<&Workload> {
        self.workload_by_id(*self.workloads.by_name.get(name)?)
    }

    pub fn workload_by_id(&self, id: WorkloadId) -> Option<&Workload> {
        self.workloads.by_id.get(id).map(Arc::as_ref)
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
            WorkloadCommand::Revise { group, places, cause, terms } => {
                self.atomically(changes, |state, changes| {
                    state
                        .admit_workloads(group, places, (*cause, *terms), changes)
                        .map(Outcome::Admitted)
                })
            }
            WorkloadCommand::Orchestrate(name, intent) => self.orchestrate(name, *intent, changes),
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
        self.workloads
            .orchestrated
            .extend(workload.monitor.orchestration.as_ref().map(|one| (one.id, workload.id)));
        if let Some(old) = self
            .workloads
            .by_id
            .insert(workload.id, Arc::new(workload.clone()))
            .filter(|old| !old.deleted)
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
        self.addresses.set_named(namespace, spec, counted);
        self.set_related(namespace, spec, counted);
    }

    /// Drops a tombstone that has nothing left to hold.
    pub(crate) fn forget_if_ended(&mut self, id: WorkloadId, changes: &mut Changes) {
        let tombstone = self.workload_by_id(id).filter(|workload| workload.deleted);
        if let Some(name) = tombstone.map(|workload| workload.revision.full_name())
            && self.instances_of(id).next().is_none()
            && self.errands_of(id).next().is_none()
        {
            self.conclude(id, crate::monitor::Verdict::Succeeded, None, None, changes);
            self.workloads.by_id.remove(id);
            self.workloads.by_name.remove(&name);
        }
    }

    pub(crate) fn begin_delete(
        &mut self,
        id: WorkloadId,
        changes: &mut Changes,
    ) -> OrchestrationId {
        self.supersede(id, "a delete", changes);
        self.call_off(id, &[Hook::Provision], changes);
        let orchestration = self.begin(id, Goal::Deleted, changes);
        self.bury(id, changes);
        orchestration
    }

    /// Makes it a tombstone.
    pub(crate) fn bury(&mut self, id: WorkloadId, changes: &mut Changes) {
        self.drop_claims(&self.known(id).revision.full_name(), changes);
        self.put_workload(&Workload { deleted: true, ..self.known(id).clone() }, changes);
    }

    /// A group that waits in the queue with this workload goes too.
    fn delete_workload(
        &mut self,
        name: &FullName,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        self.check_not_frozen(name)?;
        let was_queued = self.dequeue(name, changes);
        match self.live_workload(name) {
            Ok(workload) => {
                Ok(Outcome::Orchestrating(vec![self.begin_delete(workload.id, changes)]))
            }
            Err(_) if was_queued => Ok(Outcome::Done),
            Err(refusal) => Err(refusal.into()),
        }
    }

    /// Stores the workload, and brings its slots in line with it.
    fn put_workload(&mut self, workload: &Workload, changes: &mut Changes) {
        let shape = |one: &Workload| (one.revision.version, one.deleted, one.is_active());
        let old = self.workload_by_id(workload.id);
        // The relatives that it had may have been waiting for it.
        let relatives = old
            .into_iter()
            .flat_map(|old| [Kin::Parent, Kin::Child].map(|kin| self.relatives(old, kin)));
        changes
            .workloads
            .extend(relatives.flatten().map(|relative| relative.id).chain([workload.id]));
        let old = old.map(shape);
        self.insert_workload(workload);
        changes.touch(Subject::Workload(workload.id, workload.revision.full_name()));
        if old != Some(shape(workload)) {
            self.align_slots(workload.id, changes);
            // A group in the queue may have been held back by the quota.
            changes.room_freed |= old.is_some();
        }
        self.forget_if_ended(workload.id, changes);
    }
}
