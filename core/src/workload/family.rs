//! Parents and children. Either side may declare the relation, and it holds while both exist.

use std::collections::BTreeSet;

use imbl::OrdMap;

use super::graph::{Graph, unordered};
use super::{Group, Spec, Workload, WorkloadRefusal};
use crate::name::{FullName, Name};
use crate::state::{State, recount};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kin {
    Parent,
    Child,
}

/// For each name, the workloads whose own specs make them its parents or its children.
pub(super) type Claims = OrdMap<(FullName, Kin), BTreeSet<Name>>;

impl Spec {
    fn declared(&self, kin: Kin) -> &[Name] {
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

impl State {
    pub fn relatives<'a>(&'a self, workload: &Workload, kin: Kin) -> Vec<&'a Workload> {
        if self.workloads.claims.is_empty() {
            return Vec::new();
        }
        let own = workload.revision.full_name();
        let claimed = self.workloads.claims.get(&(own.clone(), kin)).into_iter().flatten();
        let names: BTreeSet<_> = workload.spec().declared(kin).iter().chain(claimed).collect();
        names.into_iter().filter_map(|name| self.live_workload(&own.sibling(name)).ok()).collect()
    }

    /// The workloads, and all that can be reached from them by these steps.
    pub(crate) fn lineage<'a>(&'a self, from: Vec<&'a Workload>, kin: &[Kin]) -> Vec<&'a Workload> {
        let mut seen: BTreeSet<_> = from.iter().map(|workload| workload.id).collect();
        let (mut found, mut next) = (from, 0);
        while let Some(&workload) = found.get(next) {
            let relatives = kin.iter().flat_map(|&kin| self.relatives(workload, kin));
            found.extend(relatives.filter(|relative| seen.insert(relative.id)));
            next += 1;
        }
        found
    }

    pub(super) fn set_related(&mut self, namespace: &Name, spec: &Spec, related: bool) {
        for (theirs, ours) in [(Kin::Parent, Kin::Child), (Kin::Child, Kin::Parent)] {
            for name in spec.declared(theirs) {
                let key = (spec.full_name(namespace).sibling(name), ours);
                recount(&mut self.workloads.claims, key, |names| match related {
                    true => _ = names.insert(spec.name.clone()),
                    false => _ = names.remove(&spec.name),
                });
            }
        }
    }

    /// Checks a group that has been written. A child may be applied later, and a parent may not.
    pub(crate) fn check_family(&self, group: &Group) -> Result<(), WorkloadRefusal> {
        for spec in &group.specs {
            let workload = spec.full_name(&group.namespace);
            let unknown = |parent: &&Name| self.declared_spec(&workload.sibling(parent)).is_none();
            if let Some(parent) = spec.parents.iter().find(unknown) {
                return Err(WorkloadRefusal::UnknownParent { parent: parent.clone(), workload });
            }
        }
        let written = group.names().filter_map(|name| self.workload(&name)).collect();
        check_cycle(self.lineage(written, &[Kin::Parent]).into_iter().map(Workload::spec))
    }
}

fn check_cycle<'a>(specs: impl Iterator<Item = &'a Spec>) -> Result<(), WorkloadRefusal> {
    let mut graph = Graph::new();
    for spec in specs {
        graph.entry(&spec.name).or_default().extend(&spec.parents);
        spec.children.iter().for_each(|child| graph.entry(child).or_default().push(&spec.name));
    }
    unordered(&graph).map_or(Ok(()), |name| Err(WorkloadRefusal::ParentCycle(name.clone())))
}
