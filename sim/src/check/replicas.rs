//! Replication: servers agree, and what they apply is safe on disk.

use std::collections::BTreeMap;

use berth_core::model::Version;
use berth_core::rules::snapshot;
use berth_core::state::State;

use super::require;
use crate::rule::Judgement;
use crate::world::{Checker, World, voters};

/// The first server to reach each index, and its digest there.
#[derive(Default)]
pub(super) struct Agreement(BTreeMap<Version, (usize, u64)>);

pub(super) struct Durability;

impl Checker for Agreement {
    fn applied(&mut self, world: &World, server: usize, state: &State) -> Judgement {
        let digest = snapshot::digest(state);
        let &mut (first, expected) = self.0.entry(state.version()).or_insert((server, digest));
        require!(
            digest == expected,
            "at index {}, the state of {} is not what {} had",
            state.version(),
            world.machines[server].name,
            world.machines[first].name
        );
        Ok(())
    }
}

impl Checker for Durability {
    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let index = world.committed.version().0;
        let copies = world.machines.iter().map(|machine| machine.disk.durable_index());
        let copies =
            copies.chain(world.wiped_indexes.iter().copied()).filter(|&last| last >= index).count();
        // The leader may have counted one voter fewer, if it had yet to apply the last promotion.
        let needed = voters(before).len().min(voters(&world.committed).len()).div_ceil(2);
        require!(copies >= needed, "entry {index} is applied, and is on only {copies} disks");
        Ok(())
    }
}
