//! The leader's duty to slots: which are worth looking at, and when. It decides only the order in
//! which slots that compete for room get it, which is by priority.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use super::steps::Step;
use super::{InstanceCommand, InstanceKey};
use crate::node::Mark;
use crate::placement::Planner;
use crate::state::{Changes, State};
use crate::time::{ClusterTime, earliest};
use crate::workload::{Workload, WorkloadId};

/// Nodes that fail together are not found lost together. A slot leaves the room to any of higher
/// priority that will need it within this time.
pub(crate) const SAME_FAILURE: Duration = Duration::from_secs(2);
const DEFERRAL: Duration = Duration::from_millis(50);
/// What one call may do, so that renewals get their turn: slots looked at, slots placed, and the
/// planner's work.
const MAX_VISITS: usize = 4096;
const MAX_PLACED: usize = 1024;
const MAX_WORK: usize = 20_000;

type Ranked = (Reverse<i32>, InstanceKey);

#[derive(Default)]
pub(crate) struct Steps {
    changed: BTreeSet<InstanceKey>,
    to_place: BTreeSet<Ranked>,
    deferred_until: Option<ClusterTime>,
    without_room: BTreeSet<Ranked>,
    /// Those without room that have an affinity, and so may fit once something else is placed.
    without_company: BTreeSet<Ranked>,
    without_turn: BTreeSet<InstanceKey>,
    /// The workloads in which the turn may have passed on.
    turns_to_check: BTreeSet<WorkloadId>,
    without_volume: BTreeSet<InstanceKey>,
    timers: BTreeSet<(ClusterTime, InstanceKey)>,
}

impl Steps {
    pub fn new(state: &State) -> Self {
        Self { changed: state.instances().map(|(key, _)| key).collect(), ..Self::default() }
    }

    pub fn notice(&mut self, changes: &Changes) {
        for &key in &changes.instances {
            self.changed.insert(key);
            if self.without_turn.range(slots_of(key.workload)).next().is_some() {
                self.turns_to_check.insert(key.workload);
            }
        }
        if changes.room_freed {
            self.to_place.extend(std::mem::take(&mut self.without_room));
            self.changed.extend(std::mem::take(&mut self.without_volume));
        }
        if changes.room_freed || changes.company_arrived {
            self.to_place.extend(std::mem::take(&mut self.without_company));
        }
    }

    /// The next commands to propose, in order; there may be none, and still be work left.
    /// `endangered` gives the highest priority on the nodes that are about to be found lost.
    pub fn next(
        &mut self,
        state: &State,
        planner: &mut Planner,
        now: ClusterTime,
        endangered: impl FnOnce() -> Option<i32>,
    ) -> Vec<InstanceCommand> {
        while let Some(&(at, key)) = self.timers.first()
            && at <= now
        {
            self.timers.pop_first();
            self.changed.insert(key);
        }
        for key in std::iter::from_fn(|| self.changed.pop_first()).take(MAX_VISITS) {
            match state.step(key, now) {
                Step::Rest => {}
                Step::Propose(command) => return vec![command],
                Step::Place => _ = self.to_place.insert((Reverse(priority(state, key)), key)),
                Step::WaitUntil(time) => _ = self.timers.insert((time, key)),
                Step::ProposeInTurn(_) => {
                    self.without_turn.insert(key);
                    self.turns_to_check.insert(key.workload);
                }
                Step::WaitForVolume => _ = self.without_volume.insert(key),
            }
        }
        if !self.changed.is_empty() {
            return Vec::new();
        }
        if let Some(command) = self.take_turn(state, now) {
            return vec![command];
        }
        self.deferred_until.take_if(|until| *until <= now);
        if self.to_place.is_empty() {
            return Vec::new();
        }
        let soon = self.timers.iter().take_while(|&&(at, _)| at <= now + SAME_FAILURE);
        let floor = soon.map(|&(_, key)| priority(state, key)).chain(endangered()).max();
        self.place(state, planner, now, floor)
    }

    pub fn next_deadline(&self) -> Option<ClusterTime> {
        earliest([self.timers.first().map(|&(at, _)| at), self.deferred_until])
    }

    pub fn has_work(&self) -> bool {
        !self.changed.is_empty()
            || !self.turns_to_check.is_empty()
            || (!self.to_place.is_empty() && self.deferred_until.is_none())
    }

    /// The rare kinds of waiting that some slot is in.
    pub fn marks(&self) -> impl Iterator<Item = Mark> {
        let deferred = self.deferred_until.map(|_| Mark::PlacementDeferredForPriority);
        deferred.into_iter().chain(self.without_volume.first().map(|_| Mark::WaitedForVolume))
    }

    /// Whether some slot has yet to be offered the room that there is.
    pub fn is_placing(&self) -> bool {
        !self.to_place.is_empty() || !self.changed.is_empty()
    }

    fn take_turn(&mut self, state: &State, now: ClusterTime) -> Option<InstanceCommand> {
        while let Some(workload) = self.turns_to_check.pop_first() {
            if state.is_replacing(workload) {
                continue;
            }
            for key in self.without_turn.extract_if(slots_of(workload), |_| true) {
                if let Step::ProposeInTurn(command) = state.step(key, now) {
                    return Some(command);
                }
            }
        }
        None
    }

    fn place(
        &mut self,
        state: &State,
        planner: &mut Planner,
        now: ClusterTime,
        floor: Option<i32>,
    ) -> Vec<InstanceCommand> {
        let (mut trial, mut commands) = (planner.trial(state), Vec::new());
        self.deferred_until = None;
        let limit = trial.work() + MAX_WORK;
        while commands.len() < MAX_PLACED
            && trial.work() < limit
            && let Some(&(rank, InstanceKey { workload, .. })) = self.to_place.first()
        {
            if Some(rank.0) < floor {
                self.deferred_until = Some(now + DEFERRAL);
                break;
            }
            let (first, last) = slots_of(workload).into_inner();
            let keys = self.to_place.extract_if((rank, first)..=(rank, last), |_| true);
            let still_due =
                |key| priority(state, key) == rank.0 && matches!(state.step(key, now), Step::Place);
            let slots: Vec<_> =
                keys.filter(|&(_, key)| still_due(key)).map(|(_, key)| key.slot).collect();
            let Some(spec) = state.workload_by_id(workload).map(Workload::spec) else {
                continue;
            };
            for (key, seat) in trial.place(workload, &slots, None, false) {
                match seat {
                    Some(seat) => commands.push(InstanceCommand::Reserve(key, seat)),
                    None if spec.template.affinity.is_empty() => {
                        _ = self.without_room.insert((rank, key))
                    }
                    None => _ = self.without_company.insert((rank, key)),
                }
            }
        }
        commands
    }
}

fn priority(state: &State, key: InstanceKey) -> i32 {
    state.workload_by_id(key.workload).map_or(i32::MIN, |workload| workload.spec().priority)
}

fn slots_of(workload: WorkloadId) -> std::ops::RangeInclusive<InstanceKey> {
    InstanceKey { workload, slot: 0 }..=InstanceKey { workload, slot: u32::MAX }
}
