//! The log in memory, as raft-rs reads it.

use std::cell::Cell;
use std::collections::VecDeque;

use raft::eraftpb::{ConfState, Entry, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::Machine;
use crate::model::RaftRole;

#[derive(Default)]
pub(super) struct Log {
    pub initial: RaftState,
    /// The index and term of the entry before the first.
    offset: (u64, u64),
    entries: VecDeque<Entry>,
    /// The metadata of the snapshot whose bytes are ready to send.
    pub offered: Option<Snapshot>,
    /// This is set when raft-rs has asked for a snapshot and there was none that would do.
    pub snapshot_wanted: Cell<bool>,
}

/// Derives Raft's configuration from the replicated members. It is stored nowhere else.
fn conf_state(state: &impl Machine) -> ConfState {
    let with = |role| state.servers(role).map(|node| node.0).collect::<Vec<_>>();
    ConfState::from((with(RaftRole::Voter), with(RaftRole::Learner)))
}

/// Returns a snapshot as raft-rs sees it, which is only metadata. The bytes are sent separately.
pub(super) fn metadata(state: &impl Machine) -> Snapshot {
    let mut snapshot = Snapshot::default();
    let metadata = snapshot.mut_metadata();
    metadata.index = state.index();
    metadata.term = state.term();
    metadata.set_conf_state(conf_state(state));
    snapshot
}

impl Log {
    pub fn new(state: &impl Machine, hard_state: HardState) -> Self {
        let mut log =
            Self { initial: RaftState::new(hard_state, conf_state(state)), ..Self::default() };
        log.reset_to(state);
        log
    }

    pub fn reset_to(&mut self, state: &impl Machine) {
        self.offset = (state.index(), state.term());
        self.entries.clear();
    }

    pub fn append(&mut self, entries: impl IntoIterator<Item = Entry>) {
        for entry in entries {
            assert!(entry.index <= self.last() + 1, "the log has no gaps");
            self.entries.truncate((entry.index - self.offset.0 - 1) as usize);
            self.entries.push_back(entry);
        }
    }

    pub fn compact_through(&mut self, index: u64) {
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.index <= index) {
            self.offset = (entry.index, entry.term);
        }
    }

    pub fn last(&self) -> u64 {
        self.offset.0 + self.entries.len() as u64
    }

    fn position(&self, index: u64) -> raft::Result<usize> {
        let position = index.checked_sub(self.offset.0 + 1).ok_or(StorageError::Compacted)?;
        Ok(position as usize)
    }
}

impl raft::Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let max_bytes = max_size.into().unwrap_or(u64::MAX);
        let mut bytes = 0;
        let range = self.entries.range(self.position(low)?..self.position(high)?);
        let within_limit = range.take_while(|entry| {
            bytes += u64::from(raft::util::entry_approximate_size(entry) as u32);
            entry.index == low || bytes <= max_bytes
        });
        Ok(within_limit.cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index == self.offset.0 {
            return Ok(self.offset.1);
        }
        Ok(self.entries.get(self.position(index)?).ok_or(StorageError::Unavailable)?.term)
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.offset.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, request_index: u64, to: u64) -> raft::Result<Snapshot> {
        let suits = |snapshot: &&Snapshot| {
            let metadata = snapshot.get_metadata();
            let conf = metadata.get_conf_state();
            metadata.index >= request_index.max(self.offset.0)
                && (conf.voters.contains(&to) || conf.learners.contains(&to))
        };
        let snapshot = self.offered.as_ref().filter(suits).cloned();
        self.snapshot_wanted.set(self.snapshot_wanted.get() || snapshot.is_none());
        Ok(snapshot.ok_or(StorageError::SnapshotTemporarilyUnavailable)?)
    }
}
