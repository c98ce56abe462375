//! What a server keeps on disk, and the queue of writes to it. One write is in flight at a time;
//! whatever comes meanwhile is merged into the next, and a failed one is tried again.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::StoreError;
use super::{Machine, Output};
use crate::format::{Format, Level};
use crate::model::{Instant, LogEvent, Mark};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HardState {
    pub term: u64,
    pub vote: u64,
    pub commit: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogEntry {
    pub term: u64,
    /// Raft allows only one uncommitted change of voters at a time, so it must be able to tell
    /// which entries are such changes.
    pub changes_voters: bool,
    /// The command is empty in a new leader's first entry.
    pub command: Bytes,
}

impl Format for HardState {
    const NAME: &'static str = "Raft state";
}

/// Entries with their indexes, as a store keeps them together.
#[derive(Default, Serialize, Deserialize)]
pub struct LogRun(pub Vec<(u64, LogEntry)>);

impl Format for LogRun {
    const NAME: &'static str = "run of stored log entries";
}

/// All that a server keeps durably. A server that has just joined starts from the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    pub hard_state: HardState,
    /// The encoded state that the entries follow. It starts with its own format version.
    pub snapshot: Option<Bytes>,
    pub entries: BTreeMap<u64, LogEntry>,
    /// The server had a store, which is damaged or gone. Its first write will have a snapshot from
    /// the leader.
    pub is_lost: bool,
}

/// One change to [`Stored`], which must be made whole or not at all. [`Stored::absorb`] defines
/// what it does. Making it twice is the same as making it once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Write {
    pub hard_state: HardState,
    /// Replaces the stored snapshot, and every entry up to this index.
    pub snapshot: Option<(u64, Bytes)>,
    /// Removes the entries from this index on, before `entries` are added.
    pub truncate_from: Option<u64>,
    pub entries: BTreeMap<u64, LogEntry>,
    /// The version floor. The store writes its own records at this level, or at a later one if it
    /// has already reached that.
    pub floor: Level,
}

impl Stored {
    /// Returns the state after every stored entry, committed or not.
    pub(crate) fn replay<M: Machine>(&self) -> Result<M, StoreError> {
        let mut state: M = self.first_state(Level::CURRENT)?;
        for (&index, entry) in &self.entries {
            if index != state.index() + 1 {
                return Err(StoreError::MissingEntry(state.index() + 1));
            }
            state.apply(entry.term, &entry.command, Level::CURRENT, &mut M::Changes::default())?;
        }
        Ok(state)
    }

    /// Returns the state that the entries follow, as a server of this level reads it.
    pub(super) fn first_state<M: Machine>(&self, level: Level) -> Result<M, StoreError> {
        let read = |bytes| M::from_snapshot(bytes, level);
        Ok(self.snapshot.as_deref().map(read).transpose()?.unwrap_or_default())
    }

    pub fn absorb(&mut self, mut write: Write) {
        self.hard_state = write.hard_state;
        if let Some((index, bytes)) = write.snapshot {
            (self.snapshot, self.is_lost) = (Some(bytes), false);
            self.entries = self.entries.split_off(&(index + 1));
        }
        if let Some(from) = write.truncate_from {
            self.entries.split_off(&from);
        }
        self.entries.extend(std::mem::take(&mut write.entries));
    }
}

impl Write {
    /// Returns the first write of a server that begins a cluster, or a new incarnation of one,
    /// alone.
    pub fn starting_from(state: &impl Machine) -> Self {
        let index = state.index();
        Self {
            hard_state: HardState { term: state.term(), vote: 0, commit: index },
            snapshot: Some((index, state.to_snapshot(Level::CURRENT))),
            floor: state.level(),
            ..Self::default()
        }
    }

    /// Makes this one write do what it and then `later` would.
    fn merge(&mut self, later: Write) {
        self.hard_state = later.hard_state;
        if let Some((index, _)) = later.snapshot {
            self.entries = self.entries.split_off(&(index + 1));
            self.snapshot = later.snapshot;
        }
        if let Some(from) = later.truncate_from {
            self.entries.split_off(&from);
            self.truncate_from = Some(self.truncate_from.map_or(from, |earlier| earlier.min(from)));
        }
        self.entries.extend(later.entries);
    }
}

