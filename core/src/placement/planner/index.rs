//! The nodes that can take instances, in each order that a policy walks them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fnv::FnvBuildHasher;
use hashbrown::HashMap;

use crate::format::digest;
use crate::membership::{Member, NodeId};
use crate::state::State;

/// Points tried on the ring. With one, a node after a long gap would get many times its share.
const RING_PROBES: u64 = 21;

#[derive(Default)]
pub(super) struct Index {
    nodes: HashMap<NodeId, (Arc<Member>, u64), FnvBuildHasher>,
    pub by_load: BTreeSet<(u64, NodeId)>,
    pub by_id: Vec<NodeId>,
    pub with_gpus: BTreeSet<NodeId>,
    by_label: BTreeMap<String, BTreeMap<String, BTreeSet<NodeId>>>,
    ring: BTreeSet<(u64, NodeId)>,
}

impl Index {
    pub fn refresh(&mut self, node: NodeId, state: &State) {
        let member = state.members.record(node).filter(|member| member.takes_instances());
        let old = self.nodes.remove(&node);
        if let Some((_, load)) = old {
            self.by_load.remove(&(load, node));
        }
        let old = old.map(|(member, _)| member);
        if !old.as_ref().zip(member).is_some_and(|(old, new)| Arc::ptr_eq(old, new)) {
            old.iter().for_each(|old| self.remove(old));
            member.into_iter().for_each(|new| self.insert(new));
        }
        if let Some(member) = member {
            let load = state.account(node).load(&member.profile);
            self.by_load.insert((load, node));
            self.nodes.insert(node, (member.clone(), load));
        }
    }

    pub fn load(&self, node: NodeId) -> Option<u64> {
        self.nodes.get(&node).map(|&(_, load)| load)
    }

    pub fn member(&self, node: NodeId) -> Option<&Arc<Member>> {
        self.nodes.get(&node).map(|(member, _)| member)
    }

    pub fn labelled(&self, key: &str, value: &str) -> Option<&BTreeSet<NodeId>> {
        self.by_label.get(key)?.get(value)
    }

    /// The values that nodes have for this label, and `None` if some node has none.
    pub fn values(&self, key: &str) -> Vec<Option<String>> {
        let values = self.by_label.get(key).into_iter().flatten();
        let labelled: usize = values.clone().map(|(_, nodes)| nodes.len()).sum();
        let unlabelled = (labelled < self.nodes.len()).then_some(None);
        unlabelled.into_iter().chain(values.map(|(value, _)| Some(value.clone()))).collect()
    }

    /// Every node, from the one that `key` hashes to. A node that comes or goes changes the first
    /// choice only of the keys that it gains or had.
    pub fn around_ring(&self, key: u64) -> impl Iterator<Item = NodeId> {
        let from = |point: u64| {
            self.ring.range((point, NodeId(0))..).chain(self.ring.range(..(point, NodeId(0))))
        };
        let probes = (0..RING_PROBES).map(|probe| scramble(digest(&(key, probe))));
        let start =
            probes.min_by_key(|&point| from(point).next().map(|(at, _)| at.wrapping_sub(point)));
        from(start.unwrap_or_default()).map(|&(_, node)| node)
    }

    fn insert(&mut self, member: &Member) {
        if let Err(at) = self.by_id.binary_search(&member.id) {
            self.by_id.insert(at, member.id);
        }
        self.ring.insert(ring_point(member));
        if !member.profile.gpus.is_empty() {
            self.with_gpus.insert(member.id);
        }
        for (key, value) in &member.profile.labels {
            self.by_label
                .entry(key.clone())
                .or_default()
                .entry(value.clone())
                .or_default()
                .insert(member.id);
        }
    }

    fn remove(&mut self, member: &Member) {
        if let Ok(at) = self.by_id.binary_search(&member.id) {
            self.by_id.remove(at);
        }
        self.ring.remove(&ring_point(member));
        self.with_gpus.remove(&member.id);
        for (key, value) in &member.profile.labels {
            let values = self.by_label.get_mut(key).expect("the member was inserted");
            if values
                .get_mut(value)
                .is_some_and(|nodes| nodes.remove(&member.id) && nodes.is_empty())
            {
                values.remove(value);
            }
            if values.is_empty() {
                self.by_label.remove(key);
            }
        }
    }
}

fn ring_point(member: &Member) -> (u64, NodeId) {
    (scramble(digest(&member.name)), member.id)
}

/// FNV leaves similar names close together; this spreads them over all 64 bits.
fn scramble(hash: u64) -> u64 {
    let mixed = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
