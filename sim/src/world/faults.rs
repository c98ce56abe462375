//! The faults in force. The health of each machine and link is worked out afresh from all of them,
//! so they may overlap, and begin and end in any order.

use std::time::Duration;

use berth_core::Input;
use berth_core::wire::MessageKind;

use super::World;
use super::clock::Clock;
use crate::scenario::{Direction, Fault, Flaw, Traffic, Trouble};
use crate::trace::Happening;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct NodeSet(u64);

#[derive(Default)]
pub(crate) struct Faults {
    pub partitions: u64,
    /// No fault strikes these nodes, or a link between two of them. Once this is set, no fault ends
    /// by itself.
    pub healed: Option<NodeSet>,
    /// Since when no fault has been in force that could slow the cluster down.
    pub calm_since: Option<Duration>,
    /// The same as `calm_since`, but dedicated workers that are down do not count.
    pub servers_calm_since: Option<Duration>,
    /// Since when nothing has been wrong with any driver or workload either.
    pub well_since: Option<Duration>,
    /// When the last crash that a flaw has set going is due. A tree that began under a flaw crashes
    /// even if the flaw has ended by then.
    pub last_crash: Duration,
    /// The machines that Berth has turned off, and that have yet to boot.
    pub(super) outages: Vec<usize>,
    active: Vec<Active>,
    begun: usize,
}

struct Active {
    id: usize,
    fault: Fault,
    text: String,
    since: Duration,
    nodes: NodeSet,
    others: NodeSet,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Health {
    pub node_down: bool,
    pub node_paused: bool,
    pub capacity_halved: bool,
    pub level_overstated: bool,
    pub(super) keeper_down: bool,
    keeper_paused: bool,
    pub powered_off: bool,
    pub(super) disk_stalled: bool,
    pub(super) disk_full: bool,
    pub(super) disk_delay: Duration,
    disk_lies: bool,
    pub(super) rot: Option<(String, String)>,
    drift_percent: i16,
    pub(super) wall_seconds: i64,
    pub(super) driver_delay: Duration,
    pub(super) driver_fails: bool,
    pub(super) driver_hangs: bool,
    pub(super) driver_lies: bool,
    pub(super) sigkill_ignored: bool,
    pub(super) fence_fails: bool,
    pub(super) fence_hangs: bool,
    pub(super) fence_lies: bool,
    pub(super) census_forged: bool,
    pub(super) census_lies: bool,
    pub(super) engine_lies: bool,
    pub(super) routes_fail: bool,
    pub(super) proxy_lies: bool,
    pub(super) stop_lies: bool,
    pub(super) crowded: bool,
    pub(super) mirrors_cut: bool,
    pub(super) mirrors_fail: bool,
    pub(super) mirrors_lie: bool,
    pub(super) flaws: Vec<Flaw>,
}

/// What becomes of one message.
#[derive(Default)]
pub(super) struct Link {
    pub loss_percent: u8,
    pub duplicate_percent: u8,
    pub delay: Duration,
    pub reorder: Duration,
    pub selective: bool,
}

impl Health {
    /// Whether the node or its keeper is down or paused.
    pub fn halts_berth(&self) -> bool {
        self.node_down || self.node_paused || self.keeper_down || self.keeper_paused
    }
}

impl NodeSet {
    pub const ALL: Self = Self(u64::MAX);

    pub fn contains(self, node: usize) -> bool {
        self.0 >> node & 1 == 1
    }
}

impl FromIterator<usize> for NodeSet {
    fn from_iter<T: IntoIterator<Item = usize>>(nodes: T) -> Self {
        Self(nodes.into_iter().fold(0, |set, node| set | 1 << node))
    }
}

impl Faults {
    /// The servers have been slowed for a moment.
    pub(super) fn end_calm(&mut self) {
        (self.calm_since, self.servers_calm_since) = (None, None);
    }

    pub fn is_healed(&self, node: usize) -> bool {
        self.healed.is_some_and(|healed| healed.contains(node))
    }

    pub fn has_one_way_cut(&self) -> bool {
        self.active
            .iter()
            .any(|it| matches!(&it.fault, Fault::Partition(cut) if cut.direction.is_some()))
    }

    /// Whether a connection can be made or kept between the two machines.
    pub(super) fn are_linked(&self, one: usize, other: usize, now: Duration) -> bool {
        let passes = |from, to| self.link(from, to, None, now).loss_percent < 100;
        passes(one, other) && passes(other, one)
    }

