//! The terms on which a group is applied: a revision that must still be current, and what to prune.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::begin_delete;
use crate::model::refusal::WorkloadRefusal;
use crate::model::spec::{APP_LABEL, Group, Spec};
use crate::rules::backfill;
use crate::state::{Admitted, Changes, Revised, State, Workload};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// Each workload that the group changes must be at this revision, or absent for 0. If the group
    /// changes none, one of its workloads must be.
    pub if_revision: Option<u32>,
    /// Delete the namespace's other workloads. If each workload of the group has an `app`, delete
    /// only the others of those apps.
    pub prune: bool,
}

/// Checks the revision and prunes, before the group is written. Returns what was pruned.
pub(super) fn meet_terms(
    state: &mut State,
    group: &Group,
    terms: Terms,
    changes: &mut Changes,
) -> Result<Vec<Admitted>, WorkloadRefusal> {
    terms.if_revision.iter().try_for_each(|&expected| check_revision(state, group, expected))?;
    let doomed: Vec<_> =
        if terms.prune { pruned_by(state, group).cloned().collect() } else { Vec::new() };
    let delete = |workload: Workload| Admitted {
        id: workload.id,
        name: workload.spec().name.clone(),
        revision: workload.revision.number,
        verdict: Revised::Deleted,
        orchestration: Some(begin_delete(state, workload.id, changes)),
    };
    Ok(doomed.into_iter().map(delete).collect())
}

fn pruned_by<'a>(state: &'a State, group: &Group) -> impl Iterator<Item = &'a Workload> {
    let names: BTreeSet<_> = group.specs.iter().map(|spec| &spec.name).collect();
    let apps: BTreeSet<_> = group.specs.iter().map(|spec| spec.labels.get(APP_LABEL)).collect();
    state.workloads.iter().filter(move |one| {
        !one.deleted
            && backfill::check_claimed(state, &one.revision.full_name()).is_ok()
            && one.revision.namespace == group.namespace
            && !names.contains(&one.spec().name)
            && (apps.contains(&None) || apps.contains(&one.spec().labels.get(APP_LABEL)))
    })
}

fn check_revision(state: &State, group: &Group, expected: u32) -> Result<(), WorkloadRefusal> {
    let current = |spec: &Spec| state.workloads.live(&spec.full_name(&group.namespace)).ok();
    let number = |spec: &Spec| current(spec).map_or(0, |workload| workload.revision.number);
    let mut changed =
        group.specs.iter().filter(|spec| current(spec).is_none_or(|old| old.spec() != *spec));
    let none_is = group.specs.iter().all(|spec| number(spec) != expected);
    let stale =
        changed.find(|spec| number(spec) != expected).or(group.specs.first().filter(|_| none_is));
    stale.map_or(Ok(()), |spec| {
        let workload = spec.full_name(&group.namespace);
        Err(WorkloadRefusal::RevisionChanged { workload, expected, actual: number(spec) })
    })
}