/// A write, with the messages that must wait until it is durable.
#[derive(Default)]
pub(super) struct Batch {
    write: Write,
    /// The number of the last of raft-rs's `Ready`s that this batch covers.
    pub ready: u64,
    pub messages: Vec<raft::eraftpb::Message>,
    /// This is false if the batch only compacts the log, since nothing has to wait for that.
    awaited: bool,
}

#[derive(Default)]
pub(super) struct Disk {
    in_flight: Option<Batch>,
    next: Option<Batch>,
    /// When to try again. It is set from a failed write until one succeeds.
    retry_at: Option<Instant>,
}

impl Disk {
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_none() && self.next.is_none()
    }

    pub fn is_failing(&self) -> bool {
        self.retry_at.is_some()
    }

    pub fn enqueue(&mut self, write: Write) {
        self.enqueue_compaction(write);
        self.next.get_or_insert_default().awaited = true;
    }

    pub fn enqueue_compaction(&mut self, write: Write) {
        self.next.get_or_insert_default().write.merge(write);
    }

    /// Returns the batch after which everything so far is durable, or `None` if it already is.
    pub fn last_batch(&mut self) -> Option<&mut Batch> {
        [&mut self.next, &mut self.in_flight].into_iter().flatten().find(|batch| batch.awaited)
    }

    pub fn flush(&mut self, now: Instant, out: &mut impl Output) {
        if self.in_flight.is_none()
            && self.retry_at.is_none_or(|at| at <= now)
            && let Some(batch) = self.next.take()
        {
            out.write(batch.write.clone());
            self.in_flight = Some(batch);
        }
    }

    /// Takes the result of the write in flight. Returns its batch if that is now durable, and
    /// otherwise queues it again.
    pub fn finish(
        &mut self,
        result: Result<(), String>,
        now: Instant,
        out: &mut impl Output,
    ) -> Option<Batch> {
        let mut batch = self.in_flight.take()?;
        let Err(cause) = result else {
            if self.retry_at.take().is_some() {
                out.event(LogEvent::DiskRecovered);
            }
            return Some(batch);
        };
        out.mark(Mark::WriteRetried);
        if self.retry_at.replace(now + RETRY_INTERVAL).is_none() {
            out.event(LogEvent::DiskFailing(cause));
        }
        if let Some(next) = self.next.take() {
            batch.write.merge(next.write);
            batch.ready = batch.ready.max(next.ready);
            batch.awaited |= next.awaited;
        }
        // Raft sends again what still matters, so a long failure need not pile messages up.
        batch.messages.clear();
        self.next = Some(batch);
        None
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.retry_at.filter(|_| self.in_flight.is_none())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    use crate::testing::cluster::seeded;

    fn write() -> impl Strategy<Value = Write> {
        (0..20u64, proptest::option::of(1..20u64), proptest::option::of((1..20u64, 0..5u64)))
            .prop_map(|(term, snapshot, append)| {
                let entry = LogEntry { term, changes_voters: false, command: Bytes::new() };
                let indexes = append.into_iter().flat_map(|(from, count)| from..from + count);
                Write {
                    hard_state: HardState { term, ..HardState::default() },
                    snapshot: snapshot.map(|index| (index, Bytes::from(vec![index as u8]))),
                    truncate_from: append.map(|(from, _)| from),
                    entries: indexes.map(|index| (index, entry.clone())).collect(),
                    ..Write::default()
                }
            })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_merged_write_does_what_its_parts_would(first in write(), mut rest in prop::collection::vec(write(), 1..5)) {
            // A server's snapshots only move forward.
            let mut newest = 0;
            for write in &mut rest {
                write.snapshot.take_if(|(index, _)| *index < newest);
                newest = write.snapshot.as_ref().map_or(newest, |(index, _)| *index);
            }
            let mut one_by_one = Stored::default();
            one_by_one.absorb(first);
            let mut at_once = one_by_one.clone();
            let mut merged = Write::default();
            for write in rest {
                one_by_one.absorb(write.clone());
                merged.merge(write);
            }
            at_once.absorb(merged);
            prop_assert_eq!(at_once, one_by_one);
        }
    }
}
