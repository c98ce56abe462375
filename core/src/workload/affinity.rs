//! The order that affinity sets. An instance is placed beside one that is already there, so a cycle
//! could never start, and is refused.

use super::graph::{Graph, depths, unordered};
use super::{Group, WorkloadRefusal};
use crate::name::{FullName, Name};
use crate::state::State;

impl Group {
    /// For each spec, the length of the longest chain of the group's workloads that it follows.
    pub(crate) fn affinity_depths(&self) -> Vec<usize> {
        let depths = depths(&self.affinity_graph());
        self.specs.iter().map(|spec| depths.get(&spec.name).copied().unwrap_or(0)).collect()
    }

    /// A workload that is in a cycle within the group, or follows one.
    pub(super) fn affinity_cycle(&self) -> Option<&Name> {
        unordered(&self.affinity_graph())
    }

    fn affinity_graph(&self) -> Graph<'_> {
        self.specs
            .iter()
            .map(|spec| (&spec.name, spec.template.affinity.iter().collect()))
            .collect()
    }
}

impl State {
    pub(super) fn check_affinity(&self, group: &Group) -> Result<(), WorkloadRefusal> {
        let mut graph = group.affinity_graph();
        let full =
            |name: &Name| FullName { namespace: group.namespace.clone(), name: name.clone() };
        let mut to_visit = Vec::new();
        for spec in &group.specs {
            for other in spec.template.affinity.iter().filter(|other| !graph.contains_key(other)) {
                if self.declared_spec(&full(other)).is_none() {
                    return Err(WorkloadRefusal::UnknownAffinity {
                        workload: full(&spec.name),
                        other: other.clone(),
                    });
                }
                to_visit.push(other);
            }
        }
        while let Some(name) = to_visit.pop() {
            if let Some(spec) =
                self.declared_spec(&full(name)).filter(|_| !graph.contains_key(name))
            {
                graph.insert(name, spec.template.affinity.iter().collect());
                to_visit.extend(&spec.template.affinity);
            }
        }
        unordered(&graph).map_or(Ok(()), |name| Err(WorkloadRefusal::AffinityCycle(name.clone())))
    }
}
