//! Raft, around raft-rs: the log, the disk's queue, and the replicated [`Machine`] that they yield.
//! A message that depends on a write leaves only once that write is durable.

mod apply;
mod comparison;
mod disk;
mod handover;
mod log;
mod loss;
mod machine;
mod mend;
mod snapshots;
mod ticker;
mod transfer;
mod wire;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use raft::eraftpb::{Message, MessageType};
use raft::{RawNode, StateRole, eraftpb};
use rand::RngCore;

pub(crate) use comparison::Comparison;
pub use disk::{HardState, LogEntry, LogRun, Stored, Write};
pub use machine::Machine;
pub(crate) use machine::Output;
pub use snapshots::{JobName, SnapshotJob, SnapshotResult};
pub(crate) use transfer::{Chunk, ChunkAck};
pub(crate) use wire::RaftMessage;

use serde::{Deserialize, Serialize};

use crate::format::{FormatError, Level};
use crate::model::{Instant, LogEvent, Mark, NodeId, earliest};
use apply::Foreseen;
use comparison::Comparer;
use disk::Disk;
use handover::{DiskLag, Leaving};
use log::Log;
use loss::{Loss, Petitions};
use snapshots::Snapshots;
use ticker::{Ticker, config};

/// The log is compacted when it has grown by this much, however few entries that is.
const MAX_LOG_BYTES: usize = 32 << 20;
const MAX_APPEND_BYTES: u64 = 256 << 10;
/// At most this many messages wait for one write. Any more are dropped, and Raft sends them again.
const MAX_WAITING_MESSAGES: usize = 4096;
/// A leader keeps the results of at most this many batches until they commit. It applies any more
/// as a follower does.
const MAX_FORESEEN: usize = 16;
/// A learner within this many entries of the commit index may become a voter.
const CAUGHT_UP_ENTRIES: u64 = 64;
/// A server that has said nothing for this long is out of touch.
const IN_TOUCH: Duration = Duration::from_secs(1);

/// Sizes that change how often something happens, and never what is decided.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tuning {
    pub compact_after_entries: u64,
    /// This many entries are kept in memory behind a snapshot, for a follower that is a little
    /// behind.
    pub keep_entries: u64,
    /// A snapshot up to this size is cheap enough to take whenever the log is long.
    pub small_snapshot_bytes: usize,
    pub snapshot_chunk_bytes: usize,
    /// The highest rate at which a server goes on telling other nodes of what has changed.
    pub updates_per_second: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("the stored log is damaged: entry {0} is missing")]
    MissingEntry(u64),
}

pub(crate) struct Consensus<M: Machine> {
    raw: RawNode<Log>,
    state: M,
    foreseen: VecDeque<Foreseen<M>>,
    disk: Disk,
    ticker: Ticker,
    snapshots: Snapshots,
    /// A snapshot that raft-rs has accepted, until the next `Ready` installs it.
    incoming: Option<(M, Bytes)>,
    comparer: Comparer,
    /// The leader's snapshot for this server, which was outvoted, until the log has reached it.
    remedy: Option<(M, Bytes)>,
    /// This is set while the server has no store.
    loss: Option<Loss>,
    petitions: Petitions,
    /// This is set at an entry that this binary cannot read. Nothing is applied past that entry.
    unreadable: bool,
    /// The level of this server's own release. The server reads and writes nothing of a later one.
    level: Level,
    last_read_round: u64,
    disk_lag: Option<DiskLag>,
    leaving: Leaving,
    heard: BTreeMap<NodeId, Instant>,
}

/// What a round of [`Consensus::advance`] did to the state.
#[derive(Default)]
pub(crate) struct Advanced<Changes> {
    pub changes: Changes,
    /// A snapshot replaced the state, so more has changed than `changes` says.
    pub replaced: bool,
    /// Read-index rounds that a quorum has confirmed, with their indexes.
    pub reads: Vec<(ReadRound, u64)>,
}

