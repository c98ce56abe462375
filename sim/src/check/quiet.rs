//! Faults that are too short to end a lease disturb nothing.

use berth_core::model::Length;

use super::require;
use crate::rule::Judgement;
use crate::trace::{Happening, Phase, TraceRecord};
use crate::world::{Checker, World};

pub(super) struct Quiet;

impl Checker for Quiet {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let disturbs = match (&record.what, record.node) {
            (Happening::LeaseLapsed(_), Some(machine)) => !is_deserted(world, machine),
            (
                Happening::TreeGone(..) | Happening::LeaseLapsed(_) | Happening::LeaseExpired(_),
                _,
            ) => true,
            _ => false,
        };
        require!(
            !(disturbs && world.scenario.quiet && world.phase < Phase::Deleting),
            "on {}, {}",
            record.node.map_or("a node", |machine| world.machines[machine].name.as_str()),
            record.what
        );
        Ok(())
    }
}

/// A lone node may be down for any time, and a keeper with nothing to keep does not wait for it.
fn is_deserted(world: &World, machine: usize) -> bool {
    let machine = &world.machines[machine];
    let lease = world.member(machine).and_then(|member| member.lease);
    machine.node.is_none()
        && machine.trees.is_empty()
        && lease.is_some_and(|lease| lease.length == Length::Unbounded)
}
