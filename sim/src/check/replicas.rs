//! Replication: servers agree, and what they apply is safe on disk.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::Effect;
use berth_core::model::{LogEvent, Version};
use berth_core::rules::snapshot;
use berth_core::state::State;
use berth_core::testing::{Digests, is_garbled};
use berth_core::wire::{MessageKind, Reply};

use super::require;
use crate::rule::Judgement;
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, World, voters};

/// How many of the newest states are kept whole, to say how another differs from them.
const KEPT_STATES: usize = 64;

/// The states that have the world's own garbling are compared with each other.
#[derive(Default)]
pub(super) struct Agreement {
    /// The first server to reach each index, and its digest there.
    firsts: BTreeMap<(Version, bool), (usize, u64)>,
    states: BTreeMap<(Version, bool), State>,
    digests: Digests,
}

#[derive(Default)]
pub(super) struct Quarantine {
    /// The servers that have told their operator that their state differs.
    told: BTreeSet<usize>,
    /// The servers that have ever had the garbled state.
    garbled: BTreeSet<usize>,
}

pub(super) struct Durability;

impl Checker for Agreement {
    fn applied(&mut self, world: &World, server: usize, state: &State) -> Judgement {
        let digest = self.digests.of(state);
        let key = (state.version(), world.garbled && is_garbled(state));
        let &mut (first, expected) = self.firsts.entry(key).or_insert_with(|| {
            self.states.insert(key, state.clone());
            (server, digest)
        });
        require!(
            digest == expected,
            "at index {}, the state of {} is not what {} had{}",
            state.version(),
            world.machines[server].name,
            world.machines[first].name,
            (self.states.get(&key).and_then(|theirs| snapshot::difference(state, theirs)))
                .map_or(String::new(), contrast)
        );
        if self.states.len() > KEPT_STATES {
            self.states.pop_first();
        }
        Ok(())
    }
}

/// The start of our record, and both records around the first place where they differ.
fn contrast([ours, theirs]: [String; 2]) -> String {
    const CONTEXT: usize = 60;
    let same = ours.chars().zip(theirs.chars()).take_while(|(a, b)| a == b).count();
    let part = |text: &str, from| String::from_iter(text.chars().skip(from).take(2 * CONTEXT));
    let around = |text| part(text, same.saturating_sub(CONTEXT));
    format!(": `{}` has `{}` in place of `{}`", part(&ours, 0), around(&ours), around(&theirs))
}

impl Checker for Quarantine {
    fn happened(&mut self, _: &World, record: &TraceRecord) -> Judgement {
        if let (Happening::NodeStopped, Some(machine)) = (&record.what, record.node) {
            self.told.remove(&machine);
        }
        Ok(())
    }

    fn effected(&mut self, world: &World, machine: usize, effect: &Effect) -> Judgement {
        let name = &world.machines[machine].name;
        let state = world.machines[machine].node.as_ref().and_then(|node| node.state());
        if world.garbled && state.is_some_and(is_garbled) {
            self.garbled.insert(machine);
        }
        let serves = match effect {
            Effect::Event(
                event @ (LogEvent::StateDisputed { .. } | LogEvent::StateOutvoted { .. }),
            ) => {
                require!(world.garbled, "no state was garbled, and {name} says that {event}");
                // A garbled state can be the majority's only if a snapshot has spread it, if
                // voters are leaving, or if it is that of the only voter left.
                let wronged = matches!(event, LogEvent::StateOutvoted { .. })
                    && !self.garbled.contains(&machine)
                    && self.garbled.len() == 1
                    && world.departures == 0
                    && voters(&world.committed).len() > 1;
                require!(!wronged, "the state of {name} is sound, and it says that {event}");
                self.told.insert(machine);
                false
            }
            Effect::Event(LogEvent::StateTrusted) => {
                self.told.remove(&machine);
                false
            }
            Effect::Reply(_, reply) => !matches!(reply, Reply::Unavailable { .. }),
            Effect::Send { message, .. } => message.kind() == MessageKind::Assignments,
            _ => false,
        };
        require!(
            !(serves && self.told.contains(&machine)),
            "{name} serves from a state that differs"
        );
        Ok(())
    }
}

/// Every server that runs has the garbled record, or none has.
pub(super) fn states_agree(world: &World) -> Judgement {
    let states = world.machines.iter().filter_map(|machine| machine.node.as_ref()?.state());
    let kinds = BTreeSet::from_iter(states.map(is_garbled));
    require!(kinds.len() <= 1, "a server's state still differs from the others'");
    Ok(())
}

impl Checker for Durability {
    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        if before.incarnation() != world.committed.incarnation() {
            return Ok(());
        }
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
