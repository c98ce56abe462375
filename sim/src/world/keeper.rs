//! The keeper process: the real [`Keeper`], its ordered connection to the node, and the kernel's
//! timer that kills it.

use std::collections::BTreeSet;
use std::time::Duration;

use berth_core::format::Format;
use berth_core::keeper::{Effect, Input, Keeper, KeptLease, Notice, Order};
use berth_core::model::{Epoch, Instant};

use super::drivers::Orphans;
use super::process::Pid;
use super::{Sighting, World, WorldMark};
use crate::trace::{Ending, Happening};

const RECONNECT_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct KeeperProcess {
    /// The lease that the keeper last said it has.
    pub lease: Option<KeptLease>,
    /// The epochs of which the keeper has spawned trees, and that it has not been told to forget.
    pub epochs: BTreeSet<Epoch>,
    pub(super) pid: Pid,
    pub(super) orphans: Orphans,
    core: Keeper,
    /// The node that the keeper reads from.
    node: Option<Pid>,
    timer: Option<Duration>,
    self_kill_at: Option<Instant>,
}

impl World {
    /// Connects the node to its keeper, and starts a keeper if there is none.
    pub(super) fn connect(&mut self, machine: usize) {
        let node = self.node_mut(machine).pid;
        let super::Machine { keeper, health, .. } = &self.machines[machine];
        if keeper.is_none() && !health.keeper_down {
            self.start_keeper(machine);
        }
        let Some(keeper) = self.machines[machine].keeper.as_ref().map(|keeper| keeper.pid) else {
            let due = self.now + RECONNECT_INTERVAL;
            return self.post(node, due, move |world| world.connect(machine));
        };
        self.node_mut(machine).keeper = Some(keeper);
        self.post(keeper, self.now, move |world| {
            world.keeper_mut(machine).node = Some(node);
            world.handle_keeper(machine, Input::Attached);
        });
    }

    pub(super) fn disconnect(&mut self, machine: usize, node: Pid) {
        if let Some(keeper) = &self.machines[machine].keeper {
            self.post(keeper.pid, self.now, move |world| {
                if world.keeper_mut(machine).node.take_if(|peer| *peer == node).is_some() {
                    world.handle_keeper(machine, Input::Detached);
                }
            });
        }
    }

    pub(super) fn order(&mut self, machine: usize, order: Order) {
        let order = self.over_the_wire(order);
        let node = self.node_mut(machine);
        if let (node, Some(keeper)) = (node.pid, node.keeper) {
            self.post(keeper, self.now, move |world| {
                if world.keeper_mut(machine).node == Some(node) {
                    world.handle_keeper(machine, Input::Order(order));
                }
            });
        }
    }

    pub(super) fn stop_keeper(&mut self, machine: usize, how: &'static str) {
        let Some(keeper) = self.machines[machine].keeper.take() else {
            return;
        };
        self.processes.kill(keeper.pid);
        self.record(Some(machine), Happening::KeeperStopped(how));
        if let Some(lease) = keeper.lease {
            self.record(Some(machine), Happening::LeaseLapsed(lease.id));
        }
        self.orphan_trees(machine);
        if let Some(node) = &self.machines[machine].node {
            self.lose_keeper(machine, node.pid, keeper.pid);
        }
    }

    /// The keeper execs a new binary: its state goes through bytes, and its connection and its
    /// timer are lost.
    pub(super) fn upgrade_keeper(&mut self, machine: usize) {
        // Only a node that starts upgrades its keeper, and none does in a shutdown.
        if self.machines[machine].node.as_ref().is_some_and(|node| node.shutting_down.is_some()) {
            return;
        }
        let Some(pid) = self.machines[machine].keeper.as_ref().map(|keeper| keeper.pid) else {
            return;
        };
        self.post(pid, self.now, move |world| {
            let keeper = world.keeper_mut(machine);
            let bytes = postcard::to_stdvec(&keeper.core).expect("a Vec takes any record");
            (keeper.core, keeper.self_kill_at) =
                (postcard::from_bytes(&bytes).expect("it decodes"), None);
            let node = keeper.node.take();
            world.trace.mark(WorldMark::KeeperUpgraded);
            world.handle_keeper(machine, Input::Detached);
            node.into_iter().for_each(|node| world.lose_keeper(machine, node, pid));
        });
    }

    fn lose_keeper(&mut self, machine: usize, node: Pid, keeper: Pid) {
        self.post(node, self.now, move |world| {
            if world.node_mut(machine).keeper.take_if(|known| *known == keeper).is_some() {
                world.handle_node(machine, berth_core::Input::KeeperGone);
                world.connect(machine);
            }
        });
    }

    pub(super) fn tell_keeper(&mut self, machine: usize, pid: Pid, due: Duration, input: Input) {
        self.post(pid, due, move |world| world.handle_keeper(machine, input));
    }

