//! What would happen: the leader's own planner and commands, run on a copy of the state.

use super::{Place, PlacementRefusal, Planner, Seat};
use crate::membership::NodeId;
use crate::monitor::{InstanceCommand, InstanceKey, Need, Steps};
use crate::state::{Changes, Refusal, State};
use crate::workload::{Admitted, Cause, Group, MAX_SPEC_DURATION, Terms};

#[derive(Clone, Debug)]
pub struct Preview {
    /// In the order of the group's specs, and then what it would prune.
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
    /// Its workload does not move by itself.
    Orphaned,
    /// `None` if its policy leaves the choice to an operator.
    Waits(Option<PlacementRefusal>),
}

impl State {
    /// What applying the group now would do.
    pub fn preview(&self, group: &Group, terms: Terms) -> Result<Preview, Refusal> {
        let places = self.plan_revision(&mut Planner::new(self), group, (Cause::Applied, terms))?;
        let mut after = self.clone();
        after.skip(after.head.term);
        let admitted = after.admit_workloads(
            group,
            &places,
            (Cause::Applied, terms),
            &mut Changes::default(),
        )?;
        Ok(Preview { admitted, places, after })
    }

    /// Whether a majority of the voters would be live without these nodes.
    pub fn keeps_quorum_without(&self, nodes: &[NodeId]) -> bool {
        let left = self.voters().filter(|it| self.is_live(it.id) && !nodes.contains(&it.id));
        2 * left.count() > self.voters().count()
    }

    /// What would become of their instances if these nodes were lost together, and stayed lost.
    pub fn preview_loss(&self, nodes: &[NodeId]) -> Vec<Consequence> {
        let (mut state, changes) = (self.clone(), &mut Changes::default());
        state.skip(state.head.term);
        for &node in nodes {
            if let Some(lease) = state.member(node).and_then(|member| member.live_lease()) {
                state.expire_lease(node, lease, changes);
            }
        }
        // The fenced are replaced at once, and so choose before the rest, whatever their priority.
        for wait in [Default::default(), MAX_SPEC_DURATION] {
            state.head.time = state.head.time + wait;
            let (mut steps, mut planner) = (Steps::new(&state), Planner::new(&state));
            while let commands = steps.next(&state, &mut planner, state.time(), || None)
                && (!commands.is_empty() || steps.has_work())
            {
                for command in commands
                    .iter()
                    .filter(|command| matches!(command, InstanceCommand::Reserve(..)))
                {
                    let mut changes = Changes::default();
                    state
                        .execute_instance(command, &mut changes)
                        .expect("it was planned on this state");
                    planner.notice(&changes);
                    steps.notice(&changes);
                }
            }
        }

        let placed = nodes.iter().flat_map(|&node| self.placements_on(node));
        let leading = placed.filter(|(key, placement)| {
            let instance =
                self.instance(*key).and_then(|instance| instance.hold().or(instance.current()));
            !placement.revision.standby
                && instance.is_some_and(|newest| newest.epoch == placement.epoch)
        });
        leading
            .map(|(key, placement)| Consequence {
                key,
                from: placement.node,
                fate: state.fate(key),
            })
            .collect()
    }

    fn fate(&self, key: InstanceKey) -> Fate {
        let newest = self.instance(key).and_then(|instance| instance.hold().or(instance.current()));
        match newest.filter(|placement| self.is_live(placement.node)) {
            Some(placement) => Fate::Moves(placement.seat()),
            None if self.need(key) == Need::Nothing => Fate::Orphaned,
            None => Fate::Waits(self.why_waiting(key)),
        }
    }
}
