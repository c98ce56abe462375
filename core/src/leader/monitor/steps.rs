//! The leader's duty to slots: which are worth looking at, and when. It decides only the order in
//! which slots that compete for room get it, which is by priority.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::alarms::Alarms;
use crate::leader::Planner;
use crate::model::spec::Kin;
use crate::model::{ClusterTime, Mark, NodeId, WorkloadId, earliest};
use crate::rules::monitor::{InstanceCommand, Step};
use crate::rules::status::Waiting;
use crate::rules::{monitor, orchestration, rollout, routing};
use crate::state::{Changes, FIRST_STANDBY_SLOT, InstanceKey, State, Workload};

/// Nodes that fail together are not found lost together. So a slot leaves the room to any slot of
/// higher priority that will need it within this time.
pub(crate) const SAME_FAILURE: Duration = Duration::from_secs(2);
const DEFERRAL: Duration = Duration::from_millis(50);
/// These three bound one call, so that renewals get their turn: the slots looked at, the slots
/// placed, and the planner's work.
const MAX_VISITS: usize = 4096;
const MAX_PLACED: usize = 1024;
const MAX_WORK: usize = 20_000;
/// A look at a workload visits all its slots, and each of those may ask for another look. So after
/// a look that found nothing to do, a workload with at least this many slots rests for
/// `REST_PER_SLOT` for each.
const MANY_SLOTS: u32 = 32;
const REST_PER_SLOT: Duration = Duration::from_micros(20);
/// The rests of several workloads follow one another, so that many cost the leader no more than
/// one. A rest waits at most this long for its turn.
const MAX_WAIT_FOR_REST: Duration = Duration::from_millis(200);

type Ranked = (Reverse<i32>, InstanceKey);

#[derive(Default)]
pub(crate) struct SlotWatch {
    changed: BTreeSet<InstanceKey>,
    to_place: BTreeSet<Ranked>,
    deferred_until: Option<ClusterTime>,
    without_room: BTreeSet<Ranked>,
    /// Slots without room that have an affinity, and so may fit once something else is placed.
    without_company: BTreeSet<Ranked>,
    /// The workloads whose standby has found no room on each node. No change to the node touches such
    /// a slot, though an orchestration waits for it only while the node is ready and not frozen.
    without_standby: BTreeSet<(NodeId, WorkloadId)>,
    without_turn: BTreeSet<InstanceKey>,
    /// Slots that wait for another slot of their workload, or for a relative.
    entwined: BTreeSet<InstanceKey>,
    /// Workloads that have changed, or have a slot that has.
    stirred: BTreeSet<WorkloadId>,
    /// Workloads for which something may be due, or in which the turn may have passed on.
    to_check: BTreeSet<WorkloadId>,
    alarms: Alarms<WorkloadId>,
    resting_until: BTreeMap<WorkloadId, ClusterTime>,
    last_rest_ends: ClusterTime,
    without_volume: BTreeSet<InstanceKey>,
    timers: Alarms<InstanceKey>,
}

impl SlotWatch {
    pub fn new(state: &State) -> Self {
        let changed = state.instances.iter().map(|(key, _)| key).collect();
        Self {
            changed,
            to_check: state.workloads.iter().map(|workload| workload.id).collect(),
            ..Self::default()
        }
    }

