//! What may run where, and when: the rules behind "never two copies".

use std::collections::BTreeMap;

use crate::excuse::Excuse;
use berth_core::model::{Epoch, FullName, NodeId, Part};
use berth_core::state::{Placement, State};

use super::{is_live, placement_of, require};
use crate::rule::Judgement;
use crate::scenario::Command;
use crate::trace::{Happening, TraceRecord, TreeLabel};
use crate::world::{Checker, Machine, SimulatedTree, World};

pub(super) struct OneCopy;

/// A process runs only under a grant. This is stricter than [`OneCopy`]: it fails even when no
/// successor happens to start in time.
pub(super) struct Grants;

/// The cluster ends no lease that a keeper still goes by. This is stricter again: it fails even
/// when the node runs nothing.
pub(super) struct Leases;

#[derive(Default)]
pub(super) struct Epochs {
    started: BTreeMap<Epoch, (usize, TreeLabel)>,
    newest_of_slot: BTreeMap<(FullName, u32), TreeLabel>,
    newest_committed: Epoch,
}

impl SimulatedTree {
    /// The slot whose one copy this tree is part of, if any.
    fn slot(&self) -> Option<u32> {
        let own =
            self.label.slot.filter(|_| self.label.command.is_none_or(|c| c.needs_its_instance()));
        own.or(self.promoted.then_some(0))
    }

    fn works_on_shared(&self) -> bool {
        let hook = matches!(
            self.label.command,
            Some(Command::Provision | Command::Unprovision | Command::Resize)
        );
        hook && self.resource().is_some_and(|resource| resource.shared)
    }
}

impl Checker for OneCopy {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let (Happening::TreeStarted(label) | Happening::Promoted(label), Some(machine)) =
            (&record.what, record.node)
        else {
            return Ok(());
        };
        let mut trees = world.machines[machine].trees.iter();
        let new = trees.rfind(|tree| tree.label == *label).expect("it has just been recorded");
        if new.works_on_shared() {
            let mut others =
                world.trees().filter(|(_, old)| old.works_on_shared() && old.label != *label);
            if let Some((_, old)) = others.find(|(_, old)| old.label.workload == label.workload) {
                return Err(format!("{label} and {} work on what is shared at once", old.label));
            }
        }
        let copies = world.trees().filter(|(_, old)| {
            new.slot().is_some()
                && (&old.label.workload, old.slot()) == (&label.workload, new.slot())
                && !std::ptr::eq(*old, new)
                && !world.is_handed_back(&old.label)
                && !world.is_handed_back(label)
        });
        for (host, old) in copies {
            // A standby has an epoch of its own, and belongs to whichever instance is on its node.
            let promoted = old.promoted || new.promoted;
            let together = host == machine && (promoted || old.instance == new.instance);
            let twins = old.label == *label && label.command.is_none();
            require!(
                (together && !twins)
                    || !(promoted || old.label.fenced || label.fenced)
                    || world
                        .excuses
                        .grant(Excuse::UnfencedOfEarlierIncarnation, is_bygone(world, host, old)),
                "these run at once: {} on {}, {label} on {}",
                old.label,
                world.machines[host].name,
                world.machines[machine].name
            );
        }
        Ok(())
    }
}

/// Whether the tree is not fenced, and only the lost part of a revived cluster's log had it. Its node
/// must stop it before it gets a lease.
fn is_bygone(world: &World, machine: usize, tree: &SimulatedTree) -> bool {
    let (state, TreeLabel { epoch, fenced, .. }) = (&world.committed, &tree.label);
    !(*fenced || tree.promoted)
        && epoch.0 < state.incarnation().0
        && placement_of(world, *epoch).is_none()
        && world.machines[machine].id.is_some_and(|node| !is_live(state, node))
}

impl Checker for Grants {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        match record.what {
            Happening::TreeStarted(_) | Happening::Promoted(_) => {
                self.committed(world, &world.committed)
            }
            _ => Ok(()),
        }
    }

    fn committed(&mut self, world: &World, _: &State) -> Judgement {
        for (machine, tree) in world.trees() {
            let (machine, label) = (&world.machines[machine], &tree.label);
            let granted = machine.id.is_some_and(|node| is_covered(&world.committed, node, tree));
            require!(
                granted
                    || world.is_handed_back(label)
                    || world
                        .excuses
                        .grant(Excuse::WeaklyFencedErrand, is_stray_errand(world, machine, tree)),
                "{label} runs on {} without a grant",
                machine.name
            );
        }
        Ok(())
    }
}

