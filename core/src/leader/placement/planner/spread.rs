//! The `spread`, `load` and `nodes-order` policies, for the slots of one workload. Nodes are drawn
//! from the index in order of load, each at most once, and only as far as is needed to be sure of
//! the best.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::ByNode;
use super::index::{Index, Value};
use crate::model::{FullName, NodeId};
use crate::state::State;

type Zone = Option<Value>;

/// How a drawn node ranks: by the workload's instances on it, its load or place in the list, and
/// its id.
type Drawn = (u32, u64, NodeId);

/// What makes one node better than another.
pub(super) enum Ranking {
    /// Fewer instances in the node's zone by this label, then fewer on the node, then less load.
    Zones(String),
    Load,
    /// Fewer instances on the node, then an earlier place in the workload's list.
    Listed(BTreeMap<NodeId, u64>),
}

pub(super) struct Spread {
    ranking: Ranking,
    needs_gpus: bool,
    siblings: ByNode<u32>,
    /// For each zone, how many of the workload's instances it has, and its nodes that have been
    /// drawn.
    zones: BTreeMap<Zone, (u32, BTreeSet<Drawn>)>,
    /// The last node drawn from the index, or `None` if nothing is to be drawn from it.
    cursor: Option<Bound<(u64, NodeId)>>,
}

impl Spread {
    /// `few` stands in for the whole index, if it is known that no other node will do.
    pub fn new(
        index: &Index,
        state: &State,
        workload: &FullName,
        ranking: Ranking,
        needs_gpus: bool,
        few: Option<&[NodeId]>,
    ) -> Self {
        let zones = match &ranking {
            Ranking::Zones(label) => index.values(label),
            Ranking::Load | Ranking::Listed(_) => vec![None],
        };
        let mut spread = Self {
            ranking,
            needs_gpus,
            siblings: ByNode::default(),
            zones: zones.into_iter().map(|zone| (zone, Default::default())).collect(),
            cursor: few.is_none().then_some(Bound::Unbounded),
        };
        for (node, slots) in state.ledger.wanted_on(workload) {
            spread.count(index, node, slots);
        }
        for &node in few.into_iter().flatten() {
            index.load(node).into_iter().for_each(|load| spread.offer(index, node, load));
        }
        spread
    }

    /// The best node that has not been taken, or was given back with [`Self::placed`].
    pub fn take(&mut self, index: &Index) -> Option<NodeId> {
        loop {
            let undrawn = self.cursor.and_then(|after| {
                index.by_load(self.needs_gpus).range((after, Bound::Unbounded)).next().copied()
            });
            // At best, the next node to be drawn has no sibling and is in the emptiest zone.
            let fewest = self.zones.values().map(|(instances, _)| *instances).min();
            let hope = undrawn.zip(fewest).map(|((load, node), fewest)| (fewest, (0, load, node)));
            let drawn = self
                .zones
                .values_mut()
                .filter_map(|(instances, nodes)| Some(((*instances, *nodes.first()?), nodes)));
            match (drawn.min_by_key(|(rank, _)| *rank), hope) {
                (Some((rank, nodes)), hope) if hope.is_none_or(|hope| rank < hope) => {
                    return nodes.pop_first().map(|(_, _, node)| node);
                }
                (_, Some((_, (_, load, node)))) => {
                    self.cursor = Some(Bound::Excluded((load, node)));
                    self.offer(index, node, load);
                }
                (_, None) => return None,
            }
        }
    }

    /// The node has taken one more instance, and now has this load.
    pub fn placed(&mut self, index: &Index, node: NodeId, load: u64) {
        self.count(index, node, 1);
        self.offer(index, node, load);
    }

    /// What the policy minimises, without its tie-breaks.
    pub fn rank(&self, index: &Index, node: NodeId) -> (u64, u64) {
        let in_zone =
            self.zones.get(&self.zone(index, node)).map_or(0, |(instances, _)| *instances);
        let on_node = self.siblings.get(&node).copied().unwrap_or(0).into();
        match &self.ranking {
            Ranking::Zones(_) => (in_zone.into(), on_node),
            Ranking::Load => (index.load(node).unwrap_or(u64::MAX), 0),
            Ranking::Listed(places) => (on_node, places.get(&node).copied().unwrap_or(u64::MAX)),
        }
    }

    pub fn offer(&mut self, index: &Index, node: NodeId, load: u64) {
        let siblings = self.siblings.get(&node).copied().unwrap_or(0);
        let then = if matches!(self.ranking, Ranking::Listed(_)) {
            self.rank(index, node).1
        } else {
            load
        };
        self.zones.entry(self.zone(index, node)).or_default().1.insert((siblings, then, node));
    }

    /// Instances on lost and drained nodes are on their way out, and are not counted.
    fn count(&mut self, index: &Index, node: NodeId, slots: u32) {
        if !matches!(self.ranking, Ranking::Load) && index.load(node).is_some() {
            *self.siblings.entry(node).or_default() += slots;
            self.zones.entry(self.zone(index, node)).or_default().0 += slots;
        }
    }

    fn zone(&self, index: &Index, node: NodeId) -> Zone {
        match &self.ranking {
            Ranking::Zones(label) => index.label(label)?.value_of(node),
            Ranking::Load | Ranking::Listed(_) => None,
        }
    }
}
