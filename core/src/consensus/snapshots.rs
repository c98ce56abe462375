//! Taking, sending and installing snapshots, and compacting the log behind them. Encoding and
//! decoding are [`SnapshotJob`]s, which a shell runs off the core's thread.

use std::collections::BTreeSet;

use bytes::Bytes;
use raft::SnapshotStatus;
use raft::eraftpb::{Message, MessageType, Snapshot};
use serde::{Deserialize, Serialize};

use super::log::metadata;
use super::transfer::{Receiver, Senders, TransferId};
use super::{Chunk, ChunkAck, Consensus, MAX_LOG_BYTES, Tuning, Write};
use super::{Machine, Output};
use crate::format::{FormatError, Level, digest};
use crate::model::{Instant, LogEvent, Mark, NodeId};

/// The encoding or decoding of a snapshot. Its time grows with the size of the cluster, so it is
/// done off the core's thread.
#[derive(Clone, Debug)]
pub struct SnapshotJob<M>(Work<M>, Level);

#[derive(Clone, Debug)]
enum Work<M> {
    Encode(Box<M>),
    Digest(Box<M>),
    Decode { from: NodeId, id: TransferId, bytes: Bytes },
}

#[derive(Clone, Debug)]
pub struct SnapshotResult<M>(Done<M>);

#[derive(Clone, Debug)]
enum Done<M> {
    Encoded(Box<Snapshot>, Bytes),
    Digested { index: u64, digest: u64 },
    Decoded { from: NodeId, id: TransferId, bytes: Bytes, state: Result<Box<M>, FormatError> },
}

/// What a job and its result have in common, and no job with other work has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobName {
    /// The number of each of these two is the state's index.
    Encode(u64),
    Digest(u64),
    /// Its number is a digest of the transfer's id.
    Decode(u64),
}

impl<M> SnapshotResult<M> {
    pub fn name(&self) -> JobName {
        match &self.0 {
            Done::Encoded(snapshot, _) => JobName::Encode(snapshot.get_metadata().index),
            Done::Digested { index, .. } => JobName::Digest(*index),
            Done::Decoded { from, id, .. } => JobName::Decode(digest(&(from, id))),
        }
    }
}

impl<M: Machine> SnapshotJob<M> {
    pub fn name(&self) -> JobName {
        match &self.0 {
            Work::Encode(state) => JobName::Encode(state.index()),
            Work::Digest(state) => JobName::Digest(state.index()),
            Work::Decode { from, id, .. } => JobName::Decode(digest(&(from, id))),
        }
    }

    pub(super) fn digest(state: &M, level: Level) -> Self {
        Self(Work::Digest(Box::new(state.clone())), level)
    }

    pub fn run(self) -> SnapshotResult<M> {
        SnapshotResult(match self.0 {
            Work::Encode(state) => {
                Done::Encoded(Box::new(metadata(&*state)), state.to_snapshot(self.1))
            }
            Work::Digest(state) => Done::Digested { index: state.index(), digest: state.digest() },
            Work::Decode { from, id, bytes } => Done::Decoded {
                from,
                id,
                state: M::from_snapshot(&bytes, self.1).map(Box::new),
                bytes,
            },
        })
    }
}

pub(super) struct Snapshots {
    tuning: Tuning,
    /// The index and size of the newest snapshot given to the disk.
    stored: (u64, usize),
    /// The size of the entries applied since the last snapshot was begun.
    pub log_bytes: usize,
    encoding: bool,
    /// The bytes of `Log::offered`.
    offered: Option<Bytes>,
    senders: Senders,
    receiver: Option<Receiver>,
    /// The servers that were outvoted, and have asked this leader for its next snapshot.
    to_mend: BTreeSet<NodeId>,
}

