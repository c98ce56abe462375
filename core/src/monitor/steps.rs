//! The leader's duty to slots. The next step of a slot is a pure function of the state, so a new
//! leader needs no handover; [`Steps`] only remembers which slots are worth looking at, and when.

use std::collections::BTreeSet;

use super::{Instance, InstanceCommand, InstanceKey, Phase, Placement};
use crate::placement::Planner;
use crate::state::{Changes, State};
use crate::time::ClusterTime;
use crate::workload::{Workload, WorkloadId};

/// Whether a slot needs a new placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    Now,
    /// Its grant is on a lost node, and is replaced at this time.
    At(ClusterTime),
}

pub(super) enum Step {
    Rest,
    Propose(InstanceCommand),
    Place,
    WaitUntil(ClusterTime),
    /// A rollout takes down one running instance at a time.
    WaitForTurn,
}

#[derive(Default)]
pub(crate) struct Steps {
    changed: BTreeSet<InstanceKey>,
    to_place: BTreeSet<InstanceKey>,
    without_room: BTreeSet<InstanceKey>,
    without_turn: BTreeSet<InstanceKey>,
    timers: BTreeSet<(ClusterTime, InstanceKey)>,
}

impl Steps {
    pub fn new(state: &State) -> Self {
        Self { changed: state.instances().map(|(key, _)| key).collect(), ..Self::default() }
    }

    pub fn notice(&mut self, changes: &Changes) {
        for &key in &changes.instances {
            self.changed.insert(key);
            self.changed.extend(self.without_turn.extract_if(slots_of(key.workload), |_| true));
        }
        if changes.room_freed {
            self.to_place.append(&mut self.without_room);
        }
    }

    /// The next commands to propose. None means that there is nothing to do until something changes.
    pub fn next(&mut self, state: &State, now: ClusterTime) -> Vec<InstanceCommand> {
        let due = self.timers.extract_if(.., |&(at, _)| at <= now);
        self.changed.extend(due.map(|(_, key)| key));
        while let Some(key) = self.changed.pop_first() {
            self.without_room.remove(&key);
            match state.step(key, now) {
                Step::Rest => {}
                Step::Propose(command) => return vec![command],
                Step::Place => drop(self.to_place.insert(key)),
                Step::WaitUntil(time) => drop(self.timers.insert((time, key))),
                Step::WaitForTurn => drop(self.without_turn.insert(key)),
            }
        }
        self.place(state, now)
    }

    pub fn next_deadline(&self) -> Option<ClusterTime> {
        self.timers.first().map(|&(at, _)| at)
    }

    pub fn has_work(&self) -> bool {
        !self.changed.is_empty() || !self.to_place.is_empty()
    }

    fn place(&mut self, state: &State, now: ClusterTime) -> Vec<InstanceCommand> {
        if self.to_place.is_empty() {
            return Vec::new();
        }
        let mut planner = Planner::new(state);
        let mut commands = Vec::new();
        for key in std::mem::take(&mut self.to_place) {
            let (Step::Place, Some(workload), Some(instance)) =
                (state.step(key, now), state.workload_by_id(key.workload), state.instance(key))
            else {
                continue;
            };
            match planner.place(&workload.revision.namespace, workload.spec(), key.slot, instance) {
                Ok(node) => commands.push(InstanceCommand::Reserve(key, node)),
                Err(_) => drop(self.without_room.insert(key)),
            }
        }
        commands
    }
}

fn slots_of(workload: WorkloadId) -> std::ops::RangeInclusive<InstanceKey> {
    InstanceKey { workload, slot: 0 }..=InstanceKey { workload, slot: u32::MAX }
}

impl State {
    pub(crate) fn need(&self, key: InstanceKey) -> Need {
        let (Some(workload), Some(instance)) =
            (self.workload_by_id(key.workload), self.instance(key))
        else {
            return Need::Nothing;
        };
        if key.slot >= workload.target() || instance.hold().is_some() {
            return Need::Nothing;
        }
        let Some(grant) = instance.current() else {
            return Need::Now;
        };
        match self.member(grant.node).and_then(|member| member.lease?.expired_at) {
            Some(lost_at) => Need::At(lost_at + workload.spec().replace_after),
            None if self.is_outdated(grant, workload) => Need::Now,
            None => Need::Nothing,
        }
    }

    /// Whether the workload's spec now calls for something else in this placement's stead.
    pub(super) fn is_outdated(&self, placement: &Placement, workload: &Workload) -> bool {
        let spec = workload.spec();
        placement.revision.version != workload.revision.version
            && (*placement.template() != spec.template
                || self.member(placement.node).is_none_or(|member| !spec.allows(member)))
    }

    pub(super) fn step(&self, key: InstanceKey, now: ClusterTime) -> Step {
        let Some(instance) = self.instance(key) else {
            return Step::Rest;
        };
        if let Some(grant) = self.superseded(instance) {
            return Step::Propose(InstanceCommand::Revoke(key, grant.epoch));
        }
        if let Some(hold) = instance.hold() {
            return self.step_towards_promotion(key, instance, hold);
        }
        match self.need(key) {
            Need::Nothing => Step::Rest,
            Need::At(time) if time > now => Step::WaitUntil(time),
            Need::Now | Need::At(_) => Step::Place,
        }
    }

    /// An older grant overlaps its successor only while it serves and the successor does not.
    fn superseded<'a>(&self, instance: &'a Instance) -> Option<&'a Placement> {
        let current = instance.current()?;
        let mut older =
            instance.placements.iter().filter(|p| p.is_granted() && p.epoch < current.epoch);
        older.find(|older| self.is_serving(current) || !self.is_serving(older))
    }

    fn step_towards_promotion(
        &self,
        key: InstanceKey,
        instance: &Instance,
        hold: &Placement,
    ) -> Step {
        let mut blockers = instance.placements.iter().filter(|earlier| earlier.blocks(hold));
        if !matches!(hold.phase, Phase::Reserved { prepared: true, .. })
            || blockers.clone().any(|blocker| !blocker.is_granted())
        {
            return Step::Rest;
        }
        match blockers.next() {
            None => Step::Propose(InstanceCommand::Promote(key, hold.epoch)),
            Some(blocker) if self.is_serving(blocker) && self.is_replacing(key.workload) => {
                Step::WaitForTurn
            }
            Some(blocker) => Step::Propose(InstanceCommand::Revoke(key, blocker.epoch)),
        }
    }

    /// Whether some slot is down on its way to the current spec, and waits for no lost node.
    fn is_replacing(&self, id: WorkloadId) -> bool {
        let Some(workload) = self.workload_by_id(id) else {
            return false;
        };
        self.instances_of(id).filter(|(key, _)| key.slot < workload.target()).any(
            |(_, instance)| {
                !instance.placements.is_empty()
                    && instance.placements.iter().all(|p| !p.is_running() && self.is_live(p.node))
                    && instance.current().is_none_or(|grant| !self.is_outdated(grant, workload))
            },
        )
    }

    pub(super) fn is_serving(&self, placement: &Placement) -> bool {
        placement.is_running() && self.is_live(placement.node)
    }
}
