//! What may run where, and when: the rules behind "never two copies".

use std::collections::BTreeMap;

use berth_core::monitor::{Epoch, Phase};
use berth_core::name::FullName;
use berth_core::state::State;

use super::{Checker, Verdict, require};
use crate::trace::{self, Happening, Record, TreeLabel};
use crate::world::World;

pub(super) struct OneCopy;

/// Stricter than [`OneCopy`]: it fails even when no successor happens to start in time.
pub(super) struct Grants;

/// Stricter again: it fails even when the node runs nothing.
pub(super) struct Leases;

#[derive(Default)]
pub(super) struct Epochs {
    started: BTreeMap<Epoch, (usize, TreeLabel)>,
    newest_of_slot: BTreeMap<(FullName, u32), TreeLabel>,
    newest_committed: Epoch,
}

pub(super) struct Quiet;

impl Checker for OneCopy {
    fn happened(&mut self, world: &World, record: &Record) -> Verdict {
        let Happening::TreeStarted(new) = &record.what else {
            return Ok(());
        };
        let copies = world.trees().map(|(machine, tree)| (machine, &tree.label));
        let copies: Vec<_> = copies
            .filter(|(_, tree)| (&tree.workload, tree.slot) == (&new.workload, new.slot))
            .collect();
        let place = |(machine, tree): &(usize, &TreeLabel)| {
            format!("{tree} on {}", world.machines[*machine].name)
        };
        require!(
            copies.len() == 1 || copies.iter().all(|(_, tree)| !tree.fenced),
            "these run at once: {}",
            copies.iter().map(place).collect::<Vec<_>>().join(", ")
        );
        Ok(())
    }
}

impl Checker for Grants {
    fn happened(&mut self, world: &World, record: &Record) -> Verdict {
        match record.what {
            Happening::TreeStarted(_) => self.committed(world, &world.committed),
            _ => Ok(()),
        }
    }

    fn committed(&mut self, world: &World, _: &State) -> Verdict {
        for (machine, tree) in world.trees() {
            let (machine, label) = (&world.machines[machine], &tree.label);
            let mut slots = world.committed.instances_of(tree.revision.workload);
            let slot = slots.find(|(key, _)| key.slot == label.slot);
            let granted =
                slot.into_iter().flat_map(|(_, slot)| &slot.placements).any(|placement| {
                    (placement.epoch, Some(placement.node)) == (label.epoch, machine.id)
                        && !matches!(placement.phase, Phase::Reserved { .. })
                });
            require!(granted, "{label} runs on {} without a grant", machine.name);
        }
        Ok(())
    }
}

impl Checker for Leases {
    fn happened(&mut self, world: &World, record: &Record) -> Verdict {
        match record.what {
            Happening::LeaseHeld(_) => self.committed(world, &world.committed),
            _ => Ok(()),
        }
    }

    fn committed(&mut self, world: &World, _: &State) -> Verdict {
        for machine in &world.machines {
            let held = machine.keeper.as_ref().and_then(|keeper| keeper.lease);
            let now = machine.clock.read(world.now);
            let Some(held) = held.filter(|held| held.deadline.is_none_or(|at| now < at)) else {
                continue;
            };
            let lease = machine.id.and_then(|id| world.committed.member(id)?.lease);
            require!(
                lease.is_some_and(|lease| lease.id == held.id && lease.expired_at.is_none()),
                "the keeper of {} holds lease {}, which the cluster has ended",
                machine.name,
                held.id
            );
        }
        Ok(())
    }
}

impl Checker for Epochs {
    fn happened(&mut self, _: &World, record: &Record) -> Verdict {
        let (Happening::TreeStarted(tree), Some(machine)) = (&record.what, record.node) else {
            return Ok(());
        };
        let first = self.started.entry(tree.epoch).or_insert_with(|| (machine, tree.clone()));
        require!(*first == (machine, tree.clone()), "{tree} reuses the epoch of {}", first.1);
        let slot = (tree.workload.clone(), tree.slot);
        let newest = self.newest_of_slot.entry(slot).or_insert_with(|| tree.clone());
        if newest.epoch <= tree.epoch {
            *newest = tree.clone();
        } else {
            // Copies that are not fenced overlap, so the older may restart beside the newer.
            require!(!newest.fenced && !tree.fenced, "{tree} starts after {newest}");
        }
        Ok(())
    }

    fn committed(&mut self, world: &World, before: &State) -> Verdict {
        let floor = self.newest_committed;
        for (key, instance) in world.committed.instances() {
            let old = before.instance(key).map_or(&[][..], |old| &old.placements);
            for epoch in instance.placements.iter().map(|placement| placement.epoch) {
                let known = old.iter().any(|placement| placement.epoch == epoch);
                require!(known || epoch > floor, "epoch {epoch} is given out after {floor}");
                self.newest_committed = self.newest_committed.max(epoch);
            }
        }
        Ok(())
    }
}

impl Checker for Quiet {
    fn happened(&mut self, world: &World, record: &Record) -> Verdict {
        let disturbs = matches!(
            record.what,
            Happening::TreeGone(..) | Happening::LeaseLapsed(_) | Happening::LeaseExpired(_)
        );
        require!(
            !(disturbs && world.scenario.quiet && world.phase < trace::Phase::Deleting),
            "on {}, {}",
            record.node.map_or("a node", |machine| world.machines[machine].name.as_str()),
            record.what
        );
        Ok(())
    }
}
