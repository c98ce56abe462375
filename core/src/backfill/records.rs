//! Unclaimed records, and what may be done to them.

use serde::{Deserialize, Serialize};

use super::{BackfillRefusal, Search, Unadoptable};
use crate::format::encoded_bytes;
use crate::name::FullName;
use crate::state::{Changes, Outcome, Refusal, State, Version};
use crate::workload::{Admitted, Cause, Expiry, Group, Kind, Spec, Verdict, Workload, WorkloadId};

pub(super) const MAX_RECORDS: usize = 1000;
/// Every node is sent them all.
const MAX_SEARCH_BYTES: usize = 1 << 20;

/// What marks a workload as a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unclaimed {
    /// The entry that made it one.
    pub acquired: Version,
    /// A complete census has found it nowhere, so starting it makes no second copy.
    pub absent: bool,
}

/// One, as a plan freezes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub name: FullName,
    pub revision: u32,
    /// `None` if the log that had the entry was lost in a restore.
    pub acquisition: Option<Version>,
}

impl State {
    /// In the order of their names. It visits every workload.
    pub fn unclaimed(&self) -> Vec<Record> {
        let records = self.workloads().filter(|one| !one.deleted).filter_map(|workload| {
            let acquisition =
                Some(workload.monitor.unclaimed?.acquired).filter(|&it| it > self.incarnation());
            Some(Record {
                name: workload.revision.full_name(),
                revision: workload.revision.number,
                acquisition,
            })
        });
        let mut records = Vec::from_iter(records);
        records.sort_by(|a, b| a.name.cmp(&b.name));
        records
    }

    /// Refuses a change to a record, or to what an open plan has adopted.
    pub(crate) fn check_claimed(&self, name: &FullName) -> Result<(), BackfillRefusal> {
        self.check_not_frozen(name)?;
        match self.live_workload(name).ok().and_then(|workload| workload.monitor.unclaimed) {
            Some(_) => Err(BackfillRefusal::WorkloadUnclaimed(name.clone())),
            None => Ok(()),
        }
    }

    pub(crate) fn check_not_frozen(&self, name: &FullName) -> Result<(), BackfillRefusal> {
        let plan = self.open_plan().filter(|plan| plan.has(name)).map(|plan| plan.id.clone());
        plan.map_or(Ok(()), |plan| {
            Err(BackfillRefusal::RecordFrozen { workload: name.clone(), plan })
        })
    }

    /// Makes it Berth's, if it is a record, so that it can be started.
    pub(crate) fn claim(
        &mut self,
        id: WorkloadId,
        force: bool,
        changes: &mut Changes,
    ) -> Result<(), BackfillRefusal> {
        let name = self.known(id).revision.full_name();
        self.check_not_frozen(&name)?;
        match self.known(id).monitor.unclaimed {
            None => {}
            Some(record) if record.absent || force => self.set_unclaimed(id, false, changes),
            Some(_) => return Err(BackfillRefusal::MayBeRunning(name)),
        }
        Ok(())
    }

    pub(super) fn record_unclaimed(
        &mut self,
        group: &Group,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        self.check_specs(group)?;
        for (workload, spec) in group.names().zip(&group.specs) {
            let claimed =
                self.live_workload(&workload).is_ok_and(|it| it.monitor.unclaimed.is_none());
            let refusal = match (self.open_plan(), obstacle(spec)) {
                (Some(plan), _) => {
                    BackfillRefusal::RecordFrozen { workload, plan: plan.id.clone() }
                }
                _ if claimed => BackfillRefusal::WorkloadClaimed(workload),
                (_, Some(cause)) => BackfillRefusal::NotAdoptable { workload, cause },
                (None, None) => continue,
            };
            return Err(refusal.into());
        }
        self.supersede_queued(group, changes)?;
        let before = self.usage(&group.namespace);
        let admitted =
            group.specs.iter().map(|spec| self.write_record(group, spec, changes)).collect();
        self.check_family(group)?;
        self.check_counted(&group.namespace, group.specs.iter(), &before)?;
        self.claim_routes(group, changes)?;
        let records = self.unclaimed();
        if records.len() > MAX_RECORDS || encoded_bytes(&self.searches(&records)) > MAX_SEARCH_BYTES
        {
            return Err(BackfillRefusal::TooManyRecords.into());
        }
        Ok(Outcome::Admitted(admitted))
    }

    pub(super) fn searches(&self, records: &[Record]) -> Vec<Search> {
        let revisions = records.iter().map(|record| &self.recorded(&record.name).revision);
        revisions.flat_map(|revision| revision.spec.searches(&revision.namespace)).collect()
    }

    pub(super) fn recorded(&self, name: &FullName) -> &Workload {
        self.workload(name).expect("a frozen record stays")
    }

    pub(super) fn set_unclaimed(&mut self, id: WorkloadId, unclaimed: bool, changes: &mut Changes) {
        let mark = unclaimed.then_some(Unclaimed { acquired: self.version(), absent: false });
        self.edit_monitor(id, changes, |monitor| (monitor.unclaimed, monitor.home) = (mark, None));
        self.align_slots(id, changes);
    }

    fn write_record(&mut self, group: &Group, spec: &Spec, changes: &mut Changes) -> Admitted {
        let (id, verdict, _) = self.write_spec(&group.namespace, spec, Cause::Applied, changes);
        match self.known(id).monitor.unclaimed.filter(|it| it.acquired > self.incarnation()) {
            None => self.set_unclaimed(id, true, changes),
            Some(_) if verdict == Verdict::Unchanged => {}
            Some(old) => self.edit_monitor(id, changes, |it| {
                it.unclaimed = Some(Unclaimed { absent: false, ..old })
            }),
        }
        let revision = self.known(id).revision.number;
        Admitted { id, name: spec.name.clone(), revision, verdict, orchestration: None }
    }
}

fn obstacle(spec: &Spec) -> Option<Unadoptable> {
    let (template, Expiry { max_age, idle_timeout, .. }) = (&spec.template, spec.expiry);
    let mut resources = template.resources.iter();
    let entwined = resources.any(|one| {
        one.standby.is_some() || one.context.inside.is_some() || one.kind() == Kind::Address
    });
    let obstacles = [
        (spec.job.is_some(), Unadoptable::Job),
        (spec.disabled || max_age.or(idle_timeout).is_some(), Unadoptable::Lifetime),
        (entwined || !template.volumes.is_empty(), Unadoptable::Resource),
        (spec.is_findable() && template.ports.values().any(Option::is_none), Unadoptable::FreePort),
    ];
    obstacles.into_iter().find_map(|(applies, obstacle)| applies.then_some(obstacle))
}
