//! The order that affinity sets. An instance is placed beside one that is already there, so a cycle
//! could never start, and is refused.

use super::graph::{Graph, depths};
use super::{Group, unordered};
use crate::model::Name;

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

    pub(crate) fn affinity_graph(&self) -> Graph<'_> {
        self.specs
            .iter()
            .map(|spec| (&spec.name, spec.template.affinity.iter().collect()))
            .collect()
    }
}
