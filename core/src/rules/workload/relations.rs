//! Checking a group's parents and affinities against the workloads that the cluster already has.

use crate::format::Level;
use crate::model::refusal::WorkloadRefusal;
use crate::model::spec::{Group, Kin, check_cycle, unordered};
use crate::model::{FullName, Name};
use crate::state::{State, Workload};

pub(super) fn check_affinity(state: &State, group: &Group) -> Result<(), WorkloadRefusal> {
    let mut graph = group.affinity_graph();
    let full = |name: &Name| FullName { namespace: group.namespace.clone(), name: name.clone() };
    let mut to_visit = Vec::new();
    for spec in &group.specs {
        for other in spec.template.affinity.iter().filter(|other| !graph.contains_key(other)) {
            if state.declared_spec(&full(other)).is_none() {
                return Err(WorkloadRefusal::UnknownAffinity {
                    workload: full(&spec.name),
                    other: other.clone(),
                });
            }
            to_visit.push(other);
        }
    }
    while let Some(name) = to_visit.pop() {
        if let Some(spec) = state.declared_spec(&full(name)).filter(|_| !graph.contains_key(name)) {
            graph.insert(name, spec.template.affinity.iter().collect());
            to_visit.extend(&spec.template.affinity);
        }
    }
    unordered(&graph).map_or(Ok(()), |name| Err(WorkloadRefusal::AffinityCycle(name.clone())))
}

/// Refuses a group with a missing parent, or a cycle of parents. The group must have been written.
/// A child may be missing, since it can be applied later.
pub(crate) fn check_family(state: &State, group: &Group) -> Result<(), WorkloadRefusal> {
    for spec in &group.specs {
        let workload = spec.full_name(&group.namespace);
        let unknown = |parent: &&Name| state.declared_spec(&workload.sibling(parent)).is_none();
        if let Some(parent) = spec.parents.iter().find(unknown) {
            return Err(WorkloadRefusal::UnknownParent { parent: parent.clone(), workload });
        }
    }
    // A reservation is promoted with no further check, and may come between any two workloads.
    let held = state.reservations.iter().map(|held| &held.group);
    let held = held.filter(|it| it.namespace == group.namespace && state.level() > Level::One);
    let reserved = Vec::from_iter(held.flat_map(|group| &group.specs));
    let written = group.names().filter_map(|name| state.workloads.named(&name)).collect();
    let related = match reserved.is_empty() {
        true => state.workloads.lineage(written, &[Kin::Parent]),
        false => state.workloads.in_namespace(&group.namespace).filter(|it| !it.deleted).collect(),
    };
    check_cycle(related.into_iter().map(Workload::spec).chain(reserved))
}
