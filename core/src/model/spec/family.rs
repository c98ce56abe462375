//! Parents and children, as specs declare them.

use super::graph::Graph;
use super::{Group, Spec, unordered};
use crate::model::Name;
use crate::model::refusal::WorkloadRefusal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kin {
    Parent,
    Child,
}

impl Spec {
    pub(crate) fn declared(&self, kin: Kin) -> &[Name] {
        match kin {
            Kin::Parent => &self.parents,
            Kin::Child => &self.children,
        }
    }
}

impl Group {
    pub(super) fn check_parent_cycle(&self) -> Result<(), WorkloadRefusal> {
        check_cycle(self.specs.iter())
    }
}

pub(crate) fn check_cycle<'a>(
    specs: impl Iterator<Item = &'a Spec>,
) -> Result<(), WorkloadRefusal> {
    let mut graph = Graph::new();
    for spec in specs {
        graph.entry(&spec.name).or_default().extend(&spec.parents);
        spec.children.iter().for_each(|child| graph.entry(child).or_default().push(&spec.name));
    }
    unordered(&graph).map_or(Ok(()), |name| Err(WorkloadRefusal::ParentCycle(name.clone())))
}