    fn start_keeper(&mut self, machine: usize) {
        if self.machines[machine].profile.weakly_fenced {
            self.kill_trees(machine, Ending::ByNextKeeper);
        }
        let pid = self.processes.spawn();
        let mut core = Keeper::new(self.machines[machine].clock.read(self.now));
        let orphans = self.bequeath(machine, pid, &mut core);
        self.scenario.setup(machine).watchdog.into_iter().for_each(|_| core.feed_watchdog());
        self.machines[machine].keeper = Some(KeeperProcess {
            lease: None,
            epochs: BTreeSet::new(),
            pid,
            orphans,
            core,
            node: None,
            timer: None,
            self_kill_at: None,
        });
        self.record(Some(machine), Happening::KeeperStarted);
    }

    pub(super) fn handle_keeper(&mut self, machine: usize, input: Input) {
        let now = self.machines[machine].clock.read(self.now);
        let mut effects = Vec::new();
        let keeper = self.keeper_mut(machine);
        let pid = keeper.pid;
        keeper.core.handle(now, input, &mut effects);
        // A detached keeper sends no notice of a lapse.
        if let Some(lease) = keeper.lease.take_if(|kept| kept.deadline.is_some_and(|at| at <= now))
        {
            self.record(Some(machine), Happening::LeaseLapsed(lease.id));
        }
        for effect in effects {
            match effect {
                Effect::Notify(notice) => self.notify(machine, notice),
                Effect::Spawn(launch) => {
                    self.keeper_mut(machine).epochs.insert(launch.tree.epoch);
                    if !self.add_leased(machine, pid, &launch) {
                        self.spawn_tree(machine, pid, *launch);
                    }
                }
                Effect::Terminate(tree) => self.terminate_tree(machine, pid, tree),
                Effect::Kill(tree) => self.kill_tree(machine, pid, tree),
                Effect::Limit(epoch, limits) => self.limit_trees(machine, epoch, limits),
                Effect::Extend(tree, until) => self.extend_tree(machine, pid, tree, until),
                Effect::LetGo(tree) => self.let_go(machine, pid, tree),
                Effect::FeedWatchdog => self.feed_watchdog(machine),
                Effect::Forget(epoch) => _ = self.keeper_mut(machine).epochs.remove(&epoch),
                Effect::SelfKillAt(at) => {
                    self.keeper_mut(machine).self_kill_at = at;
                    at.into_iter().for_each(|at| self.arm_self_kill(machine, at));
                }
                Effect::Quit => {
                    self.machines[machine].fed_at = None;
                    return self.stop_keeper(machine, "quits");
                }
            }
        }
        self.set_keeper_timer(machine);
    }

    fn notify(&mut self, machine: usize, notice: Notice) {
        self.sight(machine, &Sighting::Notice(&notice));
        let keeper = self.keeper_mut(machine);
        let (node, before) = (keeper.node, keeper.lease.map(|kept| kept.id));
        match notice {
            Notice::Keeping(kept) => keeper.lease = Some(kept),
            Notice::Lapsed(lapsed) => drop(keeper.lease.take_if(|kept| kept.id <= lapsed)),
            _ => {}
        }
        let after = keeper.lease.map(|kept| kept.id);
        if before != after {
            let happenings = [before.map(Happening::LeaseLapsed), after.map(Happening::LeaseKept)];
            happenings.into_iter().flatten().for_each(|what| self.record(Some(machine), what));
        }
        let input = berth_core::Input::Keeper(self.over_the_wire(notice));
        if let Some(node) = node {
            self.post(node, self.now, move |world| world.handle_node(machine, input));
        }
    }

    fn arm_self_kill(&mut self, index: usize, at: Instant) {
        let delay = self.machines[index].clock.when(at).saturating_sub(self.now);
        self.after(delay, move |world| {
            let machine = &world.machines[index];
            let armed = machine.keeper.as_ref().is_some_and(|k| k.self_kill_at == Some(at));
            if !armed || machine.health.sigkill_ignored {
                return;
            }
            if machine.clock.read(world.now) < at {
                return world.arm_self_kill(index, at);
            }
            world.trace.mark(WorldMark::KeeperKilledItself);
            world.stop_keeper(index, "is killed by its own timer");
        });
    }

    fn set_keeper_timer(&mut self, machine: usize) {
        let deadline = self.keeper_mut(machine).core.next_deadline();
        let due = deadline.map(|at| self.machines[machine].clock.when(at));
        let keeper = self.keeper_mut(machine);
        if let Some(due) = due.filter(|&due| keeper.timer.is_none_or(|timer| due < timer)) {
            keeper.timer = Some(due);
            let pid = keeper.pid;
            self.post(pid, due, move |world| {
                if world.keeper_mut(machine).timer.take_if(|timer| *timer == due).is_some() {
                    world.handle_keeper(machine, Input::Timer);
                }
            });
        }
    }

    fn over_the_wire<T: Format>(&self, value: T) -> T {
        match self.scenario.cluster.encode {
            true => T::decode(&value.encode()).expect("it decodes"),
            false => value,
        }
    }

    pub(super) fn keeper_mut(&mut self, machine: usize) -> &mut KeeperProcess {
        self.machines[machine].keeper.as_mut().expect("a dead process runs nothing")
    }
}