    /// `kind` is `None` for what is not a message, which no fault with `only` strikes.
    pub(super) fn link(
        &self,
        from: usize,
        to: usize,
        kind: Option<MessageKind>,
        now: Duration,
    ) -> Link {
        let mut link = Link::default();
        if self.is_healed(from) && self.is_healed(to) {
            return link;
        }
        for active in &self.active {
            let strikes = |direction: Option<Direction>, only: &[Traffic]| {
                let crosses =
                    |near, far| active.nodes.contains(near) && active.others.contains(far);
                let outward = direction != Some(Direction::In) && crosses(from, to);
                let inward = direction != Some(Direction::Out) && crosses(to, from);
                (outward || inward) && (only.is_empty() || only.iter().any(|it| Some(it.0) == kind))
            };
            match &active.fault {
                Fault::Partition(cut) if strikes(cut.direction, &cut.only) => {
                    let age = (now - active.since).as_nanos();
                    if cut.flap.is_none_or(|flap| (age / flap.0.as_nanos()).is_multiple_of(2)) {
                        link.loss_percent = 100;
                    }
                }
                Fault::Degrade(bad) if strikes(bad.direction, &bad.only) => {
                    link.loss_percent = link.loss_percent.max(bad.loss_percent.unwrap_or(0));
                    link.duplicate_percent =
                        link.duplicate_percent.max(bad.duplicate_percent.unwrap_or(0));
                    link.delay = link.delay.max(bad.delay.0);
                    link.reorder = link.reorder.max(bad.reorder.0);
                    link.selective |= !bad.only.is_empty();
                }
                _ => {}
            }
        }
        link
    }

    pub(super) fn reply_loss_percent(&self) -> u8 {
        let percent = |active: &Active| match active.fault {
            Fault::LoseReplies(percent) => percent,
            _ => 0,
        };
        self.active.iter().map(percent).max().unwrap_or(0)
    }

    pub(super) fn authority_trouble(&self) -> Option<Trouble> {
        self.active.iter().find_map(|active| match active.fault {
            Fault::Authority(trouble) => Some(trouble),
            _ => None,
        })
    }

    fn health(&self, node: usize) -> Health {
        let mut health = Health { powered_off: self.outages.contains(&node), ..Health::default() };
        let faults = self.active.iter().filter(|active| active.nodes.contains(node));
        let faults = faults.map(|active| &active.fault);
        for fault in faults.filter(|fault| !self.is_healed(node) || fault.breaks_an_assumption()) {
            match fault {
                Fault::Partition(_)
                | Fault::Degrade(_)
                | Fault::LoseReplies(_)
                | Fault::Authority(_) => {}
                Fault::CrashNode(_) => health.node_down = true,
                Fault::CrashKeeper(_) => health.keeper_down = true,
                Fault::PowerOff(_) => health.powered_off = true,
                Fault::PauseNode(_) => health.node_paused = true,
                Fault::PauseKeeper(_) => health.keeper_paused = true,
                Fault::StallDisk(_) => health.disk_stalled = true,
                Fault::FillDisk(_) => health.disk_full = true,
                Fault::SlowDisk { by, .. } => health.disk_delay = by.0,
                Fault::Drift { percent, .. } => health.drift_percent = *percent,
                Fault::StepWallClock { seconds, .. } => health.wall_seconds += i64::from(*seconds),
                Fault::SlowDriver { by, .. } => health.driver_delay = by.0,
                Fault::FailDriver(_) => health.driver_fails = true,
                Fault::HangDriver(_) => health.driver_hangs = true,
                Fault::Flaw(flaw) => health.flaws.push(flaw.clone()),
                Fault::FailFence(_) => health.fence_fails = true,
                Fault::HangFence(_) => health.fence_hangs = true,
                Fault::LyingFence(_) => health.fence_lies = true,
                Fault::ForgeCensus(_) => health.census_forged = true,
                Fault::LyingEngine(_) => health.engine_lies = true,
                Fault::LyingCensus(_) => health.census_lies = true,
                Fault::FailRoutes(_) => health.routes_fail = true,
                Fault::Crowd(_) => health.crowded = true,
                Fault::CutMirrors(_) => health.mirrors_cut = true,
                Fault::FailMirrors(_) => health.mirrors_fail = true,
                Fault::LyingMirror(_) => health.mirrors_lie = true,
                Fault::LyingStop(_) => health.stop_lies = true,
                Fault::LyingProxy(_) => health.proxy_lies = true,
                Fault::LyingDriver(_) => health.driver_lies = true,
                Fault::LyingDisk(_) => health.disk_lies = true,
                Fault::DeafKeeper(_) => health.sigkill_ignored = true,
                Fault::RotDisk { find, replace, .. } => {
                    health.rot = Some((find.clone(), replace.clone()));
                }
                Fault::OverstateCapacity(_) => health.capacity_halved = true,
                Fault::OverstateLevel(_) => health.level_overstated = true,
            }
        }
        health.node_down |= health.powered_off;
        health.keeper_down |= health.powered_off;
        health
    }
}

impl World {
    /// Makes these machines, and the links between them, well for good. Faults that pick out kinds
    /// of message end everywhere: no real network has them, and no cluster could route round them.
    pub fn heal(&mut self, nodes: NodeSet) {
        self.faults.healed = Some(nodes);
        self.end_faults(|active| match &active.fault {
            fault if fault.breaks_an_assumption() => false,
            _ if nodes == NodeSet::ALL => true,
            Fault::Partition(partition) => !partition.only.is_empty(),
            Fault::Degrade(degrade) => !degrade.only.is_empty(),
            Fault::LoseReplies(_) | Fault::Authority(_) => true,
            _ => active.nodes.0 & !nodes.0 == 0,
        });
    }

