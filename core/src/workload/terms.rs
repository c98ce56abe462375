//! The terms on which a group is applied: a revision that must still be current, and what to prune.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{APP_LABEL, Admitted, Group, Spec, Verdict, Workload, WorkloadRefusal};
use crate::state::{Changes, State};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Each workload that the group changes must be at this revision, or absent for 0. If it changes
    /// none, one of them must.
    pub if_revision: Option<u32>,
    /// Delete the namespace's other workloads. If each of the group's has an `app`, only the others
    /// of those apps.
    pub prune: bool,
}

impl State {
    /// What the terms call for before the group is written. Returns what was pruned.
    pub(super) fn meet_terms(
        &mut self,
        group: &Group,
        terms: Terms,
        changes: &mut Changes,
    ) -> Result<Vec<Admitted>, WorkloadRefusal> {
        terms.if_revision.iter().try_for_each(|&expected| self.check_revision(group, expected))?;
        let doomed: Vec<_> =
            if terms.prune { self.pruned_by(group).cloned().collect() } else { Vec::new() };
        let delete = |workload: Workload| Admitted {
            id: workload.id,
            name: workload.spec().name.clone(),
            revision: workload.revision.number,
            verdict: Verdict::Deleted,
            orchestration: Some(self.begin_delete(workload.id, changes)),
        };
        Ok(doomed.into_iter().map(delete).collect())
    }

    fn pruned_by(&self, group: &Group) -> impl Iterator<Item = &Workload> {
        let names: BTreeSet<_> = group.specs.iter().map(|spec| &spec.name).collect();
        let apps: BTreeSet<_> = group.specs.iter().map(|spec| spec.labels.get(APP_LABEL)).collect();
        self.workloads().filter(move |one| {
            !one.deleted
                && self.check_claimed(&one.revision.full_name()).is_ok()
                && one.revision.namespace == group.namespace
                && !names.contains(&one.spec().name)
                && (apps.contains(&None) || apps.contains(&one.spec().labels.get(APP_LABEL)))
        })
    }

    fn check_revision(&self, group: &Group, expected: u32) -> Result<(), WorkloadRefusal> {
        let current = |spec: &Spec| self.live_workload(&spec.full_name(&group.namespace)).ok();
        let number = |spec: &Spec| current(spec).map_or(0, |workload| workload.revision.number);
        let mut changed =
            group.specs.iter().filter(|spec| current(spec).is_none_or(|old| old.spec() != *spec));
        let none_is = group.specs.iter().all(|spec| number(spec) != expected);
        let stale = changed
            .find(|spec| number(spec) != expected)
            .or(group.specs.first().filter(|_| none_is));
        stale.map_or(Ok(()), |spec| {
            let workload = spec.full_name(&group.namespace);
            Err(WorkloadRefusal::RevisionChanged { workload, expected, actual: number(spec) })
        })
    }
}
