//! What follows when an orchestration is given up. Moves that have stopped nothing are called off. A
//! failed rollout goes back to the last revision that worked, or else leaves its old instances alone.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::model::spec::Group;
use berth_core::model::{Version, WorkloadId};
use berth_core::state::{Cause, Ending, Goal, Instance, Placement, State, Verdict, Workload};
use berth_core::wire::Change;

use super::{is_live, new_placements, require};
use crate::excuse::Excuse;
use crate::rule::Judgement;
use crate::world::{Checker, World, new_endings};

#[derive(Default)]
pub(super) struct Halts {
    halted: BTreeSet<WorkloadId>,
    /// The number of each workload's last revision that was wholly up when its orchestration ended.
    good: BTreeMap<WorkloadId, u32>,
    /// The one that was good before that.
    earlier: BTreeMap<WorkloadId, u32>,
    /// The revisions whose programs were wholly up when a change of replicas ended. One that fails
    /// later is itself the last that worked.
    scaled: BTreeSet<(WorkloadId, Version)>,
}

impl Checker for Halts {
    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let state = &world.committed;
        if let Some(Change::Apply(group) | Change::ApplyIf(group, _)) = world.last_request() {
            self.take_over(before, group);
        }
        for ending in new_endings(before, state) {
            let Some(old) = before.workloads.orchestrated_by(ending.orchestration.id) else {
                continue;
            };
            let Some(new) = state.workloads.get(old.id) else { continue };
            let goal = &ending.orchestration.goal;
            if ending.verdict == Verdict::Succeeded {
                let are_up = |is_due: &dyn Fn(&Placement) -> bool| {
                    let mut grants = before.instances.of(old.id).map(|(_, slot)| slot.current());
                    grants.all(|grant| grant.is_some_and(|it| it.is_up() && is_due(it)))
                };
                let is_up = are_up(&|it| it.revision.version == old.revision.version);
                if matches!(goal, Goal::Scaled { .. })
                    && are_up(&|it| *it.template() == old.spec().template)
                {
                    self.scaled.insert((old.id, old.revision.version));
                }
                let is_for_revision =
                    matches!(goal, Goal::Started | Goal::RolledOut | Goal::RolledBack);
                if is_for_revision && is_up && ending.reason.is_none() && old.target() > 0 {
                    let number = old.revision.number;
                    let earlier = self.good.insert(old.id, number).filter(|&it| it < number);
                    self.earlier.extend(earlier.map(|it| (old.id, it)));
                }
                continue;
            }
            if (goal, ending.verdict) == (&Goal::RolledOut, Verdict::Failed) {
                self.goes_back(world, ending, old, new)?;
            }
            if new.goal().is_none() && new.is_active() && old.revision == new.revision {
                moves_are_called_off(before, state, ending, new)?;
                self.halted.extend((*goal == Goal::RolledOut).then_some(new.id));
            }
        }
        if world.last_request().is_none() {
            self.disown(state);
        }
        let is_there = |id: &WorkloadId| state.workloads.get(*id).filter(|it| !it.deleted);
        self.good.retain(|id, _| is_there(id).is_some());
        self.halted.retain(|id| {
            is_there(id)
                .is_some_and(|it| !matches!(it.goal(), Some(Goal::RolledOut | Goal::RolledBack)))
        });
        if self.halted.is_empty() {
            return Ok(());
        }
        for (old, hold) in new_placements(before, state) {
            let workload = state.workloads.get(hold.revision.workload);
            let Some(workload) = workload.filter(|it| self.halted.contains(&it.id)) else {
                continue;
            };
            let is_well = old.and_then(Instance::current).is_some_and(|grant| {
                let is_drained = state.members.get(grant.node).is_some_and(|it| it.is_emptying());
                grant.is_up() && is_live(state, grant.node) && !is_drained
            });
            // An instance goes when the standby beneath it fails.
            require!(
                !is_well
                    || workload.goal().is_some()
                    || hold.template().standby_resources().next().is_some()
                    || workload.standby.is_some()
                    || world.last_request().is_some(),
                "{}[{}] is replaced, though its rollout is halted",
                workload.spec().name,
                hold.slot
            );
        }
        Ok(())
    }
}

impl Halts {
    /// A file that is applied while part of it still rolls out goes back to before both releases.
    fn take_over(&mut self, before: &State, group: &Group) {
        let file = || group.names().filter_map(|name| before.workloads.named(&name));
        for rolling in file().filter(|it| it.goal() == Some(&Goal::RolledOut)) {
            let is_done = |it: &&Workload| {
                it.goal().is_none() && it.revision.version >= rolling.revision.version
            };
            for done in file().filter(is_done) {
                self.good.extend(self.earlier.get(&done.id).map(|&it| (done.id, it)));
            }
        }
    }

    /// A revision that has been taken back with the rest of its file no longer counts as one that works.
    fn disown(&mut self, state: &State) {
        for workload in state.workloads.iter().filter(|it| it.revision.version == state.version()) {
            if let Cause::RolledBack(to) = workload.revision.cause {
                self.good.entry(workload.id).and_modify(|good| *good = to.min(*good));
            }
        }
    }

    fn goes_back(
        &self,
        world: &World,
        ending: &Ending,
        old: &Workload,
        new: &Workload,
    ) -> Judgement {
        let is_wanted = world.written(old.spec()).table.auto_rollback != Some(false);
        let Some(&good) = self.good.get(&old.id).filter(|_| is_wanted) else { return Ok(()) };
        let name = &old.spec().name;
        if let (Cause::RolledBack(to), true) = (new.revision.cause, new.revision != old.revision) {
            require!(to >= good, "{name} goes back to revision {to}, though {good} has worked");
            return Ok(());
        }
        let mut later =
            old.revisions().filter(|it| (good..old.revision.number).contains(&it.number));
        let is_refused = ending.reason.as_ref().is_some_and(|it| it.contains("cannot go back"));
        require!(
            good == old.revision.number
                || self.scaled.contains(&(old.id, old.revision.version))
                || later.any(|it| it.spec == *old.spec())
                || world.excuses.grant(Excuse::RollbackRefused, is_refused),
            "the rollout of {name} has failed, and it does not go back to revision {good}"
        );
        Ok(())
    }
}

fn moves_are_called_off(
    before: &State,
    state: &State,
    ending: &Ending,
    of: &Workload,
) -> Judgement {
    for (key, slot) in state.instances.of(of.id) {
        let was_held =
            |epoch| before.instances.get(key).is_some_and(|it| it.placement(epoch).is_some());
        let serves = slot.current().is_some_and(|it| it.is_up() && is_live(state, it.node));
        require!(
            !serves || of.spec().job.is_some() || !slot.hold().is_some_and(|it| was_held(it.epoch)),
            "{}[{}] is still to be replaced, though it is no longer to be {}",
            of.spec().name,
            key.slot,
            ending.orchestration.goal.name()
        );
    }
    Ok(())
}