/// Identifies one round of read-index. It is unique, so that a late acknowledgement cannot confirm
/// another round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct ReadRound {
    term: u64,
    number: u64,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            compact_after_entries: 8192,
            keep_entries: 1024,
            small_snapshot_bytes: 4 << 20,
            snapshot_chunk_bytes: 512 << 10,
            updates_per_second: 4000,
        }
    }
}

impl<M: Machine> Consensus<M> {
    pub fn new(
        id: NodeId,
        level: Level,
        stored: Stored,
        tuning: Tuning,
        now: Instant,
        rng: &mut impl RngCore,
    ) -> Result<Self, StoreError> {
        let state: M = stored.first_state(level)?;
        let HardState { term, vote, commit } = stored.hard_state;
        let applied = state.index();
        let hard_state =
            eraftpb::HardState { term, vote, commit: commit.max(applied), ..Default::default() };
        let mut log = Log::new(&state, hard_state);
        for (index, entry) in stored.entries {
            if index != log.last() + 1 {
                return Err(StoreError::MissingEntry(log.last() + 1));
            }
            if !entry.command.is_empty() {
                M::check(&entry.command, level)?;
            }
            log.append([entry.into_raft(index)]);
        }
        if commit > log.last() {
            return Err(StoreError::MissingEntry(log.last() + 1));
        }
        let config = raft::Config {
            id: id.0,
            applied,
            max_size_per_msg: MAX_APPEND_BYTES,
            check_quorum: true,
            pre_vote: true,
            ..config()
        };
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let snapshot_bytes = stored.snapshot.map_or(0, |bytes| bytes.len());
        let mut consensus = Self {
            raw: RawNode::new(&config, log, &logger).expect("the configuration is valid"),
            state,
            foreseen: VecDeque::new(),
            disk: Disk::default(),
            ticker: Ticker::new(now, rng),
            snapshots: Snapshots::new(tuning, (applied, snapshot_bytes)),
            incoming: None,
            comparer: Comparer::new(now),
            remedy: None,
            loss: None,
            petitions: Petitions::new(),
            unreadable: false,
            level,
            last_read_round: 0,
            disk_lag: None,
            leaving: Leaving::No,
            heard: BTreeMap::new(),
        };
        if stored.is_lost {
            consensus.begin_without_store(Loss::new(rng.next_u64(), now));
        }
        Ok(consensus)
    }

    pub fn state(&self) -> &M {
        &self.state
    }

    pub fn term(&self) -> u64 {
        self.raw.raft.term
    }

    pub fn leader(&self) -> Option<NodeId> {
        (self.raw.raft.leader_id != raft::INVALID_ID).then_some(NodeId(self.raw.raft.leader_id))
    }

    pub fn is_leader(&self) -> bool {
        self.raw.raft.state == StateRole::Leader
    }

    pub fn may_decide(&self) -> bool {
        self.leads_soundly() && !self.is_witness()
    }

    /// Whether this server leads, trusts its state, and is not handing over.
    fn leads_soundly(&self) -> bool {
        self.is_leader()
            && self.raw.raft.promotable()
            && self.raw.raft.lead_transferee.is_none()
            && self.serves()
    }

    pub fn is_witness(&self) -> bool {
        self.state.is_witness(self.id())
    }

    pub fn has_committed_its_log(&self) -> bool {
        self.raw.raft.raft_log.committed == self.raw.raft.raft_log.last_index()
    }

    pub fn has_applied_its_log(&self) -> bool {
        self.state.index() == self.raw.raft.raft_log.last_index()
    }

    pub fn is_disk_failing(&self) -> bool {
        self.disk.is_failing()
    }

    /// Whether the server is near the end of the log and needs no snapshot, which a quorum would
    /// have to wait for. raft-rs's own state for the server is not used, because after a snapshot
    /// that stays `Probe` until the next entry.
    pub fn is_caught_up(&self, node: NodeId) -> bool {
        self.raw.raft.prs().get(node.0).is_some_and(|progress| {
            progress.matched > 0
                && progress.matched + 1 >= self.raw.raft.raft_log.first_index()
                && progress.matched + CAUGHT_UP_ENTRIES >= self.raw.raft.raft_log.committed
        })
    }

