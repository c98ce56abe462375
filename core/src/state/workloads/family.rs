//! An index of parents and children. Either side may declare the relation, and it lasts while both
//! exist.

use std::collections::BTreeSet;

use imbl::OrdMap;

use super::{Workload, Workloads};
use crate::model::spec::{Kin, Spec};
use crate::model::{FullName, Name};
use crate::state::recount;

/// For each name, the workloads whose own specs make them its parents or its children.
pub(super) type DeclaredKin = OrdMap<(FullName, Kin), BTreeSet<Name>>;

impl Workloads {
    pub fn relatives<'a>(&'a self, workload: &Workload, kin: Kin) -> Vec<&'a Workload> {
        if self.claims.is_empty() {
            return Vec::new();
        }
        let own = workload.revision.full_name();
        let claimed = self.claims.get(&(own.clone(), kin)).into_iter().flatten();
        let names: BTreeSet<_> = workload.spec().declared(kin).iter().chain(claimed).collect();
        names.into_iter().filter_map(|name| self.live(&own.sibling(name)).ok()).collect()
    }

    /// The workloads in `from`, and all that can be reached from them through these kinds of
    /// relative.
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

    pub(crate) fn set_related(&mut self, namespace: &Name, spec: &Spec, related: bool) {
        for (theirs, ours) in [(Kin::Parent, Kin::Child), (Kin::Child, Kin::Parent)] {
            for name in spec.declared(theirs) {
                let key = (spec.full_name(namespace).sibling(name), ours);
                recount(&mut self.claims, key, |names| match related {
                    true => _ = names.insert(spec.name.clone()),
                    false => _ = names.remove(&spec.name),
                });
            }
        }
    }
}
