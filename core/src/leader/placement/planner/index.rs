//! The nodes that can take instances, in each order that a policy walks them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ByNode;
use crate::format::digest;
use crate::model::NodeId;
use crate::state::{Member, State};

/// How many points of the hash ring a key tries. With only one, a node after a long gap would get
/// many times its share.
const RING_PROBES: u64 = 21;

#[derive(Default)]
pub(super) struct Index {
    nodes: ByNode<(Arc<Member>, u64)>,
    by_load: BTreeSet<(u64, NodeId)>,
    /// The nodes with GPUs have an order of their own, since their load is often far from the
    /// others'.
    with_gpus_by_load: BTreeSet<(u64, NodeId)>,
    pub by_id: Vec<NodeId>,
    labels: BTreeMap<String, Label>,
    last_value: Value,
    ring: BTreeSet<(u64, NodeId)>,
}

/// Stands for one value of one label, for as long as some node has that value.
pub(super) type Value = u64;

#[derive(Default)]
pub(super) struct Label {
    values: BTreeMap<String, (Value, BTreeSet<NodeId>)>,
    value_of: ByNode<Value>,
}

impl Label {
    pub fn value_of(&self, node: NodeId) -> Option<Value> {
        self.value_of.get(&node).copied()
    }
}

impl Index {
    pub fn refresh(&mut self, node: NodeId, state: &State) {
        let member = state.members.record(node).filter(|member| member.takes_instances());
        let new = member.map(|member| (member, state.ledger.account(node).load(&member.profile)));
        let old = self.nodes.remove(&node);
        let same_member =
            old.as_ref().zip(new).is_some_and(|(old, new)| Arc::ptr_eq(&old.0, new.0));
        if let Some((old, load)) = &old {
            self.orders_of(old).for_each(|order| _ = order.remove(&(*load, node)));
            if !same_member {
                self.remove(old);
            }
        }
        if let Some((member, load)) = new {
            self.orders_of(member).for_each(|order| _ = order.insert((load, node)));
            if !same_member {
                self.insert(member);
            }
            self.nodes.insert(node, (member.clone(), load));
        }
    }

    pub fn by_load(&self, needs_gpus: bool) -> &BTreeSet<(u64, NodeId)> {
        if needs_gpus { &self.with_gpus_by_load } else { &self.by_load }
    }

    pub fn load(&self, node: NodeId) -> Option<u64> {
        self.nodes.get(&node).map(|&(_, load)| load)
    }

    pub fn label(&self, key: &str) -> Option<&Label> {
        self.labels.get(key)
    }

    pub fn labelled(&self, key: &str, value: &str) -> Option<&BTreeSet<NodeId>> {
        Some(&self.label(key)?.values.get(value)?.1)
    }

    /// The values that nodes have for this label, and `None` if some node has none.
    pub fn values(&self, key: &str) -> Vec<Option<Value>> {
        let label = self.label(key);
        let labelled = label.map_or(0, |label| label.value_of.len());
        let values = label.into_iter().flat_map(|label| label.values.values());
        let unlabelled = (labelled < self.nodes.len()).then_some(None);
        unlabelled.into_iter().chain(values.map(|&(value, _)| Some(value))).collect()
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

    fn orders_of(&mut self, member: &Member) -> impl Iterator<Item = &mut BTreeSet<(u64, NodeId)>> {
        let with_gpus = (!member.profile.gpus.is_empty()).then_some(&mut self.with_gpus_by_load);
        with_gpus.into_iter().chain([&mut self.by_load])
    }

    fn insert(&mut self, member: &Member) {
        if let Err(at) = self.by_id.binary_search(&member.id) {
            self.by_id.insert(at, member.id);
        }
        self.ring.insert(ring_point(member));
        for (key, text) in &member.profile.labels {
            let label = self.labels.entry(key.clone()).or_default();
            let (value, nodes) = label.values.entry(text.clone()).or_insert_with(|| {
                self.last_value += 1;
                (self.last_value, BTreeSet::new())
            });
            nodes.insert(member.id);
            label.value_of.insert(member.id, *value);
        }
    }

    fn remove(&mut self, member: &Member) {
        if let Ok(at) = self.by_id.binary_search(&member.id) {
            self.by_id.remove(at);
        }
        self.ring.remove(&ring_point(member));
        for (key, text) in &member.profile.labels {
            let label = self.labels.get_mut(key).expect("the member was inserted");
            let (_, nodes) = label.values.get_mut(text).expect("the member was inserted");
            nodes.remove(&member.id);
            if nodes.is_empty() {
                label.values.remove(text);
            }
            label.value_of.remove(&member.id);
            if label.values.is_empty() {
                self.labels.remove(key);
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