    pub fn id(&self) -> NodeId {
        NodeId(self.raw.raft.id)
    }

    pub fn is_in_touch(&self, node: NodeId, now: Instant) -> bool {
        node == self.id() || self.heard.get(&node).is_some_and(|&heard| now < heard + IN_TOUCH)
    }

    pub fn is_changing_voters(&self) -> bool {
        self.raw.raft.has_pending_conf()
    }

    /// Appends the entries, in order, to this leader's log. `state` and `changes` are what the
    /// leader has found that they lead to.
    pub fn propose(&mut self, entries: Vec<LogEntry>, state: &M, mut changes: M::Changes) {
        let first = self.raw.raft.raft_log.last_index() + 1;
        assert_eq!(first + entries.len() as u64, state.index() + 1, "the future follows the log");
        // raft-rs would put an empty entry in place of a second, and the future would be false.
        let voter_changes = entries.iter().filter(|it| it.changes_voters).count();
        assert!(
            voter_changes <= usize::from(!self.is_changing_voters()),
            "voters change one by one"
        );
        // A batch that changes roles is not foreseen, because Raft must be told of each such change
        // as its own entry is applied.
        if M::role_changes(&mut changes).is_empty() && self.foreseen.len() < MAX_FORESEEN {
            self.foreseen.push_back(Foreseen { first, state: state.clone(), changes });
        }
        let message = Message {
            msg_type: MessageType::MsgPropose,
            from: self.raw.raft.id,
            entries: entries.into_iter().map(|entry| entry.into_raft(0)).collect(),
            ..Message::default()
        };
        self.raw.raft.step(message).expect("a leader that may decide takes proposals");
    }

    pub fn start_read_round(&mut self) -> ReadRound {
        self.last_read_round += 1;
        let round = ReadRound { term: self.term(), number: self.last_read_round };
        self.raw.read_index(postcard::to_stdvec(&round).expect("a Vec takes any record"));
        self.ticker.heartbeat_sent();
        round
    }

    pub fn receive(
        &mut self,
        from: NodeId,
        message: RaftMessage,
        now: Instant,
        out: &mut impl Output<Machine = M>,
    ) {
        if self.loss.is_some() {
            return;
        }
        let raft = &self.raw.raft;
        let Some(message) = message.into_raft(
            from,
            NodeId(raft.id),
            raft.term,
            self.is_leader(),
            raft.raft_log.last_index(),
        ) else {
            let what = "its Raft message does not match this server's log; if this server's disk was \
                        wiped or rolled back, it must join again as a new node";
            return out.event(LogEvent::Ignored { from, what: what.to_owned() });
        };
        self.heard.insert(from, now);
        self.petitions.remove(&from);
        if message.msg_type == MessageType::MsgHeartbeatResponse && message.term == self.term() {
            self.note_follower(from, &message.context);
        }
        if message.msg_type == MessageType::MsgRequestPreVote {
            self.take_over_if_disputed(now);
        }
        if message.msg_type != MessageType::MsgTimeoutNow || self.may_campaign() {
            // The step fails only for an answer from a server that this one does not know yet.
            let _ = self.raw.step(message);
        }
    }

    pub fn written(
        &mut self,
        result: Result<(), String>,
        now: Instant,
        out: &mut impl Output<Machine = M>,
    ) {
        if let Some(batch) = self.disk.finish(result, now, out) {
            // The messages are sent first, since `on_persist_ready` can make raft-rs produce more.
            self.send(batch.messages, out);
            self.raw.on_persist_ready(batch.ready);
        }
    }

    pub fn tick(&mut self, now: Instant, rng: &mut impl RngCore) {
        let running = self.is_leader() || self.may_campaign();
        self.ticker.is_patient = self.is_witness();
        self.ticker.tick(&mut self.raw, running, now, rng);
    }

