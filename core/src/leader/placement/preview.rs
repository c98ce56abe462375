//! What would happen: the leader's own planner and commands, run on a copy of the state.

use super::plan_revision;
use crate::leader::{Planner, SlotWatch};
use crate::model::refusal::{PlacementRefusal, Refusal};
use crate::model::spec::{Group, MAX_SPEC_DURATION};
use crate::model::{NodeId, Place, Seat};
use crate::rules::monitor::{InstanceCommand, Need};
use crate::rules::workload::Terms;
use crate::rules::{lease, monitor, placement, workload};
use crate::state::{Admitted, Cause, Changes, InstanceKey, State};
use crate::wire::Change;

#[derive(Clone, Debug)]
pub struct Preview {
    /// What would become of each spec, in the order of the group, and then what would be pruned.
    pub admitted: Vec<Admitted>,
    pub places: Vec<Place>,
    /// The state once the group has been admitted.
    pub after: State,
}

/// What the loss of its node would mean for one instance.
#[derive(Clone, Debug)]
pub struct Consequence {
    pub key: InstanceKey,
    pub from: NodeId,
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Moves(Seat),
    /// The instance's workload does not move by itself.
    Orphaned,
    /// The instance would wait, for this reason. `None` if its policy leaves the choice to an
    /// operator.
    Waits(Option<PlacementRefusal>),
}

/// What applying the group now would do.
pub fn preview(state: &State, group: &Group, terms: Terms) -> Result<Preview, Refusal> {
    let group = &mut group.clone();
    group.fit_to(state.level());
    state.level().admit(&Change::ApplyIf(group.clone(), terms))?;
    let places = plan_revision(state, &mut Planner::new(state), group, (Cause::Applied, terms))?;
    let mut after = state.clone();
    after.skip(after.head.term);
    let admitted = workload::admit_workloads(
        &mut after,
        group,
        &places,
        (Cause::Applied, terms),
        &mut Changes::default(),
    )?;
    Ok(Preview { admitted, places, after })
}

/// Whether a majority of the voters would be live without these nodes.
pub fn keeps_quorum_without(state: &State, nodes: &[NodeId]) -> bool {
    let left =
        state.members.voters().filter(|it| state.members.is_live(it.id) && !nodes.contains(&it.id));
    2 * left.count() > state.members.voters().count()
}

/// What would become of the instances on these nodes, if they were lost together and stayed lost.
pub fn preview_loss(state: &State, nodes: &[NodeId]) -> Vec<Consequence> {
    let (mut trial, changes) = (state.clone(), &mut Changes::default());
    trial.skip(trial.head.term);
    for &node in nodes {
        if let Some(lease) = trial.members.get(node).and_then(|member| member.live_lease()) {
            lease::expire_lease(&mut trial, node, lease, changes);
        }
    }
    // Fenced instances are replaced at once, and so choose before the rest, whatever their
    // priority.
    for wait in [Default::default(), MAX_SPEC_DURATION] {
        trial.head.time = trial.head.time + wait;
        let (mut steps, mut planner) = (SlotWatch::new(&trial), Planner::new(&trial));
        while let commands = steps.next(&trial, &mut planner, trial.time(), || None)
            && (!commands.is_empty() || steps.has_work())
        {
            for command in
                commands.iter().filter(|command| matches!(command, InstanceCommand::Reserve(..)))
            {
                let mut changes = Changes::default();
                monitor::execute(&mut trial, command, &mut changes)
                    .expect("it was planned on this state");
                planner.notice(&changes);
                steps.notice(&changes);
            }
        }
    }

    let placed = nodes.iter().flat_map(|&node| state.instances.placements_on(node));
    let leading = placed.filter(|(key, placement)| {
        let instance =
            state.instances.get(*key).and_then(|instance| instance.hold().or(instance.current()));
        !placement.revision.standby
            && instance.is_some_and(|newest| newest.epoch == placement.epoch)
    });
    leading
        .map(|(key, placement)| Consequence { key, from: placement.node, fate: fate(&trial, key) })
        .collect()
}

fn fate(state: &State, key: InstanceKey) -> Fate {
    let newest =
        state.instances.get(key).and_then(|instance| instance.hold().or(instance.current()));
    match newest.filter(|placement| state.members.is_live(placement.node)) {
        Some(placement) => Fate::Moves(placement.seat()),
        None if monitor::need(state, key) == Need::Nothing => Fate::Orphaned,
        None => Fate::Waits(placement::why_waiting(state, key)),
    }
}
