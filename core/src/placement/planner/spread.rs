//! The `spread` and `load` policies, for the slots of one workload. Nodes are drawn from the index
//! in order of load, each at most once, and only as far as is needed to be sure of the best.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::index::Index;
use crate::membership::NodeId;
use crate::name::FullName;
use crate::state::State;

type Zone = Option<String>;
/// A node's siblings, load and id.
type Drawn = (u32, u64, NodeId);

pub(super) struct Spread {
    /// `None` for the `load` policy, which counts neither zones nor siblings.
    zone_label: Option<String>,
    siblings: BTreeMap<NodeId, u32>,
    /// Each zone's instances, and its drawn nodes by siblings and load.
    zones: BTreeMap<Zone, (u32, BTreeSet<Drawn>)>,
    /// The last node drawn from the index. `None` once there are no more.
    cursor: Option<Bound<(u64, NodeId)>>,
}

impl Spread {
    /// `few` stands in for the whole index, if it is known that no other node will do.
    pub fn new(
        index: &Index,
        state: &State,
        workload: &FullName,
        zone_label: Option<&str>,
        few: Option<&[NodeId]>,
    ) -> Self {
        let zones = zone_label.map_or(vec![None], |label| index.values(label));
        let mut spread = Self {
            zone_label: zone_label.map(str::to_owned),
            siblings: BTreeMap::new(),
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
            let undrawn = self
                .cursor
                .and_then(|after| index.by_load.range((after, Bound::Unbounded)).next().copied());
            // At best, the next to be drawn has no sibling and is in the emptiest zone.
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

    /// The instances in the node's zone, and on the node.
    pub fn crowding(&self, index: &Index, node: NodeId) -> (u32, u32) {
        let zone = self.zones.get(&self.zone(index, node)).map_or(0, |(instances, _)| *instances);
        (zone, self.siblings.get(&node).copied().unwrap_or(0))
    }

    pub fn offer(&mut self, index: &Index, node: NodeId, load: u64) {
        let siblings = self.siblings.get(&node).copied().unwrap_or(0);
        self.zones.entry(self.zone(index, node)).or_default().1.insert((siblings, load, node));
    }

    /// Instances on lost and drained nodes are on their way out, and are not counted.
    fn count(&mut self, index: &Index, node: NodeId, slots: u32) {
        if self.zone_label.is_some() && index.member(node).is_some() {
            *self.siblings.entry(node).or_default() += slots;
            self.zones.entry(self.zone(index, node)).or_default().0 += slots;
        }
    }

    fn zone(&self, index: &Index, node: NodeId) -> Zone {
        index.member(node)?.profile.labels.get(self.zone_label.as_ref()?).cloned()
    }
}