    /// Does all that raft-rs has ready. It must follow every other call that takes `&mut self`.
    pub fn advance(
        &mut self,
        now: Instant,
        out: &mut impl Output<Machine = M>,
    ) -> Advanced<M::Changes> {
        let mut advanced = Advanced::default();
        self.hand_over_if_disk_lags(now, out);
        self.hand_over_if_leaving(now, out);
        self.hand_over_if_witness(now, out);
        self.poll_comparison(now, out);
        loop {
            // raft-rs counts an entry as applied only once it is on this disk too.
            if (self.raw.raft.raft_log.applied + 1..=self.raw.raft.raft_log.persisted)
                .contains(&self.state.index())
            {
                self.raw.advance_apply_to(self.state.index());
            }
            if !self.raw.has_ready() {
                let sole_voter = self.raw.raft.prs().is_singleton() && self.raw.raft.promotable();
                if !(sole_voter && !self.is_leader() && self.may_campaign()) {
                    break;
                }
                self.raw.campaign().expect("a voter can campaign");
                if !self.raw.has_ready() {
                    break;
                }
            }
            self.take_ready(&mut advanced, out);
        }
        advanced.reads.retain(|&(round, _)| !self.confirm_petition(round));
        advanced.replaced |= self.mend(out);
        self.poll_snapshots(now, out);
        self.disk.flush(now, out);
        advanced
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let tick =
            (self.is_leader() || self.may_campaign()).then(|| self.ticker.next_deadline(&self.raw));
        let handover = self.disk_lag.map(DiskLag::deadline);
        earliest([
            tick.flatten(),
            handover,
            self.loss.as_ref().map(Loss::deadline),
            self.leaving.deadline(),
            self.disk.next_deadline(),
            self.snapshots.next_deadline(),
        ])
    }

    /// A server campaigns only when its disk is idle, since raft-rs asserts that a new leader's log
    /// is durable. One that cannot write or apply would also make a useless leader.
    fn may_campaign(&self) -> bool {
        self.disk.is_idle() && !self.unreadable && self.leaving == Leaving::No
    }

    fn take_ready(
        &mut self,
        advanced: &mut Advanced<M::Changes>,
        out: &mut impl Output<Machine = M>,
    ) {
        let mut ready = self.raw.ready();
        self.send(ready.take_messages(), out);
        // A new commit index alone is not worth a write, so it is stored with the next one.
        if ready.must_sync() {
            let mut write = Write { hard_state: self.hard_state(), ..Write::default() };
            if !ready.snapshot().is_empty() {
                self.install(&mut write, out);
                advanced.replaced = true;
            }
            let entries = ready.take_entries();
            if let Some(first) = entries.first() {
                if first.index <= self.raw.store().last() {
                    out.mark(Mark::LogOverwritten);
                }
                write.truncate_from = Some(first.index);
            }
            write.entries =
                entries.iter().map(|entry| (entry.index, LogEntry::from_raft(entry))).collect();
            self.raw.mut_store().append(entries);
            self.disk.enqueue(write);
        }
        for read in ready.take_read_states() {
            advanced.reads.extend(
                postcard::from_bytes(&read.request_ctx).ok().map(|round| (round, read.index)),
            );
        }
        let (number, committed) = (ready.number(), ready.take_committed_entries());
        let messages = ready.take_persisted_messages();
        self.raw.advance_append_async(ready);
        match self.disk.last_batch() {
            Some(batch) => {
                batch.ready = number;
                let room = MAX_WAITING_MESSAGES.saturating_sub(batch.messages.len());
                batch.messages.extend(messages.into_iter().take(room));
            }
            None => {
                self.send(messages, out);
                self.raw.on_persist_ready(number);
            }
        }
        self.apply_all(&committed, &mut advanced.changes, out);
    }

    fn send(&mut self, messages: Vec<Message>, out: &mut impl Output<Machine = M>) {
        for message in messages {
            let to = NodeId(message.to);
            if message.msg_type == MessageType::MsgSnapshot {
                self.start_transfer(&message);
            } else if let Some(message) = RaftMessage::from_raft(message) {
                out.raft(to, message);
            }
        }
    }

    fn hard_state(&self) -> HardState {
        let raft = &self.raw.raft;
        HardState { term: raft.term, vote: raft.vote, commit: raft.raft_log.committed }
    }
}
