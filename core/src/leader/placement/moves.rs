//! Choosing the new seats for a `switch` or a `giveback`.

use crate::leader::Planner;
use crate::model::refusal::{Refusal, WorkloadRefusal};
use crate::model::{FullName, NodeId};
use crate::rules::monitor::Switch;
use crate::rules::{monitor, placement};
use crate::state::{InstanceKey, Move, State};

pub(crate) fn plan_switch(
    state: &State,
    planner: &mut Planner,
    switch: &Switch,
) -> Result<Vec<Move>, Refusal> {
    let workload = monitor::movable(state, &switch.workload)?;
    let to: Vec<_> =
        switch.to.iter().map(|name| state.members.id_of(name)).collect::<Result<_, _>>()?;
    let mut slots = monitor::slots_to_switch(state, workload, switch)?;
    // A slot that is there already, or on its way, needs nothing. That makes a retry harmless.
    slots.retain(|&slot| {
        monitor::ready_home(state, InstanceKey { workload: workload.id, slot })
            .is_none_or(|home| !to.contains(&home))
    });

    let mut trial = planner.trial(state);
    trial.only.extend(&to);
    for &slot in &slots {
        trial.edit(|state, changes| {
            monitor::clear_for_move(
                state,
                InstanceKey { workload: workload.id, slot },
                !to.is_empty(),
                changes,
            )
        });
    }
    // A slot that is on its way from one of the named nodes only has to stay there.
    let grant = |slot| state.instances.get(InstanceKey { workload: workload.id, slot })?.current();
    let stays = |slot| {
        grant(slot).filter(|grant| to.contains(&grant.node) && state.members.is_live(grant.node))
    };
    let staying: Vec<_> = slots.extract_if(.., |slot| stays(*slot).is_some()).collect();
    let mut seats = trial.place(workload.id, &slots, None, true);
    seats.extend(staying.into_iter().map(|slot| {
        (InstanceKey { workload: workload.id, slot }, stays(slot).map(|grant| grant.seat()))
    }));
    let checked = seats.into_iter().map(|(key, seat)| {
        let from = state
            .instances
            .get(key)
            .and_then(|instance| instance.current())
            .map(|grant| grant.node);
        let among =
            |node: NodeId| if to.is_empty() { Some(node) != from } else { to.contains(&node) };
        let refusal = || {
            placement::why_not_among(&trial.state, key, among)
                .map_or(WorkloadRefusal::NodeNeeded(switch.workload.clone()).into(), Refusal::from)
        };
        Ok(Move { key, from, to: seat.ok_or_else(refusal)? })
    });
    checked.collect()
}

pub(crate) fn plan_giveback(
    state: &State,
    planner: &mut Planner,
    name: &FullName,
) -> Result<Vec<Move>, Refusal> {
    let seats = planner.trial(state).rebalance(monitor::movable(state, name)?.id);
    let from = |key| state.instances.get(key)?.current().map(|grant| grant.node);
    Ok(seats.into_iter().map(|(key, to)| Move { key, from: from(key), to }).collect())
}