impl Snapshots {
    pub fn new(tuning: Tuning, stored: (u64, usize)) -> Self {
        let senders = Senders::new(tuning.snapshot_chunk_bytes);
        Self {
            tuning,
            stored,
            log_bytes: 0,
            encoding: false,
            offered: None,
            senders,
            receiver: None,
            to_mend: BTreeSet::new(),
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.senders.next_deadline()
    }

    pub fn stored_index(&self) -> u64 {
        self.stored.0
    }

    pub fn stored_bytes(&self) -> usize {
        self.stored.1
    }

    pub fn is_encoding(&self) -> bool {
        self.encoding
    }

    pub fn send_to(&mut self, outvoted: NodeId) {
        if !self.senders.is_sending_to(outvoted) {
            self.to_mend.insert(outvoted);
        }
    }

    /// Whether a snapshot should be taken. A large state waits for a log of twice its size, which
    /// bounds what snapshots cost for each entry.
    fn is_due(&self, applied: u64) -> bool {
        let (index, bytes) = self.stored;
        let long =
            applied - index >= self.tuning.compact_after_entries || self.log_bytes >= MAX_LOG_BYTES;
        long && (bytes <= self.tuning.small_snapshot_bytes || self.log_bytes >= 2 * bytes)
    }
}

impl<M: Machine> Consensus<M> {
    pub(super) fn poll_snapshots(&mut self, now: Instant, out: &mut impl Output<Machine = M>) {
        if !self.is_leader() {
            self.snapshots.senders.clear();
            self.snapshots.to_mend.clear();
        }
        for to in self.snapshots.senders.poll(now, out) {
            out.mark(Mark::SnapshotAbandoned);
            self.raw.report_snapshot(to.0, SnapshotStatus::Failure);
        }
        let wanted = self.raw.store().snapshot_wanted.get()
            || !self.snapshots.to_mend.is_empty()
            || self.snapshots.is_due(self.state.index());
        // A state that was outvoted is neither stored nor passed on.
        if wanted && !self.snapshots.encoding && !self.is_outvoted() {
            self.snapshots.encoding = true;
            self.snapshots.log_bytes = 0;
            out.compute(SnapshotJob(Work::Encode(Box::new(self.state.clone())), self.level));
        }
    }

    pub(super) fn start_transfer(&mut self, message: &Message) {
        let id =
            TransferId { term: message.term, index: message.get_snapshot().get_metadata().index };
        let bytes =
            self.snapshots.offered.clone().expect("raft-rs sends only what the log offered");
        self.snapshots.senders.start(NodeId(message.to), id, bytes);
    }

    pub fn chunk(&mut self, from: NodeId, chunk: &Chunk, out: &mut impl Output<Machine = M>) {
        let needs_remedy = self.is_outvoted() && self.remedy.is_none();
        if chunk.id.index <= self.raw.raft.raft_log.committed && !needs_remedy {
            return out.chunk_ack(from, ChunkAck::Installed(chunk.id));
        }
        if chunk.id.term < self.term()
            || self.loss.as_ref().is_some_and(|it| !it.is_covered_by(chunk.id))
        {
            return;
        }
        let receiver = self.snapshots.receiver.take().filter(|receiver| receiver.id >= chunk.id);
        let receiver =
            self.snapshots.receiver.insert(receiver.unwrap_or_else(|| Receiver::new(chunk.id)));
        if receiver.id == chunk.id
            && let Some(bytes) = receiver.receive(from, chunk, out)
        {
            out.compute(SnapshotJob(Work::Decode { from, id: chunk.id, bytes }, self.level));
        }
    }

    pub fn chunk_ack(&mut self, from: NodeId, ack: ChunkAck) {
        if self.snapshots.senders.acknowledge(from, ack) {
            self.raw.report_snapshot(from.0, SnapshotStatus::Finish);
            if self.snapshots.senders.oldest_index().is_none() {
                self.drop_offer();
            }
        }
    }