    pub fn notice(&mut self, changes: &Changes) {
        self.changed.extend(&changes.instances);
        self.stirred.extend(
            changes
                .instances
                .iter()
                .map(|key| key.workload)
                .chain(changes.workloads.iter().copied()),
        );
        for &node in &changes.nodes {
            let there = (node, WorkloadId(0))..=(node, WorkloadId(u64::MAX));
            for (_, id) in self.without_standby.extract_if(there, |_| true) {
                self.changed.insert(InstanceKey::standby(id, node));
                self.stirred.insert(id);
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
        self.changed.extend(std::iter::from_fn(|| self.timers.pop(now)));
        self.to_check.extend(self.alarms.due(now));
        // Slots that wait for others are looked at again only once the others have had their say.
        while !self.changed.is_empty() || !self.stirred.is_empty() {
            if self.changed.is_empty() {
                self.spread_stir(state);
            }
            let command = self.visit(state, now);
            if command.is_some() || !self.changed.is_empty() {
                return command.into_iter().collect();
            }
        }
        let commands = self.check_workloads(state, now);
        if !commands.is_empty() {
            return commands;
        }
        self.deferred_until.take_if(|until| *until <= now);
        if self.to_place.is_empty() {
            return Vec::new();
        }
        let soon = self.timers.due(now + SAME_FAILURE);
        let stranded = |key| {
            state.instances.get(key)?.current().filter(|grant| !state.members.is_live(grant.node))
        };
        let least_priority = soon
            .filter(|&key| stranded(key).is_some())
            .map(|key| priority(state, key))
            .chain(endangered())
            .max();
        self.place(state, planner, now, least_priority)
    }

    pub fn next_deadline(&self) -> Option<ClusterTime> {
        earliest([self.timers.first(), self.alarms.first(), self.deferred_until])
    }

    pub fn has_work(&self) -> bool {
        !self.changed.is_empty()
            || !self.stirred.is_empty()
            || !self.to_check.is_empty()
            || (!self.to_place.is_empty() && self.deferred_until.is_none())
    }

    /// A mark for each rare kind of waiting that some slot is in.
    pub fn marks(&self) -> impl Iterator<Item = Mark> {
        let deferred = self.deferred_until.map(|_| Mark::PlacementDeferredForPriority);
        deferred.into_iter().chain(self.without_volume.first().map(|_| Mark::WaitedForVolume))
    }

    /// Whether some slot has yet to be offered the room that there is.
    pub fn is_placing(&self) -> bool {
        !self.to_place.is_empty() || !self.changed.is_empty()
    }

    fn visit(&mut self, state: &State, now: ClusterTime) -> Option<InstanceCommand> {
        for key in std::iter::from_fn(|| self.changed.pop_first()).take(MAX_VISITS) {
            let leaves_at = monitor::leaves_at(state, key).filter(|&at| at > now);
            self.timers.set(key, leaves_at);
            match monitor::step(state, key, now) {
                Step::Rest => {}
                Step::Propose(command) => return Some(command),
                Step::Place => _ = self.to_place.insert((Reverse(priority(state, key)), key)),
                Step::WaitUntil(time) => self.timers.set(key, earliest([leaves_at, Some(time)])),
                Step::ProposeInTurn(_) => {
                    self.without_turn.insert(key);
                    self.to_check.insert(key.workload);
                }
                Step::WaitFor(Waiting::Volume(_) | Waiting::Address(_)) => {
                    _ = self.without_volume.insert(key)
                }
                Step::WaitFor(_) => _ = self.entwined.insert(key),
            }
        }
        None
    }

    fn spread_stir(&mut self, state: &State) {
        for id in std::mem::take(&mut self.stirred) {
            let relatives = state.workloads.get(id).into_iter().flat_map(|workload| {
                [Kin::Parent, Kin::Child].map(|kin| state.workloads.relatives(workload, kin))
            });
            for id in relatives.flatten().map(|relative| relative.id).chain([id]) {
                self.to_check.insert(id);
                self.changed.extend(self.entwined.extract_if(slots_of(id), |_| true));
            }
        }
    }

    fn check_workloads(&mut self, state: &State, now: ClusterTime) -> Vec<InstanceCommand> {
        while let Some(id) = self.to_check.pop_first() {
            self.alarms.set(id, None);
            if let Some(until) = self.resting_until.remove(&id).filter(|&until| until > now) {
                self.resting_until.insert(id, until);
                self.alarms.set(id, Some(until));
                continue;
            }
            let mut alarm = orchestration::advance_at(state, id, now);
            if alarm.is_some_and(|at| at <= now) {
                return vec![InstanceCommand::Advance(id)];
            }
            let queued = self.without_turn.range(slots_of(id)).next().is_some();
            let turns = state
                .workloads
                .get(id)
                .filter(|_| queued)
                .map(|workload| rollout::turns(state, workload, now));
            let commands =
                self.take_turns(state, id, turns.map_or(u32::MAX, |turns| turns.free), now);
            if !commands.is_empty() {
                return commands;
            }
            alarm = earliest([alarm, turns.and_then(|turns| turns.until)]);
            self.alarms.set(id, alarm);
            let slots = state.workloads.get(id).map_or(0, Workload::slots);
            if slots >= MANY_SLOTS {
                let begins = self.last_rest_ends.clamp(now, now + MAX_WAIT_FOR_REST);
                self.last_rest_ends = begins + REST_PER_SLOT * slots;
                self.resting_until.insert(id, self.last_rest_ends);
            }
        }
        Vec::new()
    }

    /// The commands of up to `free` slots that wait for a turn. Standbys go first, since the
    /// instance needs the one on its node.
    fn take_turns(
        &mut self,
        state: &State,
        id: WorkloadId,
        free: u32,
        now: ClusterTime,
    ) -> Vec<InstanceCommand> {
        let (mut commands, mut addressing) = (Vec::new(), BTreeSet::new());
        let standbys = InstanceKey { workload: id, slot: FIRST_STANDBY_SLOT }..=*slots_of(id).end();
        while commands.len() < MAX_PLACED.min(free as usize)
            && let Some(&key) = self
                .without_turn
                .range(standbys.clone())
                .chain(self.without_turn.range(slots_of(id)))
                .next()
        {
            self.without_turn.remove(&key);
            match monitor::step(state, key, now) {
                // Each was judged by the same state, and two could count on a node's last address.
                Step::ProposeInTurn(InstanceCommand::Promote(..))
                    if (state.instances.get(key).and_then(|it| it.hold())).is_some_and(
                        |hold| {
                            routing::needs_addresses(state, hold) && !addressing.insert(hold.node)
                        },
                    ) =>
                {
                    self.changed.insert(key);
                }
                Step::ProposeInTurn(command) => commands.push(command),
                _ => _ = self.changed.insert(key),
            }
        }
        commands
    }

    fn place(
        &mut self,
        state: &State,
        planner: &mut Planner,
        now: ClusterTime,
        least_priority: Option<i32>,
    ) -> Vec<InstanceCommand> {
        let (mut trial, mut commands) = (planner.trial(state), Vec::new());
        self.deferred_until = None;
        let limit = trial.work() + MAX_WORK;
        while commands.len() < MAX_PLACED
            && trial.work() < limit
            && let Some(&(rank, InstanceKey { workload, .. })) = self.to_place.first()
        {
            if Some(rank.0) < least_priority {
                self.deferred_until = Some(now + DEFERRAL);
                break;
            }
            let (first, last) = slots_of(workload).into_inner();
            let keys = self.to_place.extract_if((rank, first)..=(rank, last), |_| true);
            let still_due = |key| {
                priority(state, key) == rank.0
                    && matches!(monitor::step(state, key, now), Step::Place)
            };
            let due = keys.map(|(_, key)| key).filter(|&key| still_due(key));
            let is_fixed =
                |key: &InstanceKey| state.workloads.known(workload).own_node(key.slot).is_some();
            let (fixed, slots): (Vec<_>, Vec<_>) = due.partition(is_fixed);
            let slots: Vec<_> = slots.into_iter().map(|key| key.slot).collect();
            let Some(spec) = state.workloads.get(workload).map(Workload::spec) else {
                continue;
            };
            let mut seats: Vec<_> =
                fixed.into_iter().map(|key| (key, trial.place_on_own_node(key))).collect();
            seats.extend(trial.place(workload, &slots, None, false));
            for (key, seat) in seats {
                // If this slot has no room, the slots that wait for it may have to give up.
                self.changed
                    .extend(self.entwined.extract_if(slots_of(workload), |_| seat.is_none()));
                let node = key.standby_node().filter(|_| seat.is_none());
                self.without_standby.extend(node.map(|node| (node, workload)));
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

/// What a leader that took office at `now` would propose first. The simulator asks, in order to
/// find a change that failed to wake the sitting leader.
pub fn overdue_step(state: &State, now: ClusterTime) -> Option<String> {
    let (mut steps, mut planner) = (SlotWatch::new(state), Planner::new(state));
    while steps.has_work() {
        if let Some(command) = steps.next(state, &mut planner, now, || None).first() {
            return Some(format!("{command:?}"));
        }
    }
    None
}

fn priority(state: &State, key: InstanceKey) -> i32 {
    state.workloads.get(key.workload).map_or(i32::MIN, |workload| workload.spec().priority)
}

fn slots_of(workload: WorkloadId) -> std::ops::RangeInclusive<InstanceKey> {
    InstanceKey { workload, slot: 0 }..=InstanceKey { workload, slot: u32::MAX }
}

#[test]
fn a_slot_whose_node_has_come_back_leaves_the_leader_no_deadline() {
    use crate::model::spec::{OnDisconnect, Topology};
    use crate::testing::cluster::{Cluster, spec};

    let (mut cluster, mut kept) = (Cluster::new(&[4, 4]), spec("web", Topology::Failover, 1));
    kept.template.on_disconnect = OnDisconnect::Keep;
    cluster.start(kept);
    assert_eq!(cluster.summary("web"), "running n1");
    let mut watch = SlotWatch::default();
    let mut deadline = |cluster: &Cluster| {
        let instances = cluster.state.instances.iter().map(|(key, _)| key).collect();
        watch.notice(&Changes { instances, ..Changes::default() });
        watch.next(&cluster.state, &mut Planner::new(&cluster.state), cluster.time, || None);
        watch.next_deadline()
    };
    cluster.lose(1);
    assert!(deadline(&cluster).is_some());
    cluster.acquire(1);
    assert_eq!(deadline(&cluster), None);
}
