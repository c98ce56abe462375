//! The order that affinity sets. An instance is placed beside one that is already there, so a cycle
//! could never start, and is refused.

use std::collections::{BTreeMap, BTreeSet};

use super::{Group, WorkloadRefusal};
use crate::name::{FullName, Name};
use crate::state::State;

/// Each workload, and those that it follows.
type Graph<'a> = BTreeMap<&'a Name, &'a [Name]>;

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
        self.specs.iter().map(|spec| (&spec.name, &spec.template.affinity[..])).collect()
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
                graph.insert(name, &spec.template.affinity);
                to_visit.extend(&spec.template.affinity);
            }
        }
        unordered(&graph).map_or(Ok(()), |name| Err(WorkloadRefusal::AffinityCycle(name.clone())))
    }
}

fn unordered<'a>(graph: &Graph<'a>) -> Option<&'a Name> {
    let depths = depths(graph);
    graph.keys().copied().find(|name| !depths.contains_key(name))
}

/// Those in or behind a cycle get no depth.
fn depths<'a>(graph: &Graph<'a>) -> BTreeMap<&'a Name, usize> {
    let mut followers: BTreeMap<&Name, Vec<&Name>> = BTreeMap::new();
    let mut waits_for = BTreeMap::new();
    for (&name, followed) in graph {
        let followed: BTreeSet<_> =
            followed.iter().filter(|other| graph.contains_key(other)).collect();
        followed.iter().for_each(|&other| followers.entry(other).or_default().push(name));
        waits_for.insert(name, followed.len());
    }
    let mut ready: std::collections::VecDeque<_> =
        waits_for.iter().filter(|(_, count)| **count == 0).map(|(&name, _)| (name, 0)).collect();
    let mut depths = BTreeMap::new();
    while let Some((name, depth)) = ready.pop_front() {
        depths.insert(name, depth);
        for follower in followers.remove(name).unwrap_or_default() {
            let count = waits_for.get_mut(follower).expect("every workload was counted");
            *count -= 1;
            ready.extend((*count == 0).then_some((follower, depth + 1)));
        }
    }
    depths
}
