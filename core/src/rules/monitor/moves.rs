//! Moves that an operator asks for. Each only reserves the new seat; the slot's ordinary steps then
//! stop the old instance and start the new, in the order that its fencing calls for.

use serde::{Deserialize, Serialize};

use super::{Need, edit_instance, hold_seat, is_serving, need};
use crate::model::refusal::{OrchestrationRefusal, Refusal, WorkloadRefusal};
use crate::model::spec::{Hook, Topology};
use crate::model::{FullName, NodeId, NodeName};
use crate::rules::orchestration;
use crate::state::{Changes, Goal, Hint, InstanceKey, Move, Outcome, State, Workload};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Switch {
    pub workload: FullName,
    /// The slot to move. If none is given, that is the only slot, or else each that has no ready
    /// node.
    pub slot: Option<u32>,
    /// The nodes to move to. An empty list means any other node, by the workload's policy. With
    /// several nodes and no slot, every slot that is not on one of them moves.
    pub to: Vec<NodeName>,
    /// The instance moves by its resources' `migrate` commands.
    pub live: bool,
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

pub(crate) fn execute_moves(
    state: &mut State,
    Moves { workload: name, moves, sent, live }: &Moves,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    let workload = movable(state, name)?;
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
        orchestration::check_hook(workload, Hook::Migrate)?;
        let is_up = |one: &Move| {
            state
                .instances
                .get(one.key)
                .and_then(|slot| slot.current())
                .is_some_and(|grant| is_serving(state, grant))
        };
        if moves.len() > 1 || !moves.iter().all(is_up) {
            return Err(OrchestrationRefusal::NotLive(name.clone()).into());
        }
    }
    state.atomically(changes, |state, changes| {
        orchestration::make_way(state, id, changes)?;
        let mut sorted = moves.clone();
        sorted.sort_by_key(|one| one.key);
        let orchestration =
            orchestration::begin(state, id, Goal::Placed { moves: sorted, live: *live }, changes);
        for one in moves {
            let instance = state.instances.get(one.key).ok_or(Refusal::Overtaken)?;
            Refusal::unless(instance.current().map(|grant| grant.node) == one.from)?;
            if instance.hold().is_some_and(|hold| hold.migrated) {
                return Err(OrchestrationRefusal::HalfMigrated(name.clone()).into());
            }
            clear_for_move(state, one.key, *sent, changes);
        }
        for one in moves {
            if one.from != Some(one.to.node) {
                hold_seat(state, one.key, one.to, changes)?;
            }
            edit_instance(state, one.key, changes, |instance| {
                (instance.hint, instance.trouble, instance.ordered) =
                    (None, None, instance.hold().is_some());
                instance.retry_stops();
            });
            let standby = InstanceKey::standby(id, one.to.node);
            if state.instances.get(standby).is_some() {
                edit_instance(state, standby, changes, |instance| {
                    instance.retry();
                    instance.ordered = true;
                });
            }
        }
        Ok(Outcome::Moving { moves: moves.clone(), orchestration })
    })
}

pub(crate) fn movable<'a>(state: &'a State, name: &FullName) -> Result<&'a Workload, Refusal> {
    let workload = state.workloads.live(name)?;
    if workload.spec().topology == Topology::EveryNode {
        return Err(WorkloadRefusal::OnEveryNode(name.clone()).into());
    }
    orchestration::check_runs(state, workload).map(|()| workload)
}

pub(crate) fn slots_to_switch(
    state: &State,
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
                    ready_home(state, key(slot)).is_none() || need(state, key(slot)) == Need::Now
                })
                .collect();
            (!homeless.is_empty()).then_some(homeless).ok_or(WorkloadRefusal::SlotNeeded(name))
        }
    }
}

/// The ready node that the slot is on or is going to.
pub(crate) fn ready_home(state: &State, key: InstanceKey) -> Option<NodeId> {
    let instance = state.instances.get(key)?;
    instance
        .hold()
        .or(instance.current())
        .map(|placement| placement.node)
        .filter(|&node| state.members.is_live(node))
}

pub(crate) fn clear_for_move(
    state: &mut State,
    key: InstanceKey,
    sent: bool,
    changes: &mut Changes,
) {
    edit_instance(state, key, changes, |instance| {
        instance.drop_hold();
        instance.hint = sent.then_some(Hint::Sent);
    });
}
