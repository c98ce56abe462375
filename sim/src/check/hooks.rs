//! Hooks run when the manual says: `provision` before a first start, `unprovision` last on the lowest
//! slot's node, `eligible` before each promotion, and `pre_monitor_action` before the action that the
//! spec names.

use std::collections::BTreeSet;

use berth_core::model::spec::{Hook, MonitorAction, Orchestrate};
use berth_core::model::{Epoch, FullName, Name};
use berth_core::state::{FailedAt, Failure, Placement, Purpose, State};

use super::{is_live, require};
use crate::rule::Judgement;
use crate::scenario::Command;
use crate::trace::{Ending, Happening, TraceRecord};
use crate::world::{Checker, World};

#[derive(Default)]
pub(super) struct Hooks {
    /// Each resource that has ever been provisioned, and on which machine.
    provisioned: BTreeSet<(FullName, Name, usize)>,
    /// The resources whose last `eligible` is the final one, and those for which it has succeeded.
    vetting: BTreeSet<(Epoch, Name)>,
    vetted: BTreeSet<(Epoch, Name)>,
    forewarned: BTreeSet<Epoch>,
}

impl Checker for Hooks {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let (Some(label), Some(machine)) = (record.what.tree(), record.node) else { return Ok(()) };
        if label.command == Some(Command::PreMonitorAction) {
            self.forewarned.insert(label.epoch);
        }
        let Some(id) = label.resource.clone() else { return Ok(()) };
        let tree = || world.machines[machine].trees.last().expect("it has just been recorded");
        let has = |hook| tree().resource().filter(|it| it.hooks.contains(&hook));
        let key = (label.epoch, id.clone());
        match (&record.what, label.command) {
            (Happening::TreeGone(_, Ending::Succeeded), Some(Command::Provision)) => {
                self.provisioned.insert((label.workload.clone(), id, machine));
            }
            (Happening::TreeStarted(_), None) if label.slot.is_some() => {
                let Some(resource) = has(Command::Provision) else { return Ok(()) };
                let is_there = self.provisioned.iter().any(|(workload, of, on)| {
                    (workload, of) == (&label.workload, &id) && (resource.shared || *on == machine)
                });
                require!(is_there, "{label} starts where it has not been provisioned");
            }
            (Happening::TreeStarted(_), Some(Command::Eligible)) => {
                self.vetted.remove(&key);
                self.vetting.remove(&key);
                let is_final =
                    tree().launch.env.get("BERTH_VETTING").is_some_and(|it| it == "final");
                self.vetting.extend(is_final.then_some(key));
            }
            (Happening::TreeGone(_, Ending::Succeeded), Some(Command::Eligible)) => {
                self.vetted.extend(self.vetting.take(&key))
            }
            (Happening::TreeStarted(_), Some(Command::Promote))
                if has(Command::Eligible).is_some() =>
            {
                require!(self.vetted.remove(&key), "{label} starts, and `eligible` has not agreed");
            }
            _ => {}
        }
        Ok(())
    }

    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let state = &world.committed;
        for (key, slot) in state.instances.iter() {
            if let Some(last) = slot.trouble.as_ref().map(|it| &it.last)
                && last.failure.action == MonitorAction::FreezeStop
                && let Some(was) = before.instances.get(key).and_then(|it| it.placement(last.epoch))
                && (was.is_granted() && was.failure().is_none() && !was.orders.frozen)
            {
                let is_stopped = slot.placement(last.epoch).is_none_or(Placement::is_revoked);
                require!(
                    slot.frozen && is_stopped,
                    "epoch {} is not stopped and frozen",
                    last.epoch
                );
            }
            // A new revision may change what follows a failure that has been dealt with already.
            let grants =
                slot.placements.iter().filter(|it| !it.revision.standby && it.orders.serial == 0);
            for (grant, failure) in grants.filter_map(|it| Some((it, it.failure()?))) {
                self.acts_as_written(world, grant, failure)?;
            }
        }
        let undoing =
            || state.errands.iter().filter(|it| it.purpose == Purpose::Hook(Hook::Unprovision));
        for errand in undoing().filter(|it| before.errands.get(it.node, it.epoch).is_none()) {
            let id = errand.revision.workload;
            let mut homes = state.instances.of(id).filter_map(|(_, slot)| slot.last_start);
            let is_lowest = homes.find(|&node| is_live(state, node)) == Some(errand.node);
            require!(
                !is_lowest || undoing().filter(|it| it.revision.workload == id).count() == 1,
                "the lowest slot of {} unprovisions before the others have",
                errand.revision.spec.name
            );
        }
        Ok(())
    }
}

impl Hooks {
    fn acts_as_written(&self, world: &World, grant: &Placement, failure: &Failure) -> Judgement {
        let (written, name) = (world.written(&grant.revision.spec), &grant.revision.spec.name);
        let resource = failure.resource.as_ref().and_then(|id| written.resources.get(id));
        let Some(resource) = resource.filter(|_| failure.stage == FailedAt::Running) else {
            return Ok(());
        };
        let action = match written.table.monitor_action {
            _ if resource.monitored == Some(false) => {
                return expect(name, failure, &[MonitorAction::None]);
            }
            Some(action) => action,
            None if written.spec.orchestrate == Orchestrate::Ha => MonitorAction::Switch,
            None => MonitorAction::None,
        };
        require!(
            !written.table.pre_monitor_action || self.forewarned.contains(&grant.epoch),
            "{name} has failed, and its `pre_monitor_action` has not run"
        );
        let fallback = written.table.fallback.unwrap_or(MonitorAction::None);
        match action {
            MonitorAction::Reboot | MonitorAction::Crash => {
                expect(name, failure, &[action, fallback, MonitorAction::None])
            }
            _ => expect(name, failure, &[action]),
        }
    }
}

fn expect(name: &Name, failure: &Failure, actions: &[MonitorAction]) -> Judgement {
    require!(
        actions.contains(&failure.action),
        "the failure of {name} leads to {}",
        failure.action
    );
    Ok(())
}
