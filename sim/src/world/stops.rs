//! How trees are stopped and killed. After SIGKILL, a tree more often than not takes as long to die
//! as Berth allows for. A script is different: only its own stop command ends it, or a power cut.
//! When a keeper dies, its drivers are taken to die with it, and to stop nothing.

use std::time::Duration;

use berth_core::model::{Exit, Instant, TreeId};

use super::drivers::LastWord;
use super::process::Pid;
use super::{Sighting, SimulatedTree, World, WorldMark};
use crate::scenario::{Kind, Symptom};
use crate::trace::{Ending, Happening};

/// The promised 150 ms, less 1 ms for each of the four madsim timers that lead up to it, which may
/// each be that late.
const KILL_TIME: Duration = Duration::from_millis(146);
/// How late Linux may be in removing an address.
pub(super) const ADDRESS_LINGER: Duration = Duration::from_millis(1250);
const KILL_TIME_PER_GIB: Duration = Duration::from_millis(100);

impl World {
    pub(super) fn terminate_tree(&mut self, machine: usize, keeper: Pid, id: TreeId) {
        self.stop_leased(machine, id);
        self.take_up(machine, keeper, id);
        if let Some(tree) = self.kept_tree(machine, keeper, id) {
            let (number, label) = (tree.number, tree.label.clone());
            self.doubt(machine, self.checked_by(machine, tree));
            self.record(Some(machine), Happening::TreeStopping(label));
            self.ask_to_stop(machine, number, Ending::Stopped);
        }
    }

    pub(super) fn kill_tree(&mut self, machine: usize, keeper: Pid, id: TreeId) {
        let has_lease = self.keeper_mut(machine).lease.is_some();
        let own = self
            .kept_tree(machine, keeper, id)
            .filter(|tree| !(tree.stopping || tree.is_inherited || has_lease));
        if let Some(label) = own.map(|tree| tree.label.clone()) {
            self.sight(machine, &Sighting::Fenced(&label));
        }
        self.stop_leased(machine, id);
        self.take_up(machine, keeper, id);
        let Some(tree) = self.kept_tree(machine, keeper, id) else {
            return;
        };
        let now = self.machines[machine].keeper.as_ref();
        let lapsed = (tree.label.fenced || tree.promoted) && now.is_some_and(|k| k.lease.is_none());
        let (number, script) = (tree.number, tree.outlives_its_keeper());
        let how = if lapsed { Ending::Lapsed } else { Ending::Killed };
        if lapsed {
            self.trace.mark(WorldMark::FencedTreeKilledByLapse);
        }
        match script {
            true => self.ask_to_stop(machine, number, how),
            false => self.sigkill(machine, number, how),
        }
    }

    /// The keeper has died. Without PID namespaces, nothing takes its trees along.
    pub(super) fn orphan_trees(&mut self, machine: usize) {
        self.let_leased_run_out(machine);
        let super::Machine { trees, profile, .. } = &self.machines[machine];
        let weakly_fenced = profile.weakly_fenced;
        if trees.iter().any(|tree| weakly_fenced || tree.outlives_its_keeper()) {
            self.trace.mark(WorldMark::TreeOutlivedKeeper);
        }
        if !weakly_fenced {
            self.kill_trees(machine, Ending::WithKeeper);
        }
        for number in self.numbers(machine, SimulatedTree::is_address) {
            self.let_run_out(machine, number);
        }
    }

    pub(super) fn extend_tree(
        &mut self,
        machine: usize,
        keeper: Pid,
        id: TreeId,
        until: Option<Instant>,
    ) {
        self.extend_leased(machine, id, until);
        let number = self.kept_tree(machine, keeper, id).map(|tree| tree.number);
        number
            .and_then(|number| self.tree_mut(machine, number))
            .into_iter()
            .for_each(|tree| tree.launch.until = until);
    }

