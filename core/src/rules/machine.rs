//! The state and its rules, as the machine that consensus replicates.

use bytes::Bytes;

use super::command::{self, Entry};
use super::snapshot;
use crate::consensus::Machine;
use crate::format::{Format, FormatError, Level};
use crate::model::{NodeId, RaftRole};
use crate::state::{Changes, State};

impl Machine for State {
    type Changes = Changes;

    fn index(&self) -> u64 {
        self.head.version.0
    }

    fn term(&self) -> u64 {
        self.head.term
    }

    fn is_witness(&self, server: NodeId) -> bool {
        self.members.is_witness(server)
    }

    fn servers(&self, role: RaftRole) -> impl Iterator<Item = NodeId> {
        self.members.servers().filter(move |it| it.raft_role == Some(role)).map(|it| it.id)
    }

    fn level(&self) -> Level {
        State::level(self)
    }

    fn check(command: &[u8], level: Level) -> Result<(), FormatError> {
        Entry::decode_at(command, level).map(drop)
    }

    fn apply(
        &mut self,
        term: u64,
        command: &[u8],
        level: Level,
        changes: &mut Changes,
    ) -> Result<(), FormatError> {
        match command.is_empty() {
            true => self.skip(term),
            // A refusal is remembered for its client, and does not concern consensus.
            false => drop(command::apply(self, term, &Entry::decode_at(command, level)?, changes)),
        }
        Ok(())
    }

    fn role_changes(changes: &mut Changes) -> &mut Vec<(NodeId, Option<RaftRole>)> {
        &mut changes.raft_roles
    }

    fn append_changes(changes: &mut Changes, later: Changes) {
        changes.append(later);
    }

    fn digest(&self) -> u64 {
        snapshot::digest(self)
    }

    fn to_snapshot(&self, level: Level) -> Bytes {
        snapshot::encode_at(self, self.level().min(level))
    }

    fn from_snapshot(bytes: &[u8], level: Level) -> Result<Self, FormatError> {
        snapshot::decode_at(bytes, level)
    }
}
