//! Writing one spec as its workload's next revision, and what the record carries over from the last.

use std::sync::Arc;

use super::{Cause, Hook, Kind, Life, Revision, Spec, Verdict, VolumeUse, Workload, WorkloadId};
use crate::monitor::{Monitor, SyncCopy};
use crate::name::{Name, NodeName};
use crate::state::{Changes, State};

impl State {
    /// Returns the workload as it was before, unless it is new.
    pub(crate) fn write_spec(
        &mut self,
        namespace: &Name,
        spec: &Spec,
        cause: Cause,
        changes: &mut Changes,
    ) -> (WorkloadId, Verdict, Option<Workload>) {
        let name = spec.full_name(namespace);
        let found = self.workload(&name).cloned();
        let mut old = found.clone().filter(|old| !old.deleted);
        if let Some(same) = old.as_ref().filter(|old| old.spec() == spec) {
            return (same.id, Verdict::Unchanged, None);
        }
        if let Some(old) = old.as_mut().filter(|old| self.has_proven_itself(old)) {
            Arc::make_mut(&mut old.monitor).good = Some(old.revision.number);
        }
        let id = found.as_ref().map_or(WorkloadId(self.head.last_workload + 1), |found| found.id);
        self.head.last_workload = self.head.last_workload.max(id.0);
        found.iter().for_each(|_| self.supersede(id, "a new revision", changes));
        if found.as_ref().is_some_and(|found| !found.spec().template.runs_like(&spec.template)) {
            self.call_off(id, &[Hook::Provision], changes);
        }

        let number = old.as_ref().map_or(1, |old| old.revision.number + 1);
        let (version, written_at) = (self.head.version, self.head.wall);
        let revision = Revision {
            workload: id,
            version,
            number,
            namespace: namespace.clone(),
            spec: spec.clone(),
            written_at,
            cause,
            standby: false,
        };
        let shares = |used: &VolumeUse| {
            used.read_only
                || self
                    .volume(&name.sibling(&used.name))
                    .is_some_and(|volume| !volume.request.single_writer)
        };
        let history =
            old.as_ref().map(|old| old.next_history(old.monitor.good)).unwrap_or_default();
        let mut monitor = old.as_ref().map_or_else(Monitor::default, |old| Monitor {
            good: old.monitor.good,
            ..Monitor::clone(&self.known(id).monitor)
        });
        monitor.failed.retain(|failed| history.iter().any(|revision| revision.number == *failed));
        self.fit_monitor(&mut monitor, old.as_ref().map(Workload::spec), spec);
        let workload = Workload {
            id,
            standby: revision.for_standby(shares).map(Arc::new),
            revision: Arc::new(revision),
            history,
            deleted: false,
            life: old.as_ref().map_or(Life::new(self.head.time), |old| Life {
                active_at: self.head.time,
                ..old.life
            }),
            monitor: Arc::new(monitor),
        };
        self.put_workload(&workload, changes);
        (id, if old.is_some() { Verdict::Updated } else { Verdict::Created }, old)
    }

    /// The name has come to stand for another node, or for none.
    pub(crate) fn relist(&mut self, node: &NodeName, changes: &mut Changes) {
        let lists = |spec: &Spec| spec.nodes.contains(node) || spec.drp_nodes.contains(node);
        let affected = self.workloads().filter(|workload| lists(workload.spec()));
        for workload in affected.cloned().collect::<Vec<_>>() {
            let mut fitted = Monitor::clone(&workload.monitor);
            self.fit_monitor(&mut fitted, Some(workload.spec()), workload.spec());
            self.edit_monitor(workload.id, changes, |monitor| *monitor = fitted);
            self.align_slots(workload.id, changes);
        }
    }

    /// A revision that is still being rolled out has not, even if it looks well so far.
    fn has_proven_itself(&self, workload: &Workload) -> bool {
        let on_trial = workload.goal() == Some(&crate::monitor::Goal::RolledOut)
            || workload.monitor.failed.contains(&workload.revision.number);
        !on_trial && self.runs_as_declared(workload)
    }

    /// Drops what the record has of resources and nodes that are gone, and adds what is new.
    fn fit_monitor(&self, monitor: &mut Monitor, old: Option<&Spec>, spec: &Spec) {
        let listed =
            spec.nodes.iter().chain(&spec.drp_nodes).filter_map(|name| self.member_named(name));
        monitor.listed = listed.map(|member| member.id).collect();
        monitor.home.take_if(|home| *home != spec.nodes);
        let declared = |id: &Name| spec.template.resource(id).is_some();
        monitor.provisioned.retain(|(id, _)| declared(id));
        monitor.results.retain(|id, _| declared(id));
        if old.is_none_or(|old| old.disabled || !old.schedules().eq(spec.schedules())) {
            monitor.due_through = monitor.due_through.max(self.head.wall);
        }
        monitor.due.take_if(|_| spec.job.is_none() || spec.disabled);
        let syncs =
            spec.template.resources.iter().filter(|one| one.kind() == Kind::Sync && !one.disabled);
        let keys =
            syncs.flat_map(|sync| monitor.listed.iter().map(|&node| (sync.id.clone(), node)));
        let fresh = SyncCopy { as_of: self.head.time, rpo_breached_at: None };
        monitor.copies = keys
            .map(|key| (key.clone(), monitor.copies.get(&key).copied().unwrap_or(fresh)))
            .collect();
    }
}
