//! Raft's messages in Berth's own format. No protobuf is ever parsed from the network, and a peer
//! cannot express a proposal or any message that raft-rs keeps for itself.

use bytes::Bytes;
use raft::eraftpb::{Entry, EntryType, Message, MessageType};
use serde::{Deserialize, Serialize};

use super::LogEntry;
use crate::model::NodeId;

/// A message with a larger term or index is refused. Real ones never get near this, and raft-rs
/// adds to them unchecked.
const MAX_COUNTER: u64 = 1 << 62;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RaftMessage {
    kind: Kind,
    term: u64,
    log_term: u64,
    index: u64,
    /// The first of these entries is the one after `index`.
    entries: Vec<LogEntry>,
    commit: u64,
    commit_term: u64,
    reject: bool,
    reject_hint: u64,
    context: Bytes,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Kind {
    Append,
    AppendResponse,
    Heartbeat,
    HeartbeatResponse,
    PreVote,
    PreVoteResponse,
    Vote,
    VoteResponse,
    TimeoutNow,
}

/// The pairs are in the order of `Kind`, which indexes them.
const KINDS: [(Kind, MessageType); 9] = [
    (Kind::Append, MessageType::MsgAppend),
    (Kind::AppendResponse, MessageType::MsgAppendResponse),
    (Kind::Heartbeat, MessageType::MsgHeartbeat),
    (Kind::HeartbeatResponse, MessageType::MsgHeartbeatResponse),
    (Kind::PreVote, MessageType::MsgRequestPreVote),
    (Kind::PreVoteResponse, MessageType::MsgRequestPreVoteResponse),
    (Kind::Vote, MessageType::MsgRequestVote),
    (Kind::VoteResponse, MessageType::MsgRequestVoteResponse),
    (Kind::TimeoutNow, MessageType::MsgTimeoutNow),
];

impl RaftMessage {
    pub fn from_raft(message: Message) -> Option<Self> {
        let &(kind, _) = KINDS.iter().find(|(_, raft)| *raft == message.msg_type)?;
        Some(Self {
            kind,
            term: message.term,
            log_term: message.log_term,
            index: message.index,
            entries: message.entries.iter().map(LogEntry::from_raft).collect(),
            commit: message.commit,
            commit_term: message.commit_term,
            reject: message.reject,
            reject_hint: message.reject_hint,
            context: message.context,
        })
    }

    /// Returns the message for raft-rs, or `None` if raft-rs could panic on it. `term`, `leads` and
    /// `last_index` describe this server.
    pub fn into_raft(
        self,
        from: NodeId,
        to: NodeId,
        term: u64,
        leads: bool,
        last_index: u64,
    ) -> Option<Message> {
        let counters = [self.term, self.log_term, self.index, self.commit, self.reject_hint];
        let impossible = match self.kind {
            Kind::Heartbeat => self.term >= term && self.commit > last_index,
            // A leader sends entries before it has stored them, and may have restarted since.
            Kind::AppendResponse => {
                leads && self.term == term && !self.reject && self.index > last_index
            }
            // raft-rs gives term 0 to any index past its log, so a `log_term` of 0 would match
            // there.
            Kind::Append => {
                (self.log_term == 0 && self.index > 0)
                    || self.entries.iter().any(|entry| !(1..=self.term).contains(&entry.term))
            }
            _ => false,
        };
        if self.term == 0 || impossible || counters.iter().any(|&counter| counter > MAX_COUNTER) {
            return None;
        }
        let entries =
            (self.index + 1..).zip(self.entries).map(|(index, entry)| entry.into_raft(index));
        Some(Message {
            msg_type: KINDS[self.kind as usize].1,
            from: from.0,
            to: to.0,
            term: self.term,
            log_term: self.log_term,
            index: self.index,
            entries: entries.collect(),
            commit: self.commit,
            commit_term: self.commit_term,
            reject: self.reject,
            reject_hint: self.reject_hint,
            context: self.context,
            ..Message::default()
        })
    }

    pub fn is_bulky(&self) -> bool {
        matches!(self.kind, Kind::Append)
    }
}

impl LogEntry {
    pub(super) fn from_raft(entry: &Entry) -> Self {
        Self {
            term: entry.term,
            changes_voters: entry.entry_type == EntryType::EntryConfChange,
            command: entry.context.clone(),
        }
    }

    pub(super) fn into_raft(self, index: u64) -> Entry {
        let entry_type = match self.changes_voters {
            true => EntryType::EntryConfChange,
            false => EntryType::EntryNormal,
        };
        Entry { entry_type, term: self.term, index, context: self.command, ..Entry::default() }
    }
}
