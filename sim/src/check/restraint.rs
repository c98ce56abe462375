//! What is frozen or stopped starts only when somebody asks. The checker goes by what clients asked
//! for and were told.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::model::{Epoch, FullName, Name, OrchestrationId, WorkloadId};
use berth_core::rules::orchestration::Intent;
use berth_core::rules::routing::RoutingChange;
use berth_core::state::{
    Ending, Instance, Outcome, Placement, ResourceState, State, Verdict, Workload,
};
use berth_core::wire::{Change, Reply};

use super::{placement_of, require, stays_ready};
use crate::rule::Judgement;
use crate::scenario::Command;
use crate::trace::{self, Happening, TraceRecord, TreeLabel};
use crate::world::{Checker, Client, World, new_endings};

#[derive(Default)]
pub(super) struct Restraint {
    /// The grants that have been up while frozen, with the serial of their orders then.
    up_and_frozen: BTreeMap<Epoch, u32>,
    /// The machines and workloads where only the standby's end can undo a promotion, because the
    /// resource has no `demote` or that has failed. An entry stays until the standby is next ready.
    undemoted: BTreeSet<(usize, FullName)>,
    /// The resources of frozen grants whose start has been judged, and of which the cluster has heard
    /// no more.
    begun: BTreeSet<(Epoch, Name)>,
    /// The resources that have gone down with their keeper since their last start. Their node knows
    /// only what the cluster has heard, so it starts again those that had just begun.
    felled: BTreeSet<(Epoch, Name)>,
    /// The orchestrations that have succeeded, each with the last epoch before it.
    succeeded: BTreeMap<OrchestrationId, (FullName, Epoch)>,
    /// For each workload that has slept, the slots that have been up since.
    woken: BTreeMap<WorkloadId, BTreeSet<u32>>,
    /// The placements that wake a slot. A freeze does not hold those off.
    wakings: BTreeSet<Epoch>,
}

/// Whether the change could be a call to start an instance of the workload.
pub(super) fn may_start(change: &Change, workload: &FullName) -> bool {
    match change {
        Change::Apply(group) | Change::ApplyOrQueue(group) | Change::Create(group) => {
            group.names().any(|name| name == *workload)
        }
        Change::Orchestrate(_, Intent::Start { recursive: true }) => true,
        Change::Orchestrate(name, intent) => {
            use Intent::{Clear, ForceStart, Restart, Start, Unfreeze};
            name == workload
                && matches!(
                    intent,
                    Start { .. } | ForceStart | Restart { .. } | Unfreeze { .. } | Clear
                )
        }
        Change::Switch(switch) => switch.workload == *workload,
        Change::Giveback(name) | Change::Scale(name, _) | Change::Rollback(name, _) => {
            name == workload
        }
        Change::PromoteReservation(_) | Change::Drain(_) => true,
        Change::Routing(RoutingChange::ReleaseHostname(..) | RoutingChange::ReleaseIpLease(..)) => {
            true
        }
        _ => false,
    }
}

/// Whether the placement is a successor, and the workload has gone back to the copy that it was to replace.
fn is_backed_out(workload: &Workload, slot: &Instance, placement: &Placement) -> bool {
    let is_kept = |it: &Placement| it.is_granted() && *it.template() == workload.spec().template;
    slot.placements.iter().any(|it| it.epoch < placement.epoch && is_kept(it))
}

