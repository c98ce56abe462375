//! Workloads' process trees. One counts as running from the order to spawn it until its last
//! process is gone, which after SIGKILL takes as long as Berth allows for, more often than not.

use std::sync::Arc;
use std::time::Duration;

use berth_core::keeper::{Exit, Input, Launch};
use berth_core::monitor::Epoch;
use berth_core::name::Name;
use berth_core::workload::Revision;

use super::process::Pid;
use super::{World, WorldMark};
use crate::scenario::IGNORE_SIGTERM;
use crate::trace::{Happening, TreeLabel};

/// The promised 150 ms, less the four timers of madsim, each 1 ms late at most, that lead up to it.
const KILL_TIME: Duration = Duration::from_millis(146);
const KILL_TIME_PER_GIB: Duration = Duration::from_millis(100);

pub(crate) struct Tree {
    pub label: TreeLabel,
    pub revision: Arc<Revision>,
    /// The devices that its environment names.
    pub gpus: Vec<usize>,
    keeper: Pid,
    /// Unique, since one epoch may be started many times.
    number: usize,
}

impl World {
    pub(super) fn spawn_tree(&mut self, machine: usize, keeper: Pid, launch: Launch) {
        let Launch { epoch, workload, slot, fenced, env, .. } = launch;
        let gpus = env.get("BERTH_GPUS").into_iter().flat_map(|devices| devices.split(','));
        let gpus = gpus.filter_map(|device| device.parse().ok()).collect();
        let due = self.now + self.millis(0..=20);
        if self.machines[machine].health.driver_fails {
            let exit = Exit::NotStarted("the driver failed".to_owned());
            return self.tell_keeper(machine, keeper, due, Input::Exited { epoch, exit });
        }
        let revision = self.machines[machine].revisions.get(&epoch).cloned();
        let revision = revision.expect("only what was prepared is started");
        let (label, number) =
            (TreeLabel { workload, slot, epoch, fenced }, self.trace.records.len());
        self.machines[machine].trees.push(Tree {
            label: label.clone(),
            revision,
            gpus,
            keeper,
            number,
        });
        self.record(Some(machine), Happening::TreeStarted(label));
        self.tell_keeper(machine, keeper, due, Input::Spawned { epoch, pid: number as u32 });
    }

    pub(super) fn terminate_tree(&mut self, machine: usize, keeper: Pid, epoch: Epoch) {
        let Some(tree) = self.tree(machine, keeper, epoch) else {
            return;
        };
        if !tree.revision.spec.template.command.iter().any(|word| word == IGNORE_SIGTERM) {
            let (number, delay) = (tree.number, self.millis(20..=300));
            self.after(delay, move |world| world.end_tree(machine, number, 15, "stopped"));
        }
    }

    pub(super) fn kill_tree(&mut self, machine: usize, keeper: Pid, epoch: Epoch) {
        if let Some(tree) = self.tree(machine, keeper, epoch) {
            let number = tree.number;
            let now = self.machines[machine].keeper.as_ref();
            if tree.label.fenced && now.is_some_and(|keeper| keeper.lease.is_none()) {
                self.trace.mark(WorldMark::FencedTreeKilledByLapse);
            }
            self.sigkill(machine, number, "killed by its keeper");
        }
    }

    /// The keeper has died. Without PID namespaces, nothing takes its trees along.
    pub(super) fn orphan_trees(&mut self, machine: usize) {
        if !self.machines[machine].profile.weakly_fenced {
            self.kill_trees(machine, "killed with its keeper");
        } else if !self.machines[machine].trees.is_empty() {
            self.trace.mark(WorldMark::TreeOutlivedKeeper);
        }
    }

    pub(super) fn kill_trees(&mut self, machine: usize, how: &'static str) {
        let numbers: Vec<_> = self.machines[machine].trees.iter().map(|tree| tree.number).collect();
        numbers.into_iter().for_each(|number| self.sigkill(machine, number, how));
    }

    pub(super) fn cut_power_to_trees(&mut self, machine: usize) {
        for tree in std::mem::take(&mut self.machines[machine].trees) {
            self.record(Some(machine), Happening::TreeGone(tree.label, "the power is off"));
        }
    }

    pub(super) fn crash_tree(&mut self, workload: &Name) {
        if let Some((machine, number)) = self.newest_tree(workload) {
            self.end_tree(machine, number, 11, "crashed");
        }
    }

    /// Its machine and number.
    pub(super) fn newest_tree(&self, workload: &Name) -> Option<(usize, usize)> {
        let trees = self.trees().filter(|(_, tree)| tree.label.workload.name == *workload);
        trees.map(|(machine, tree)| (machine, tree.number)).max_by_key(|&(_, number)| number)
    }

    fn sigkill(&mut self, machine: usize, number: usize, how: &'static str) {
        let super::Machine { trees, health, .. } = &self.machines[machine];
        if let Some(tree) = trees.iter().find(|tree| tree.number == number)
            && !health.sigkill_ignored
        {
            let mebibytes = (tree.revision.spec.template.demand.memory.0 >> 20) as u32;
            let longest = KILL_TIME + KILL_TIME_PER_GIB * mebibytes / 1024;
            let delay = if self.chance(60) { longest } else { self.up_to(longest) };
            self.after(delay, move |world| world.end_tree(machine, number, 9, how));
        }
    }

    fn end_tree(&mut self, machine: usize, number: usize, signal: i32, how: &'static str) {
        let trees = &mut self.machines[machine].trees;
        if let Some(position) = trees.iter().position(|tree| tree.number == number) {
            let Tree { label, keeper, .. } = trees.remove(position);
            let exited = Input::Exited { epoch: label.epoch, exit: Exit::Signal(signal) };
            self.record(Some(machine), Happening::TreeGone(label, how));
            self.tell_keeper(machine, keeper, self.now, exited);
        }
    }

    fn tree(&self, machine: usize, keeper: Pid, epoch: Epoch) -> Option<&Tree> {
        let mut trees = self.machines[machine].trees.iter();
        trees.find(|tree| tree.keeper == keeper && tree.label.epoch == epoch)
    }
}
