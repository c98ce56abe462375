//! Moves that an operator asks for. Each only reserves the new seat; the slot's ordinary steps then
//! stop the old instance and start the new, in the order that its fencing calls for.

use serde::{Deserialize, Serialize};

use super::{Goal, Hint, InstanceKey, Need, OrchestrationRefusal};
use crate::membership::NodeId;
use crate::name::{FullName, NodeName};
use crate::placement::{Planner, Seat};
use crate::state::{Changes, Outcome, Refusal, State};
use crate::workload::{Hook, Workload, WorkloadRefusal};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Switch {
    pub workload: FullName,
    /// If it is not given: the only slot, or else those that have no ready node.
    pub slot: Option<u32>,
    /// If it is empty: any other node, by the workload's policy. With several and no slot, every slot
    /// that is not on one of them moves.
    pub to: Vec<NodeName>,
    /// By its resources' `migrate` commands.
    pub live: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub key: InstanceKey,
    pub from: Option<NodeId>,
    pub to: Seat,
}

/// The moves of one `switch` or `giveback`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Moves {
    pub workload: FullName,
    pub moves: Vec<Move>,
    /// An operator named the nodes.
    pub sent: bool,
    pub live: bool,
}

impl State {
    pub(crate) fn plan_switch(
        &self,
        planner: &mut Planner,
        switch: &Switch,
    ) -> Result<Vec<Move>, Refusal> {
        let workload = self.movable(&switch.workload)?;
        let to: Vec<_> =
            switch.to.iter().map(|name| self.node_named(name)).collect::<Result<_, _>>()?;
        let mut slots = self.slots_to_switch(workload, switch)?;
        // One that is there already, or on its way, needs nothing: a retry is harmless.
        slots.retain(|&slot| {
            self.ready_home(InstanceKey { workload: workload.id, slot })
                .is_none_or(|home| !to.contains(&home))
        });

        let mut trial = planner.trial(self);
        trial.only.extend(&to);
        for &slot in &slots {
            trial.edit(|state, changes| {
                state.clear_for_move(
                    InstanceKey { workload: workload.id, slot },
                    !to.is_empty(),
                    changes,
                )
            });
        }
        // One that is on its way from there only has to stay.
        let grant = |slot| self.instance(InstanceKey { workload: workload.id, slot })?.current();
        let stays =
            |slot| grant(slot).filter(|grant| to.contains(&grant.node) && self.is_live(grant.node));
        let staying: Vec<_> = slots.extract_if(.., |slot| stays(*slot).is_some()).collect();
        let mut seats = trial.place(workload.id, &slots, None, true);
        seats.extend(staying.into_iter().map(|slot| {
            (InstanceKey { workload: workload.id, slot }, stays(slot).map(|grant| grant.seat()))
        }));
        let checked = seats.into_iter().map(|(key, seat)| {
            let from =
                self.instance(key).and_then(|instance| instance.current()).map(|grant| grant.node);
            let among =
                |node: NodeId| if to.is_empty() { Some(node) != from } else { to.contains(&node) };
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
        Moves { workload, moves, sent, live }: &Moves,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let workload = self.movable(workload)?;
        let id = workload.id;
        if let Some(running) = workload
            .monitor
            .orchestration
            .as_ref()
            .filter(|one| moves.is_empty() && matches!(one.goal, Goal::Placed { .. }))
        {
            return Ok(Outcome::Moving { moves: Vec::new(), orchestration: running.id });
        }
        if *live {
            self.check_hook(workload, Hook::Migrate)?;
            let is_up = |one: &Move| {
                self.instance(one.key)
                    .and_then(|slot| slot.current())
                    .is_some_and(|grant| self.is_serving(grant))
            };
            if moves.len() > 1 || !moves.iter().all(is_up) {
                return Err(OrchestrationRefusal::NotLive(workload.revision.full_name()).into());
            }
        }
        self.atomically(changes, |state, changes| {
            state.make_way(id, changes)?;
            let mut sorted = moves.clone();
            sorted.sort_by_key(|one| one.key);
            let orchestration =
                state.begin(id, Goal::Placed { moves: sorted, live: *live }, changes);
            for one in moves {
                let instance = state.instance(one.key).ok_or(Refusal::Overtaken)?;
                Refusal::unless(instance.current().map(|grant| grant.node) == one.from)?;
                state.clear_for_move(one.key, *sent, changes);
            }
            for one in moves {
                if one.from != Some(one.to.node) {
                    state.hold_seat(one.key, one.to, changes)?;
                }
                state.edit_instance(one.key, changes, |instance| {
                    (instance.hint, instance.trouble, instance.ordered) =
                        (None, None, instance.hold().is_some());
                    instance.retry_stops();
                });
                let standby = InstanceKey::standby(id, one.to.node);
                if state.instance(standby).is_some() {
                    state.edit_instance(standby, changes, |instance| {
                        instance.retry();
                        instance.ordered = true;
                    });
                }
            }
            Ok(Outcome::Moving { moves: moves.clone(), orchestration })
        })
    }

    fn movable(&self, name: &FullName) -> Result<&Workload, Refusal> {
        let workload = self.live_workload(name)?;
        self.check_runs(workload).map(|()| workload)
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
            None if switch.to.len() > 1 => Ok((0..slots).collect()),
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

    fn clear_for_move(&mut self, key: InstanceKey, sent: bool, changes: &mut Changes) {
        self.edit_instance(key, changes, |instance| {
            instance.drop_hold();
            instance.hint = sent.then_some(Hint::Sent);
        });
    }
}