impl Checker for Restraint {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        self.note_promotions(world, record);
        use trace::Ending::{ByNextKeeper, PowerCut, WithKeeper};
        if let Happening::TreeGone(tree, PowerCut | WithKeeper | ByNextKeeper) = &record.what {
            self.felled.extend(tree.resource.clone().map(|id| (tree.epoch, id)));
        }
        let (Happening::TreeStarted(label) | Happening::TreeStopping(label), Some(machine)) =
            (&record.what, record.node)
        else {
            return Ok(());
        };
        if label.command.is_some() || world.machines[machine].is_shutting_down() {
            return Ok(());
        }
        let starts = matches!(record.what, Happening::TreeStarted(_));
        let placement = placement_of(world, label.epoch).filter(|one| starts || one.is_granted());
        let serial = placement.map(|placement| placement.orders.serial);
        let mut trees = world.machines[machine].trees.iter();
        // Some resources are exempt: an optional one may be on its first start, and one that stays
        // promoted must die.
        let tree = trees.find(|tree| tree.label == *label);
        let resource = tree.and_then(|tree| tree.resource());
        let promoted = tree.is_some_and(|tree| tree.promoted);
        let is_demoted =
            label.slot.is_none() && self.undemoted.contains(&(machine, label.workload.clone()));
        let key = label.resource.clone().map(|id| (label.epoch, id)).filter(|_| starts);
        let is_begun_again =
            key.is_some_and(|it| self.felled.remove(&it) && self.begun.contains(&it));
        let exempt =
            promoted || resource.is_some_and(|one| one.optional) || is_demoted || is_begun_again;
        require!(
            exempt || serial.is_none() || self.up_and_frozen.get(&label.epoch) != serial.as_ref(),
            "{}, though it is frozen",
            record.what
        );
        world
            .clients
            .iter()
            .filter(|_| starts)
            .try_for_each(|client| self.obeys(world, client, machine, label))
    }

    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let state = &world.committed;
        for Ending { workload, orchestration, verdict, .. } in new_endings(before, state) {
            if *verdict == Verdict::Succeeded {
                self.succeeded.insert(orchestration.id, (workload.clone(), orchestration.after));
            }
        }
        self.note_wakings(before, state);
        for (key, instance) in state.instances.iter() {
            let workload = state.workloads.get(key.workload).ok_or("a slot has no workload")?;
            let stopped = workload.life.stopped;
            let was = before.workloads.get(key.workload).and_then(|old| old.life.stopped);
            for placement in &instance.placements {
                let known =
                    before.instances.get(key).and_then(|old| old.placement(placement.epoch));
                require!(
                    known.is_some()
                        || placement.revision.standby
                        || stopped.is_none()
                        || stopped != was,
                    "{} is stopped, and is placed under epoch {}",
                    workload.spec().name,
                    placement.epoch
                );
                let node_frozen =
                    state.members.get(placement.node).is_some_and(|member| member.frozen);
                let frozen = workload.monitor.frozen || instance.frozen || node_frozen;
                let is_surplus = workload.is_active()
                    && !placement.revision.standby
                    && !workload.calls_for(key.slot);
                let is_stopped = placement.is_revoked()
                    && known.is_some_and(|it| {
                        it.is_granted() && it.orders.frozen && it.found.is_none()
                    })
                    && stays_ready(world, before, placement.node)
                    && !is_backed_out(workload, instance, placement);
                require!(
                    !(frozen && is_surplus && is_stopped),
                    "{} is frozen, and its slot {} is stopped for a change of replicas",
                    workload.spec().name,
                    key.slot
                );
                if frozen {
                    self.note_starts(placement);
                }
                if frozen && placement.is_up() && placement.has_obeyed() {
                    self.up_and_frozen.insert(placement.epoch, placement.orders.serial);
                }
            }
        }
        Ok(())
    }
}

impl Restraint {
    fn note_starts(&mut self, grant: &Placement) {
        let conditions = grant.condition().into_iter().flat_map(|it| &it.resources);
        for (resource, condition) in grant.template().resources.iter().zip(conditions) {
            let key = (grant.epoch, resource.id.clone());
            match condition.state {
                ResourceState::Starting => _ = self.begun.insert(key),
                ResourceState::Down => {}
                _ => _ = self.begun.remove(&key),
            }
        }
    }

    fn note_wakings(&mut self, before: &State, state: &State) {
        let sleepers = before.workloads.iter().filter(|it| it.is_asleep());
        self.woken.extend(sleepers.map(|it| (it.id, BTreeSet::new())));
        for (&workload, woken) in &mut self.woken {
            for (key, instance) in state.instances.of(workload) {
                let old = before.instances.get(key);
                for placement in instance.placements.iter().filter(|it| !it.is_revoked()) {
                    if !woken.contains(&key.slot)
                        && old.and_then(|it| it.placement(placement.epoch)).is_none()
                    {
                        self.wakings.insert(placement.epoch);
                    }
                    if self.wakings.contains(&placement.epoch) && placement.is_up() {
                        woken.insert(key.slot);
                    }
                }
            }
        }
    }

