//! A keeper's drivers and its records of resources. The world says how each driver ends, and the
//! core decides what the keeper makes of that, and what the next keeper inherits.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::keeper::{InitEnd, Input, Keeper, Launch, Remains};
use berth_core::model::{Exit, Name, TreeId};

use super::process::Pid;
use super::{World, WorldMark};
use crate::scenario::Kind;
use crate::trace::Ending;

/// No flaw that a seed draws makes a stop take longer.
const LONGEST_CLEANING: Duration = Duration::from_secs(8);

/// The resources of one keeper that no longer have the driver which started them.
#[derive(Default)]
pub(super) struct Orphans {
    /// These have no driver until they are next told to stop.
    abandoned: BTreeMap<TreeId, Launch>,
    /// These have a driver that is only to stop them, and this exit to report if it succeeds.
    cleaned: BTreeMap<TreeId, Exit>,
}

/// What a tree's init or driver says before it ends.
pub(super) enum LastWord {
    Ended(Exit),
    StopFailed(String),
    Nothing,
}

impl World {
    /// Gives a new keeper the records that the machine has.
    pub(super) fn bequeath(&mut self, machine: usize, keeper: Pid, core: &mut Keeper) -> Orphans {
        self.bequeath_leased(machine, keeper, core);
        let super::Machine { trees, records, .. } = &mut self.machines[machine];
        let recorded = trees.iter_mut().filter(|tree| records.contains_key(&tree.launch.tree));
        recorded.for_each(|tree| (tree.keeper, tree.is_inherited) = (keeper, true));
        records.values().for_each(|launch| core.inherit(launch));
        Orphans { abandoned: records.clone(), ..Orphans::default() }
    }

    /// The keeper has signalled the tree, so an abandoned one gets a driver that cleans.
    pub(super) fn take_up(&mut self, machine: usize, keeper: Pid, id: TreeId) {
        if let Some(launch) = self.keeper_mut(machine).orphans.abandoned.remove(&id) {
            self.clean(machine, keeper, launch, Exit::Interrupted);
        }
    }

    /// Nothing happens if the tree has no driver, which leaves its record where it is.
    pub(super) fn end_driver(
        &mut self,
        machine: usize,
        keeper: Pid,
        launch: Launch,
        word: LastWord,
    ) {
        let tree = launch.tree;
        let own = self.machines[machine].keeper.as_ref().filter(|own| own.pid == keeper);
        if own.is_none_or(|own| own.orphans.abandoned.contains_key(&tree)) {
            return;
        }
        let (reported, stop_failure) = match word {
            LastWord::Ended(exit) => (Some(exit), None),
            LastWord::StopFailed(reason) => (None, Some(reason)),
            LastWord::Nothing => (None, None),
        };
        if reported.is_some() {
            self.machines[machine].records.remove(&tree);
        }
        self.post(keeper, self.now, move |world| {
            let orphans = &mut world.keeper_mut(machine).orphans;
            if !orphans.abandoned.contains_key(&tree) {
                let end = InitEnd {
                    tree,
                    launch: Some(Box::new(launch)),
                    released: true,
                    cleans: orphans.cleaned.remove(&tree),
                    reported,
                    stop_failure,
                    status: Exit::Signal(9),
                };
                world.reap(machine, keeper, end);
            }
        });
    }

    /// Kills the driver of the workload's newest script, container, address or guest of a container.
    pub(super) fn crash_driver(&mut self, workload: &Name) -> Option<()> {
        let driven = self.trees().filter(|(_, tree)| {
            let has_driver = tree.resource().is_some_and(|it| {
                it.inside.is_some()
                    || [Kind::Address, Kind::Script, Kind::Container].contains(&it.kind)
            });
            has_driver && tree.label.command.is_none() && tree.label.workload.name == *workload
        });
        let (machine, tree) = driven.max_by_key(|(_, tree)| tree.number)?;
        let (number, keeper, launch) = (tree.number, tree.keeper, tree.launch.clone());
        let is_guarded =
            tree.resource().is_some_and(|it| it.kind == Kind::Container && !it.unguarded);
        self.doubt(machine, Some(number));
        self.faults.last_crash = self.faults.last_crash.max(self.now + LONGEST_CLEANING);
        self.end_driver(machine, keeper, launch, LastWord::Nothing);
        if is_guarded {
            self.sigkill(machine, number, Ending::Crashed);
        }
        Some(())
    }

    fn reap(&mut self, machine: usize, keeper: Pid, end: InitEnd) {
        let tree = end.tree;
        let input = match end.remains() {
            Remains::Nothing(exit) => Input::Exited { tree, exit },
            Remains::Stranded(reason) => {
                self.trace.mark(WorldMark::GuestStranded);
                Input::StopFailed { tree, reason }
            }
            Remains::Abandoned(launch, reason) => {
                self.keeper_mut(machine).orphans.abandoned.insert(tree, *launch);
                Input::StopFailed { tree, reason }
            }
            Remains::Unknown(launch, exit) => {
                self.trace.mark(WorldMark::DriverReplaced);
                self.clean(machine, keeper, *launch, exit);
                if let Some(number) = self.kept_tree(machine, keeper, tree).map(|tree| tree.number)
                {
                    self.ask_to_stop(machine, number, Ending::Crashed);
                }
                return;
            }
        };
        self.handle_keeper(machine, input);
    }

    /// The caller stops the resource, if that is still there.
    fn clean(&mut self, machine: usize, keeper: Pid, launch: Launch, exit: Exit) {
        let id = launch.tree;
        self.keeper_mut(machine).orphans.cleaned.insert(id, exit);
        if self.kept_tree(machine, keeper, id).is_none() {
            self.trace.mark(WorldMark::RecordOutlivedResource);
            let due = self.now + self.millis(0..=20);
            self.post(keeper, due, move |world| {
                if world.keeper_mut(machine).orphans.cleaned.contains_key(&id) {
                    world.end_driver(machine, keeper, launch, LastWord::Ended(Exit::Interrupted));
                }
            });
        }
    }
}
