//! `giveback`: moving a workload's instances to where its policy would have them now. An instance
//! moves only for a strict gain, so a second giveback moves nothing.

use super::Trial;
use crate::model::{NodeId, Policy, Seat, WorkloadId};
use crate::rules::monitor;
use crate::state::{Instance, InstanceKey};

/// The most moves in one giveback. A very large workload gets fewer, so as not to stall the leader.
const MAX_GIVEBACK_MOVES: usize = 256;
const MAX_WORK: usize = 200_000;

impl Trial<'_> {
    pub fn rebalance(&mut self, workload: WorkloadId) -> Vec<(InstanceKey, Seat)> {
        let by_slot = match self.session(workload).policy {
            Policy::Pack | Policy::LastStart | Policy::None => return Vec::new(),
            Policy::Hash | Policy::Shift => true,
            Policy::Spread | Policy::NodesOrder | Policy::Load => false,
        };
        let mut still = Vec::new();
        for (key, instance) in self.state.instances.of(workload) {
            if let [grant] = &instance.placements[..]
                && grant.is_granted()
                && !grant.revision.standby
                && self.state.workloads.get(workload).is_some_and(|it| key.slot < it.target())
                && self.state.members.is_live(grant.node)
            {
                still.push((key, grant.node));
            }
        }
        let (mut moves, limit) = (Vec::new(), self.work() + MAX_WORK);
        while moves.len() < MAX_GIVEBACK_MOVES && self.work() < limit && !still.is_empty() {
            let peers = if by_slot { 1 } else { self.sort_worst_last(workload, &mut still) };
            let (key, from) = still[still.len() - 1];
            let Some(seat) = self.better_seat(key, from, by_slot) else {
                still.truncate(still.len() - peers);
                continue;
            };
            still.pop();
            // The slot's old room stays taken until it has stopped there. Revoking the grant keeps
            // it from counting as a sibling.
            self.reserve(key, seat);
            let revoke = |instance: &mut Instance| instance.revoke(instance.placements[0].epoch);
            self.edit(|state, changes| monitor::edit_instance(state, key, changes, revoke));
            moves.push((key, seat));
        }
        moves
    }

    /// Sorts the slots from the best placed to the worst. Returns how many are as badly placed as
    /// the last.
    fn sort_worst_last(
        &mut self,
        workload: WorkloadId,
        slots: &mut [(InstanceKey, NodeId)],
    ) -> usize {
        self.add_work(slots.len());
        let spread = self.new_spread(&self.session(workload));
        let rank = |&(_, node): &(_, NodeId)| spread.rank(&self.planner.index.view, node);
        slots.sort_by_cached_key(rank);
        let worst = slots.last().map(rank);
        slots.iter().rev().take_while(|slot| Some(rank(slot)) == worst).count()
    }

    /// Where the slot would go if it were nowhere, if that is better than `from`. With `by_slot`
    /// the policy ranks the nodes for each slot apart, and so has made that comparison already.
    fn better_seat(&mut self, key: InstanceKey, from: NodeId, by_slot: bool) -> Option<Seat> {
        let (mut lifted, avoided) = (Instance::default(), monitor::last_choices(&self.state, key));
        self.swap_instance(key, &mut lifted);
        let mut session = self.session(key.workload);
        let mut seat = self.by_policy(&mut session, key, &avoided).filter(|seat| seat.node != from);
        if !by_slot {
            let (spread, index) = (self.new_spread(&session), &self.planner.index.view);
            seat = seat.filter(|seat| spread.rank(index, seat.node) < spread.rank(index, from));
        }
        self.swap_instance(key, &mut lifted);
        seat
    }

    fn swap_instance(&mut self, key: InstanceKey, other: &mut Instance) {
        self.edit(|state, changes| {
            monitor::edit_instance(state, key, changes, |own| std::mem::swap(own, other))
        });
    }
}