    pub fn job_done(&mut self, result: SnapshotResult<M>, out: &mut impl Output<Machine = M>) {
        match result.0 {
            Done::Encoded(metadata, bytes) => self.encoded(*metadata, bytes, out),
            Done::Digested { index, digest } => self.digested(index, digest, out),
            Done::Decoded { from, id, bytes, state } => {
                self.snapshots.receiver.take_if(|receiver| receiver.id == id);
                match state {
                    Ok(state) => self.decoded(from, id, *state, bytes, out),
                    Err(error) => out.event(LogEvent::Ignored { from, what: error.to_string() }),
                }
            }
        }
    }

    /// Makes the snapshot that raft-rs has accepted this server's state.
    pub(super) fn install(&mut self, write: &mut Write, out: &mut impl Output<Machine = M>) {
        let (state, bytes) = self.incoming.take().expect("raft-rs accepts only what it was given");
        let index = state.index();
        self.raw.mut_store().reset_to(&state);
        self.snapshots.stored = (index, bytes.len());
        self.snapshots.log_bytes = 0;
        write.snapshot = Some((index, bytes));
        write.truncate_from = Some(index + 1);
        self.state = state;
        out.mark(if self.loss.take().is_some() {
            Mark::StoreMended
        } else {
            Mark::SnapshotInstalled
        });
        self.trust_new_state(out);
    }

    pub(super) fn store_snapshot(&mut self, index: u64, bytes: Bytes) {
        self.snapshots.stored = (index, bytes.len());
        let (hard_state, snapshot) = (self.hard_state(), Some((index, bytes)));
        self.disk.enqueue_compaction(Write { hard_state, snapshot, ..Write::default() });
    }

    pub(super) fn drop_offer(&mut self) {
        self.snapshots.offered = None;
        self.raw.mut_store().offered = None;
    }

    fn encoded(&mut self, metadata: Snapshot, bytes: Bytes, out: &mut impl Output<Machine = M>) {
        self.snapshots.encoding = false;
        if self.is_outvoted() {
            return;
        }
        let index = metadata.get_metadata().index;
        for to in std::mem::take(&mut self.snapshots.to_mend) {
            if !self.snapshots.senders.is_sending_to(to) {
                let id = TransferId { term: self.term(), index };
                self.snapshots.senders.start(to, id, bytes.clone());
            }
        }
        if index > self.snapshots.stored.0 {
            out.mark(Mark::LogCompacted);
            self.store_snapshot(index, bytes.clone());
            let through = index.saturating_sub(self.snapshots.tuning.keep_entries);
            let in_transfer = self.snapshots.senders.oldest_index().unwrap_or(u64::MAX);
            self.raw.mut_store().compact_through(through.min(in_transfer));
        }
        self.drop_offer();
        if self.raw.store().snapshot_wanted.take() {
            self.snapshots.offered = Some(bytes);
            self.raw.mut_store().offered = Some(metadata);
            if self.is_leader() {
                self.raw.raft.bcast_append();
            }
        }
    }

    fn decoded(
        &mut self,
        from: NodeId,
        id: TransferId,
        state: M,
        bytes: Bytes,
        out: &mut impl Output<Machine = M>,
    ) {
        if state.index() != id.index {
            return out.event(LogEvent::Ignored {
                from,
                what: "the snapshot is not the one announced".to_owned(),
            });
        }
        let mut message = Message {
            msg_type: MessageType::MsgSnapshot,
            from: from.0,
            to: self.raw.raft.id,
            term: id.term,
            ..Message::default()
        };
        message.set_snapshot(metadata(&state));
        let _ = self.raw.step(message);
        if self.raw.snap().is_some() {
            self.incoming = Some((state, bytes));
        } else if self.is_outvoted() && id.index <= self.raw.raft.raft_log.committed {
            self.remedy = Some((state, bytes));
        }
        if id.index <= self.raw.raft.raft_log.committed {
            out.chunk_ack(from, ChunkAck::Installed(id));
        }
    }
}
