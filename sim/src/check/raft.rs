//! Raft's own invariants, judged from the servers' disks: a term has one leader, a vote stands, logs have no gaps, those that share an
//! entry agree up to it, and a new leader has all that has committed. A server that has lost its
//! store gets one back only when nothing that it has forgotten can count any more.

use std::collections::BTreeMap;

use berth_core::consensus::{LogEntry, Machine as _};
use berth_core::model::{NodeId, Version};

use super::require;
use crate::rule::Judgement;
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, Sighting, World, voters};

#[derive(Default)]
pub(super) struct Raft {
    /// The leader of each incarnation and term.
    leaders: BTreeMap<(Version, u64), usize>,
    /// Each entry that a disk has had, by its index and term.
    entries: BTreeMap<(u64, u64), FirstCopy>,
}

struct FirstCopy {
    machine: usize,
    entry: LogEntry,
    /// The term of the entry before, unless that was in a snapshot.
    follows: Option<u64>,
}

/// What each server that is without a store has forgotten.
#[derive(Default)]
pub(super) struct Mending(BTreeMap<usize, Forgotten>);

struct Forgotten {
    /// The term and index of its last entry.
    last: Option<(u64, u64)>,
    /// The other voters at the loss, any of which may have had its vote.
    voters: BTreeMap<NodeId, Witness>,
}

struct Witness {
    term: u64,
    has_run_since: bool,
}

impl Checker for Raft {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let (Happening::Leads { term }, Some(machine)) = (&record.what, record.node) else {
            return Ok(());
        };
        let (leader, committed) = (&world.machines[machine], &world.committed);
        let Some(own) = leader.node.as_ref().and_then(|node| node.state()) else { return Ok(()) };
        let (name, reign) = (&leader.name, (own.incarnation(), *term));
        let first = *self.leaders.entry(reign).or_insert(machine);
        require!(
            first == machine,
            "{name} leads in term {term}, as {} has",
            world.machines[first].name
        );
        // One whose votes were late may win after a later leader has committed more.
        let is_latest = self.leaders.keys().next_back() == Some(&reign)
            && own.incarnation() == committed.incarnation();
        require!(
            !is_latest || leader.disk.has(committed.index(), committed.term()),
            "{name} leads in term {term} without entry {}, which has committed",
            committed.index()
        );
        Ok(())
    }

    fn sighted(&mut self, world: &World, machine: usize, sighting: &Sighting) -> Judgement {
        let Sighting::Stored { from, before } = *sighting else { return Ok(()) };
        let (name, disk) = (&world.machines[machine].name, &world.machines[machine].disk);
        let (log, now) = (&disk.stored().entries, disk.stored().hard_state);
        require!(
            now.term > before.term
                || (now.term == before.term && [0, now.vote].contains(&before.vote)),
            "{name} has stored {now:?} over {before:?}"
        );
        let Some(from) = from else { return Ok(()) };
        require!(
            log.contains_key(&(from - 1)) || disk.has(from - 1, 0),
            "the log of {name} has a gap before entry {from}"
        );
        for (&index, entry) in log.range(from..) {
            let follows = log.get(&(index - 1)).map(|before| before.term);
            let new = || FirstCopy { machine, entry: entry.clone(), follows };
            let first = self.entries.entry((index, entry.term)).or_insert_with(new);
            require!(
                first.entry == *entry && first.follows.zip(follows).is_none_or(|(a, b)| a == b),
                "up to entry {index} of term {}, the log of {} is not what {} had",
                entry.term,
                world.machines[machine].name,
                world.machines[first.machine].name
            );
        }
        Ok(())
    }
}

impl Checker for Mending {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let Some(machine) = record.node else { return Ok(()) };
        let host = &world.machines[machine];
        match (&record.what, host.id) {
            (Happening::StoreDamaged, Some(own)) => {
                let last = host.disk.stored().entries.last_key_value();
                let others = voters(&world.committed).into_iter().filter(|&voter| voter != own);
                let voters = others.filter_map(|voter| {
                    let other = &world.machines[world.machine_of(voter)?];
                    let term = other.disk.stored().hard_state.term;
                    Some((voter, Witness { term, has_run_since: other.node.is_some() }))
                });
                let last = last.map(|(&index, entry)| (entry.term, index));
                self.0.insert(machine, Forgotten { last, voters: voters.collect() });
            }
            (Happening::NodeStarted, Some(id)) => {
                let witnesses = self.0.values_mut().filter_map(|it| it.voters.get_mut(&id));
                witnesses.for_each(|witness| witness.has_run_since = true);
            }
            _ => {}
        }
        Ok(())
    }

    fn sighted(&mut self, world: &World, machine: usize, sighting: &Sighting) -> Judgement {
        let (name, disk) = (&world.machines[machine].name, &world.machines[machine].disk);
        let is_mended = matches!(sighting, Sighting::Stored { .. }) && !disk.is_lost();
        let Some(forgotten) = is_mended.then(|| self.0.remove(&machine)).flatten() else {
            return Ok(());
        };
        let (term, index) = (disk.stored().hard_state.term, disk.durable_index());
        if let Some((last_term, last)) = forgotten.last {
            require!(
                (last_term, last) <= (term, index),
                "{name} is mended up to entry {index} in term {term}, and had entry {last} of term \
                 {last_term}"
            );
        }
        for voter in voters(&world.committed) {
            require!(
                forgotten.voters.get(&voter).is_none_or(|it| it.has_run_since && it.term <= term),
                "{name} is mended in term {term}, and {} has not followed that term since the loss",
                world.machine_of(voter).map_or("a voter", |it| world.machines[it].name.as_str())
            );
        }
        Ok(())
    }
}
