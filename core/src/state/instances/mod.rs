//! Every slot's record, with an index of the placements on each node.

mod condition;
mod instance;
mod margin;
mod trouble;

use std::sync::Arc;

use imbl::OrdMap;

pub(crate) use condition::Progress;
pub use condition::{
    Activity, Condition, FailedAt, Failure, Orders, ResourceCondition, ResourceState,
};
pub(crate) use instance::node_of;
pub use instance::{FIRST_STANDBY_SLOT, Hint, Instance, InstanceKey, Phase, Placement};
pub(crate) use margin::kill_margin;
pub use trouble::{Blame, Trouble};

use super::id_map::IdMap;
use crate::model::{Epoch, NodeId, WorkloadId};

#[derive(Clone, Debug, Default)]
pub struct Instances {
    /// Every slot that its workload calls for, and any other that still has a placement.
    slots: IdMap<WorkloadId, IdMap<u32, Arc<Instance>>>,
    /// Each node's grants, in the order of their epochs.
    grants: IdMap<NodeId, Arc<Vec<(Epoch, InstanceKey)>>>,
    /// Holds have an index of their own. They are made on copies of the state, where a write to a
    /// map as large as `grants` is dear.
    holds: OrdMap<(NodeId, Epoch), InstanceKey>,
}

impl Instances {
    fn grants_on(&self, node: NodeId) -> &[(Epoch, InstanceKey)] {
        self.grants.get(node).map_or(&[], |grants| grants)
    }

    pub(crate) fn index(&mut self, key: InstanceKey, placement: &Placement) {
        let Placement { node, epoch, .. } = *placement;
        if placement.is_reserved() {
            self.holds.insert((node, epoch), key);
        } else {
            let grants = Arc::make_mut(self.grants.get_or_default(node));
            let earlier = grants.iter().rposition(|&(other, _)| other < epoch);
            grants.insert(earlier.map_or(0, |at| at + 1), (epoch, key));
        }
    }

    pub(crate) fn unindex(&mut self, placement: &Placement) {
        let Placement { node, epoch, .. } = *placement;
        if placement.is_reserved() {
            self.holds.remove(&(node, epoch));
        } else if let Some(grants) = self.grants.get_mut(node) {
            Arc::make_mut(grants).retain(|&(other, _)| other != epoch);
            if grants.is_empty() {
                self.grants.remove(node);
            }
        }
    }

    pub(crate) fn remove(&mut self, key: InstanceKey) {
        if let Some(slots) = self.slots.get_mut(key.workload) {
            slots.remove(key.slot);
            if slots.is_empty() {
                self.slots.remove(key.workload);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (InstanceKey, &Instance)> {
        self.slots.iter().flat_map(|(workload, slots)| keyed(workload, slots))
    }

    pub fn of(&self, workload: WorkloadId) -> impl Iterator<Item = (InstanceKey, &Instance)> {
        self.slots.get(workload).into_iter().flat_map(move |slots| keyed(workload, slots))
    }

    pub fn get(&self, key: InstanceKey) -> Option<&Instance> {
        self.slots.get(key.workload)?.get(key.slot).map(Arc::as_ref)
    }

    /// The node's holds and grants, in the order of their epochs.
    pub fn placements_on(&self, node: NodeId) -> impl Iterator<Item = (InstanceKey, &Placement)> {
        let holds = self.holds.range((node, Epoch(0))..=(node, Epoch(u64::MAX)));
        let mut holds = holds.map(|(&(_, epoch), &key)| (epoch, key)).peekable();
        let mut grants = self.grants_on(node).iter().copied().peekable();
        let placed = std::iter::from_fn(move || {
            let grant = grants.next_if(|grant| holds.peek().is_none_or(|hold| grant.0 < hold.0));
            grant.or_else(|| holds.next())
        });
        placed.filter_map(|(epoch, key)| Some((key, self.get(key)?.placement(epoch)?)))
    }

    pub(crate) fn placement(
        &self,
        node: NodeId,
        epoch: Epoch,
    ) -> Option<(InstanceKey, &Placement)> {
        let key = self.holds.get(&(node, epoch)).copied().or_else(|| {
            // Most reports are about a recent grant, so the search begins with the latest.
            let mut grants = self.grants_on(node).iter();
            grants.rfind(|&&(other, _)| other == epoch).map(|&(_, key)| key)
        })?;
        Some((key, self.get(key)?.placement(epoch)?))
    }

    /// Forgets a workload's slots, and leaves their room counted in the ledger. Only a planner's
    /// trial may do that.
    pub(crate) fn detach_slots(&mut self, workload: WorkloadId) {
        self.slots.remove(workload);
    }

    pub(crate) fn record(&self, key: InstanceKey) -> Option<&Arc<Instance>> {
        self.slots.get(key.workload)?.get(key.slot)
    }

    /// Stores a slot whose placements the caller has indexed. Only `rules::monitor::edit_instance`
    /// may call this, since it keeps the ledger in step.
    pub(crate) fn insert(&mut self, key: InstanceKey, instance: Instance) {
        self.slots.get_or_default(key.workload).insert(key.slot, Arc::new(instance));
    }
}

fn keyed(
    workload: WorkloadId,
    slots: &IdMap<u32, Arc<Instance>>,
) -> impl Iterator<Item = (InstanceKey, &Instance)> {
    slots.iter().map(move |(slot, instance)| (InstanceKey { workload, slot }, instance.as_ref()))
}