/// A deleted workload waits for no lost node.
fn is_stray_errand(world: &World, machine: &Machine, tree: &SimulatedTree) -> bool {
    let is_deleted =
        world.committed.workloads.get(tree.revision.workload).is_none_or(|it| it.deleted);
    tree.launch.tree.part == Part::Errand
        && machine.profile.weakly_fenced
        && !tree.is_kept_on(machine)
        && is_deleted
}

fn is_covered(state: &State, node: NodeId, tree: &SimulatedTree) -> bool {
    let slots = state.instances.of(tree.revision.workload).flat_map(|(_, slot)| &slot.placements);
    let grants: Vec<_> = slots.filter(|one| one.node == node && !one.is_reserved()).collect();
    let mut grants = grants.into_iter();
    let own = |grant: &Placement| {
        grant.epoch == tree.instance && tree.label.slot.is_none_or(|slot| slot == grant.slot)
    };
    match (tree.launch.tree.part, tree.label.command) {
        // An `eligible` hook runs ahead of the grant, and changes nothing.
        (_, Some(Command::Eligible)) => true,
        (Part::Errand, command) => {
            let needs_one = command.is_some_and(Command::needs_its_instance);
            state.errands.get(node, tree.label.epoch).is_some() && (!needs_one || grants.any(own))
        }
        _ => grants.clone().any(own) && (!tree.promoted || grants.any(|grant| grant.slot == 0)),
    }
}

impl Checker for Leases {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        match record.what {
            Happening::LeaseKept(_) => self.committed(world, &world.committed),
            _ => Ok(()),
        }
    }

    fn committed(&mut self, world: &World, _: &State) -> Judgement {
        for machine in &world.machines {
            let kept = machine.keeper.as_ref().and_then(|keeper| keeper.lease);
            let now = machine.clock.read(world.now);
            let Some(kept) = kept.filter(|kept| kept.deadline.is_none_or(|at| now < at)) else {
                continue;
            };
            let lease = world.member(machine).and_then(|member| member.lease);
            require!(
                lease.is_some_and(|lease| lease.id == kept.id && lease.expired_at.is_none()),
                "the keeper of {} holds lease {}, which the cluster has ended",
                machine.name,
                kept.id
            );
        }
        Ok(())
    }
}

impl Checker for Epochs {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let (Happening::TreeStarted(tree), Some(machine)) = (&record.what, record.node) else {
            return Ok(());
        };
        let first = self.started.entry(tree.epoch).or_insert_with(|| (machine, tree.clone()));
        let same =
            (first.0, &first.1.workload, first.1.slot) == (machine, &tree.workload, tree.slot);
        require!(same, "{tree} reuses the epoch of {}", first.1);
        let Some(slot) =
            tree.slot.filter(|_| tree.command.is_none() && !world.is_handed_back(tree))
        else {
            return Ok(());
        };
        let slot = (tree.workload.clone(), slot);
        let newest = self.newest_of_slot.entry(slot).or_insert_with(|| tree.clone());
        if newest.epoch <= tree.epoch {
            *newest = tree.clone();
        } else {
            // Copies that are not fenced overlap, so the older may restart beside the newer.
            require!(!newest.fenced && !tree.fenced, "{tree} starts after {newest}");
        }
        Ok(())
    }

    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let newest = self.newest_committed;
        for (key, instance) in world.committed.instances.iter() {
            let old = before.instances.get(key).map_or(&[][..], |old| &old.placements);
            for epoch in instance.placements.iter().map(|placement| placement.epoch) {
                let known = old.iter().any(|placement| placement.epoch == epoch);
                let restored = before.incarnation() != world.committed.incarnation();
                require!(
                    known || restored || epoch > newest,
                    "epoch {epoch} is given out after {newest}"
                );
                self.newest_committed = self.newest_committed.max(epoch);
            }
        }
        Ok(())
    }
}
