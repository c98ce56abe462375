//! `giveback`: moving a workload's instances to where its policy would have them now. An instance
//! moves only for a strict gain, so a second giveback moves nothing.

use super::Trial;
use super::policy::Session;
use crate::membership::NodeId;
use crate::monitor::{Instance, InstanceKey};
use crate::placement::{Policy, Seat};
use crate::workload::WorkloadId;

/// In one giveback.
pub const MAX_GIVEBACK_MOVES: usize = 256;

impl Trial<'_> {
    pub fn rebalance(&mut self, workload: WorkloadId) -> Vec<(InstanceKey, Seat)> {
        let policy = self.session(workload).policy;
        if matches!(policy, Policy::Pack | Policy::LastStart | Policy::None) {
            return Vec::new();
        }
        let still = self.state.instances_of(workload).filter_map(|(key, instance)| match &instance
            .placements[..]
        {
            [grant] if grant.is_granted() && self.state.is_live(grant.node) => {
                Some((key, grant.node))
            }
            _ => None,
        });
        let mut still: Vec<_> = still.collect();
        let mut moves = Vec::new();
        while moves.len() < MAX_GIVEBACK_MOVES
            && let Some((key, from)) = self.worst_placed(workload, &mut still)
        {
            // These two policies rank nodes for each slot; the others rank them alike for all.
            let by_slot = matches!(policy, Policy::Hash | Policy::Shift);
            let Some(seat) = self.better_seat(key, from, by_slot) else {
                if !by_slot {
                    still.retain(|&(_, node)| node != from);
                }
                continue;
            };
            // Its old room stays taken until it has stopped, but it no longer counts as a sibling.
            self.reserve(key, seat);
            self.edit(|state, changes| {
                state.edit_instance(key, changes, |instance| {
                    instance.revoke(instance.placements[0].epoch)
                })
            });
            moves.push((key, seat));
        }
        moves
    }

    fn worst_placed(
        &mut self,
        workload: WorkloadId,
        still: &mut Vec<(InstanceKey, NodeId)>,
    ) -> Option<(InstanceKey, NodeId)> {
        let session = self.session(workload);
        if matches!(session.policy, Policy::Hash | Policy::Shift) {
            return still.pop();
        }
        let rank = self.ranking(&session);
        let (at, _) = still.iter().enumerate().max_by_key(|&(_, &(_, node))| rank(self, node))?;
        Some(still.swap_remove(at))
    }

    /// Where the slot would go if it were nowhere, if that is better than `from`.
    fn better_seat(&mut self, key: InstanceKey, from: NodeId, by_slot: bool) -> Option<Seat> {
        let lifted = self.edit(|state, changes| {
            let mut lifted = Instance::default();
            state.edit_instance(key, changes, |instance| std::mem::swap(instance, &mut lifted));
            lifted
        });
        let mut session = self.session(key.workload);
        let seat = self.by_policy(&mut session, key, [None; 2]).filter(|seat| seat.node != from);
        let seat = seat.filter(|seat| {
            by_slot || {
                let rank = self.ranking(&session);
                rank(self, seat.node) < rank(self, from)
            }
        });
        self.edit(|state, changes| {
            state.edit_instance(key, changes, |instance| *instance = lifted)
        });
        seat
    }

    /// What the policy minimises, without its tie-breaks.
    fn ranking(&mut self, session: &Session) -> impl Fn(&Trial, NodeId) -> (u64, u64) + use<> {
        let (spread, listed, policy) =
            (self.new_spread(session), self.listed(session), session.policy);
        move |trial, node| {
            let index = &trial.planner.index.view;
            let (in_zone, on_node) = spread.crowding(index, node);
            match policy {
                Policy::Load => (index.load(node).unwrap_or(u64::MAX), 0),
                Policy::NodesOrder => {
                    let position = listed.iter().position(|&listed| listed == node);
                    (on_node.into(), position.unwrap_or(usize::MAX) as u64)
                }
                _ => (in_zone.into(), on_node.into()),
            }
        }
    }
}