    fn let_run_out(&mut self, machine: usize, number: usize) {
        let Some(until) = self.tree(machine, number).and_then(|tree| tree.launch.until) else {
            return;
        };
        let due = self.machines[machine].clock.when(until + ADDRESS_LINGER);
        self.after(due.saturating_sub(self.now), move |world| {
            if world.tree(machine, number).is_some() {
                world.trace.mark(WorldMark::AddressRanOut);
                world.end_tree(machine, number, Exit::Fenced, Ending::WithKeeper);
            }
        });
    }

    /// Kills every tree of the machine that a signal can end.
    pub(super) fn kill_trees(&mut self, machine: usize, how: Ending) {
        for number in
            self.numbers(machine, |tree| !tree.outlives_its_keeper() && !tree.is_address())
        {
            self.sigkill(machine, number, how);
        }
    }

    pub(super) fn cut_power_to_trees(&mut self, machine: usize) {
        self.cut_power_to_services(machine);
        self.machines[machine].leased.clear();
        self.machines[machine].records.clear();
        self.machines[machine].fed_at = None;
        for tree in std::mem::take(&mut self.machines[machine].trees) {
            self.record(Some(machine), Happening::TreeGone(tree.label, Ending::PowerCut));
        }
    }

    pub(super) fn ask_to_stop(&mut self, machine: usize, number: usize, how: Ending) {
        let delay = self.millis(20..=300);
        let tree = self.tree(machine, number).expect("the caller found it");
        let signalled = tree.label.command.is_some()
            || tree.resource().is_some_and(|r| r.kind == Kind::Process);
        let deaf = signalled && tree.written.table.ignores_sigterm;
        // A volume has nothing to stop.
        let has_stop = !signalled && tree.resource().is_some_and(|r| r.kind != Kind::Volume);
        let lies = has_stop && self.machines[machine].health.stop_lies;
        let lie = lies.then(|| (tree.keeper, tree.launch.clone()));
        let fails = has_stop && self.symptom(machine, tree, Symptom::StopFails).is_some();
        let delay = delay + self.symptom(machine, tree, Symptom::SlowStop).unwrap_or_default();
        self.tree_mut(machine, number).expect("it was just there").stopping = true;
        if let Some((keeper, launch)) = lie {
            self.end_driver(machine, keeper, launch, LastWord::Ended(Exit::Interrupted));
        } else if fails {
            self.after(delay, move |world| world.fail_to_stop(machine, number));
        } else if !deaf {
            self.after(delay, move |world| world.end_tree(machine, number, Exit::Signal(15), how));
        }
    }

    fn fail_to_stop(&mut self, machine: usize, number: usize) {
        if let Some(tree) = self.tree_mut(machine, number) {
            tree.stopping = false;
            let (keeper, launch) = (tree.keeper, tree.launch.clone());
            let failed = LastWord::StopFailed("its stop command exited with code 1".to_owned());
            self.trace.mark(WorldMark::StopFailed);
            self.end_driver(machine, keeper, launch, failed);
        }
    }

    pub(super) fn sigkill(&mut self, machine: usize, number: usize, how: Ending) {
        if !self.machines[machine].health.sigkill_ignored
            && let Some(tree) = self.tree_mut(machine, number)
        {
            tree.stopping = true;
            let mebibytes = (tree.revision.spec.template.demand.memory.0 >> 20) as u32;
            let limit = tree.launch.limits.memory.map_or(mebibytes, |limit| (limit.0 >> 20) as u32);
            let longest = KILL_TIME + KILL_TIME_PER_GIB * limit / 1024;
            let delay = if self.chance(60) { longest } else { self.up_to(longest) };
            self.after(delay, move |world| world.end_tree(machine, number, Exit::Signal(9), how));
        }
    }

    fn numbers(&self, machine: usize, wanted: impl Fn(&SimulatedTree) -> bool) -> Vec<usize> {
        let trees = self.machines[machine].trees.iter().filter(|tree| wanted(tree));
        trees.map(|tree| tree.number).collect()
    }
}
