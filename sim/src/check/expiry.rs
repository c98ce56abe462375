//! Leases end on time, which bounds a failover. [`super::copies`] checks that none ends early.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::model::{LeaseId, Length};

use super::require;
use crate::rule::Judgement;
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, Machine, World};

/// The kill margin of the largest instance or of an address, and a commit.
const MARGIN: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub(super) struct Expiry {
    /// Since when each lease has been a dead node's, at one length and under one leader.
    silent: BTreeMap<(LeaseId, Duration), Duration>,
}

impl Checker for Expiry {
    fn happened(&mut self, _: &World, record: &TraceRecord) -> Judgement {
        if let Happening::Leads { .. } | Happening::NodeStarted = record.what {
            self.silent.clear();
        }
        Ok(())
    }

    fn looked(&mut self, world: &World) -> Judgement {
        let earlier = std::mem::take(&mut self.silent);
        if world.faults.servers_calm_since.is_none_or(|since| world.now < world.recovered_by(since))
        {
            return Ok(());
        }
        for (index, machine) in world.machines.iter().enumerate() {
            if machine.node.is_some() || world.has_renewal_on_the_way(index) {
                continue;
            }
            let Some(lease @ (id, length)) = live_lease(world, machine) else { continue };
            let since = earlier.get(&lease).copied().unwrap_or(world.now);
            self.silent.insert(lease, since);
            let silence = world.now - since;
            require!(
                silence <= length * 105 / 100 + MARGIN,
                "{} has been dead for {silence:?}, and its lease {id} of {length:?} has not expired",
                machine.name
            );
        }
        Ok(())
    }
}

/// The machine's live lease and its length. `None` if that has no end, or if `trust_lease` may make
/// the leader wait for a script to stop as well.
fn live_lease(world: &World, machine: &Machine) -> Option<(LeaseId, Duration)> {
    let (state, node) = (&world.committed, machine.id?);
    let lease = state.members.get(node)?.lease.filter(|lease| lease.expired_at.is_none())?;
    let waits = state.instances.placements_on(node).any(|(_, one)| one.template().trust_lease);
    match lease.longest {
        Length::Bounded(length) if !waits => Some((lease.id, length)),
        _ => None,
    }
}