    pub(super) fn begin_fault(
        &mut self,
        fault: &Fault,
        text: String,
        [near, far]: [Vec<usize>; 2],
        lasts: Option<Duration>,
    ) {
        let id = self.faults.begun;
        self.faults.begun += 1;
        let nodes = if near.is_empty() { NodeSet::ALL } else { near.iter().copied().collect() };
        let others = match fault {
            Fault::Partition(_) if far.is_empty() => NodeSet(!nodes.0),
            Fault::Partition(_) => far.into_iter().collect(),
            _ => NodeSet::ALL,
        };
        if let Fault::Partition(_) = fault {
            let members = self.machines.iter().enumerate().filter(|(_, m)| m.id.is_some());
            let members: NodeSet = members.map(|(index, _)| index).collect();
            let cuts = nodes.0 & members.0 != 0 && others.0 & !nodes.0 & members.0 != 0;
            self.faults.partitions += u64::from(cuts);
        }
        self.record(None, Happening::FaultBegan { id, nodes: near, text: text.clone() });
        let since = self.now;
        self.faults.active.push(Active { id, fault: fault.clone(), text, since, nodes, others });
        self.follow_faults();
        if let Some(lasts) = lasts {
            self.after(lasts, move |world| {
                if world.faults.healed.is_none() {
                    world.end_faults(|active| active.id == id);
                }
            });
        }
    }

    fn end_faults(&mut self, ends: impl Fn(&Active) -> bool) {
        let ended: Vec<_> = self.faults.active.extract_if(.., |active| ends(active)).collect();
        for Active { id, text, .. } in ended {
            self.record(None, Happening::FaultEnded { id, text });
        }
        self.follow_faults();
    }

    pub(super) fn follow_faults(&mut self) {
        let faults = &mut self.faults;
        let calm =
            faults.outages.is_empty() && faults.active.iter().all(|a| a.fault.spares_servers());
        faults.calm_since = faults.calm_since.or(Some(self.now)).filter(|_| calm);
        let servers = self.machines.iter().enumerate().filter(|(_, m)| m.roles.server);
        let servers: NodeSet = servers.map(|(index, _)| index).collect();
        let fells_worker = |a: &Active| {
            matches!(a.fault, Fault::CrashNode(_) | Fault::PowerOff(_))
                && a.nodes.0 & servers.0 == 0
        };
        let servers_calm = !faults.outages.iter().any(|&node| servers.contains(node))
            && faults.active.iter().all(|a| a.fault.spares_servers() || fells_worker(a));
        faults.servers_calm_since =
            faults.servers_calm_since.or(Some(self.now)).filter(|_| servers_calm);
        let is_unseen = |a: &Active| {
            matches!(
                a.fault,
                Fault::Drift { .. }
                    | Fault::StepWallClock { .. }
                    | Fault::Authority(Trouble::Lying)
            )
        };
        let well = calm && faults.active.iter().all(is_unseen);
        faults.well_since = faults.well_since.or(Some(self.now)).filter(|_| well);
        for machine in 0..self.machines.len() {
            let new = self.faults.health(machine);
            let old = std::mem::replace(&mut self.machines[machine].health, new.clone());
            if old != new {
                self.change_health(machine, &old, &new);
            }
        }
    }

    fn change_health(&mut self, index: usize, old: &Health, new: &Health) {
        if new.node_down {
            self.stop_node(index);
        }
        if new.keeper_down {
            self.stop_keeper(index, "is killed");
        }
        if new.powered_off && !old.powered_off {
            self.record(Some(index), Happening::PowerCut);
            self.cut_power_to_trees(index);
            self.cut_power_to_mirrors(index);
            self.machines[index].disk.lose_power();
            self.machines[index].clock = Clock::booted(self.now, &mut self.rng);
        }
        let machine = &mut self.machines[index];
        machine.clock.set_drift(self.now, new.drift_percent);
        if new.disk_lies != old.disk_lies {
            machine.disk.set_lying(new.disk_lies);
        }
        // A pause strikes the process that runs at its start, and not a successor.
        if let Some(keeper) = &machine.keeper
            && new.keeper_paused != old.keeper_paused
        {
            self.processes.set_paused(keeper.pid, new.keeper_paused);
        }
        if let Some(pid) = machine.node.as_ref().map(|node| node.pid)
            && new.node_paused != old.node_paused
        {
            self.processes.set_paused(pid, new.node_paused);
            // When a node wakes, its timer and its sockets are all ready, and either may come
            // first.
            if !new.node_paused && self.chance(50) {
                self.post_first(pid, move |world| world.handle_node(index, Input::Timer));
            }
        }
        self.resume_disk(index);
        self.resume_driver(index);
        self.start_node(index);
    }
}
