//! Faults that are too short to end a lease disturb nothing.

use super::{Checker, Verdict, require};
use crate::trace::{Happening, Phase, Record};
use crate::world::World;

pub(super) struct Quiet;

impl Checker for Quiet {
    fn happened(&mut self, world: &World, record: &Record) -> Verdict {
        let disturbs = matches!(
            record.what,
            Happening::TreeGone(..) | Happening::LeaseLapsed(_) | Happening::LeaseExpired(_)
        );
        require!(
            !(disturbs && world.scenario.quiet && world.phase < Phase::Deleting),
            "on {}, {}",
            record.node.map_or("a node", |machine| world.machines[machine].name.as_str()),
            record.what
        );
        Ok(())
    }
}
