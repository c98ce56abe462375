//! Orders among workloads, and the cycles that spoil them.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::Name;

/// Each workload, and those that it follows.
pub(super) type Graph<'a> = BTreeMap<&'a Name, Vec<&'a Name>>;

/// A workload that is in a cycle, or follows one.
pub(crate) fn unordered<'a>(graph: &Graph<'a>) -> Option<&'a Name> {
    let depths = depths(graph);
    graph.keys().copied().find(|name| !depths.contains_key(name))
}

/// For each workload, the length of the longest chain that it follows. A workload in or behind a
/// cycle is left out.
pub(super) fn depths<'a>(graph: &Graph<'a>) -> BTreeMap<&'a Name, usize> {
    let mut followers: BTreeMap<&Name, Vec<&Name>> = BTreeMap::new();
    let mut waits_for = BTreeMap::new();
    for (&name, followed) in graph {
        let followed: BTreeSet<_> =
            followed.iter().copied().filter(|other| graph.contains_key(other)).collect();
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