    fn note_promotions(&mut self, world: &World, record: &TraceRecord) {
        let (Some(tree), Some(machine)) = (record.what.tree(), record.node) else { return };
        let here = || (machine, tree.workload.clone());
        let lacks_demote = || {
            let written =
                placement_of(world, tree.epoch).map(|it| world.written(&it.revision.spec));
            let resource = written.and_then(|it| it.resources.get(tree.resource.as_ref()?));
            resource.is_some_and(|one| !one.hooks.contains(&Command::Demote))
        };
        match (&record.what, tree.command) {
            (_, Some(Command::Promote)) => lacks_demote() && self.undemoted.insert(here()),
            (Happening::TreeGone(_, trace::Ending::Succeeded), _) => false,
            // It was about to be promoted, and its keeper could not know that it had not been.
            (Happening::TreeGone(_, trace::Ending::Killed | trace::Ending::Lapsed), None)
                if tree.slot.is_none() =>
            {
                let has_lapsed =
                    world.machines[machine].keeper.as_ref().is_some_and(|it| it.lease.is_none());
                has_lapsed && lacks_demote() && self.undemoted.insert(here())
            }
            (Happening::TreeRefused(_) | Happening::TreeGone(..), Some(Command::Demote)) => {
                self.undemoted.insert(here())
            }
            (Happening::TreeReady(_), None) if tree.slot.is_none() => {
                self.undemoted.remove(&here())
            }
            _ => false,
        };
    }

    /// If this client's stop or freeze has succeeded and still stands, the tree must not be starting.
    fn obeys(
        &self,
        world: &World,
        client: &Client,
        machine: usize,
        label: &TreeLabel,
    ) -> Judgement {
        let Some((intent, after)) = self.success(client, &label.workload) else {
            return Ok(());
        };
        let is_stop = match intent {
            Intent::Stop { .. } if label.slot.is_some() => true,
            Intent::Freeze { slot } if slot.is_none() || slot == label.slot => false,
            _ => return Ok(()),
        };
        let deletes = world.scenario.workloads.values().any(|table| table.deleted_on_expiry);
        let lifts = |other: &Client| {
            let is_later = other.answer.as_ref().is_none_or(|&(at, _)| at >= client.called);
            match other.change() {
                // A queued group and a drain take effect at some later time, so even an earlier one
                // counts.
                Some(change @ Change::ApplyOrQueue(_)) if !is_stop => {
                    may_start(change, &label.workload)
                }
                Some(Change::Drain(_)) => !is_stop,
                _ if !is_later => false,
                Some(Change::Delete(name) | Change::Orchestrate(name, Intent::Purge)) => {
                    *name == label.workload
                }
                Some(
                    change @ Change::Orchestrate(_, Intent::Start { .. } | Intent::ForceStart),
                ) => may_start(change, &label.workload),
                Some(change) => (!is_stop || deletes) && may_start(change, &label.workload),
                None => false,
            }
        };
        // A stop does not wait for a lost node, which restarts in place until it hears.
        let is_unheard =
            world.machines[machine].keeper.as_ref().is_none_or(|it| it.lease.is_none());
        let wakes = self.wakings.contains(&label.epoch);
        let is_new = if is_stop { !is_unheard } else { label.epoch > after && !wakes };
        require!(
            !is_new || world.clients.iter().any(lifts),
            "{label} starts after `{}`",
            client.text
        );
        Ok(())
    }

    fn success(&self, client: &Client, workload: &FullName) -> Option<(Intent, Epoch)> {
        let (Some(Change::Orchestrate(_, intent)), Some((_, Reply::Changed { result, .. }))) =
            (client.change(), &client.answer)
        else {
            return None;
        };
        let Ok(Outcome::Orchestrating(ids)) = result else {
            return None;
        };
        let mut all = ids.iter().filter_map(|id| self.succeeded.get(id));
        all.find(|(name, _)| name == workload).map(|&(_, after)| (*intent, after))
    }
}
