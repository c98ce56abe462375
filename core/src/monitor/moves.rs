//! Moves that an operator asks for. Each only reserves the new seat; the slot's ordinary steps then
//! stop the old instance and start the new, in the order that its fencing calls for.

use serde::{Deserialize, Serialize};

use super::{InstanceKey, Need};
use crate::membership::{MembershipRefusal, NodeId};
use crate::name::{FullName, NodeName};
use crate::placement::{Planner, Seat};
use crate::state::{Changes, Outcome, Refusal, State};
use crate::workload::{Workload, WorkloadRefusal};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Switch {
    pub workload: FullName,
    /// If it is not given: the only slot, or else those that have no ready node.
    pub slot: Option<u32>,
    /// If it is not given: any other node, by the workload's policy.
    pub to: Option<NodeName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub key: InstanceKey,
    pub from: Option<NodeId>,
    pub to: Seat,
}

impl State {
    pub(crate) fn plan_switch(
        &self,
        planner: &mut Planner,
        switch: &Switch,
    ) -> Result<Vec<Move>, Refusal> {
        let workload = self.movable(&switch.workload)?;
        let to = switch.to.as_ref().map(|name| {
            self.member_named(name).ok_or_else(|| MembershipRefusal::NodeNotFound(name.clone()))
        });
        let to = to.transpose()?.map(|member| member.id);
        let mut slots = self.slots_to_switch(workload, switch)?;
        // One that is there already, or on its way, needs nothing: a retry is harmless.
        slots.retain(|&slot| {
            to.is_none() || self.ready_home(InstanceKey { workload: workload.id, slot }) != to
        });

        let mut trial = planner.trial(self);
        trial.only.extend(to);
        for &slot in &slots {
            trial.edit(|state, changes| {
                state.drop_hold(InstanceKey { workload: workload.id, slot }, changes)
            });
        }
        // One that is on its way from there only has to stay.
        let grant = |slot| self.instance(InstanceKey { workload: workload.id, slot })?.current();
        let stays =
            |slot| grant(slot).filter(|grant| Some(grant.node) == to && self.is_live(grant.node));
        let staying: Vec<_> = slots.extract_if(.., |slot| stays(*slot).is_some()).collect();
        let mut seats = trial.place(workload.id, &slots, None, true);
        seats.extend(staying.into_iter().map(|slot| {
            (InstanceKey { workload: workload.id, slot }, stays(slot).map(|grant| grant.seat()))
        }));
        let checked = seats.into_iter().map(|(key, seat)| {
            let from =
                self.instance(key).and_then(|instance| instance.current()).map(|grant| grant.node);
            let among = |node: NodeId| to.map_or(Some(node) != from, |to| to == node);
            let refusal = || {
                trial.state.why_not_among(key, among).map_or(
                    WorkloadRefusal::NodeNeeded(switch.workload.clone()).into(),
                    Refusal::from,
                )
            };
            Ok(Move { key, from, to: seat.ok_or_else(refusal)? })
        });
        checked.collect()
    }

    pub(crate) fn plan_giveback(
        &self,
        planner: &mut Planner,
        name: &FullName,
    ) -> Result<Vec<Move>, Refusal> {
        let seats = planner.trial(self).rebalance(self.movable(name)?.id);
        let from = |key| self.instance(key)?.current().map(|grant| grant.node);
        Ok(seats.into_iter().map(|(key, to)| Move { key, from: from(key), to }).collect())
    }

    pub(crate) fn execute_moves(
        &mut self,
        moves: &[Move],
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        self.atomically(changes, |state, changes| {
            for one in moves {
                let instance = state.instance(one.key).ok_or(Refusal::Overtaken)?;
                Refusal::unless(instance.current().map(|grant| grant.node) == one.from)?;
                state.drop_hold(one.key, changes);
            }
            let mut leaving = moves.iter().filter(|one| one.from != Some(one.to.node));
            leaving.try_for_each(|one| state.hold_seat(one.key, one.to, changes))?;
            Ok(Outcome::Moving(moves.to_vec()))
        })
    }

    fn movable(&self, name: &FullName) -> Result<&Workload, WorkloadRefusal> {
        let workload = self.live_workload(name)?;
        workload
            .life
            .stopped
            .map_or(Ok(workload), |_| Err(WorkloadRefusal::WorkloadStopped(name.clone())))
    }

    fn slots_to_switch(
        &self,
        workload: &Workload,
        switch: &Switch,
    ) -> Result<Vec<u32>, WorkloadRefusal> {
        let (name, slots) = (switch.workload.clone(), workload.target());
        match switch.slot.or((slots == 1).then_some(0)) {
            Some(slot) if slot < slots => Ok(vec![slot]),
            Some(slot) => Err(WorkloadRefusal::SlotNotFound { workload: name, slot, slots }),
            None => {
                let key = |slot| InstanceKey { workload: workload.id, slot };
                let homeless: Vec<_> = (0..slots)
                    .filter(|&slot| {
                        self.ready_home(key(slot)).is_none() || self.need(key(slot)) == Need::Now
                    })
                    .collect();
                (!homeless.is_empty()).then_some(homeless).ok_or(WorkloadRefusal::SlotNeeded(name))
            }
        }
    }

    /// The ready node that the slot is on or is going to.
    fn ready_home(&self, key: InstanceKey) -> Option<NodeId> {
        let instance = self.instance(key)?;
        instance
            .hold()
            .or(instance.current())
            .map(|placement| placement.node)
            .filter(|&node| self.is_live(node))
    }

    fn drop_hold(&mut self, key: InstanceKey, changes: &mut Changes) {
        self.edit_instance(key, changes, |instance| {
            drop(instance.placements.pop_if(|placement| placement.is_reserved()))
        });
    }
}
