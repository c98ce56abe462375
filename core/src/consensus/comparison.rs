//! Servers compare digests of their states, since equal logs do not prove equal states: a disk or
//! a memory can be damaged, and a rule can have a bug.
//!
//! The leader names the end of its log. Each server digests its state as it reaches that index, and
//! each voter tells the others. No entry is written, so an idle cluster still writes nothing. A
//! majority of the voters is taken to be right, even against the leader.

use std::collections::BTreeMap;
use std::time::Duration;

use raft::eraftpb::{Message, MessageType};
use serde::{Deserialize, Serialize};

use super::transfer::TransferId;
use super::{Consensus, Machine, Output, SnapshotJob};
use crate::format::Level;
use crate::model::{Instant, LogEvent, Mark, NodeId, RaftRole, backoff};

const INTERVAL: Duration = Duration::from_secs(10);
/// A large state is compared less often, so that digests take well under 1% of a core.
const INTERVAL_PER_MIB: Duration = Duration::from_secs(5);
/// How often a server that was outvoted asks the leader for a snapshot.
const ASK_INTERVAL: Duration = Duration::from_secs(1);
/// The longest time between two takeovers by a server whose state is disputed.
const LONGEST_RESPITE: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Comparison {
    /// The leader asks each server to digest its state at this index.
    At(u64),
    Digest {
        index: u64,
        digest: u64,
    },
    /// The sender was outvoted, and asks the leader for a snapshot.
    Mend,
    /// The sender has no store. The number is for the answer to repeat.
    Lost(u64),
    /// A snapshot of this term, at this index or later, has all that the receiver has forgotten.
    Promised(u64, TransferId),
}

/// What the comparisons have shown of this server's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Soundness {
    Trusted,
    /// It differs from the leader's, and no majority has said which of the two is right. Neither is
    /// replaced, since the one that is replaced could be the only good one.
    Disputed,
    /// A majority of the voters agrees on another.
    Outvoted,
    /// The server has no store, and so no state.
    Lost,
}

pub(super) struct Comparer {
    pub soundness: Soundness,
    /// The index at which this server is to digest its state, until it gets there.
    awaited: Option<u64>,
    digesting: bool,
    /// The latest index and digest of each voter, and of this server.
    digests: BTreeMap<NodeId, (u64, u64)>,
    began: Instant,
    asked: Option<Instant>,
    /// How often this server has taken the lead for a dispute, and when it may again.
    takeovers: (u32, Instant),
}

impl Comparer {
    pub fn new(now: Instant) -> Self {
        Self {
            soundness: Soundness::Trusted,
            awaited: None,
            digesting: false,
            digests: BTreeMap::new(),
            began: now,
            asked: None,
            takeovers: (0, now),
        }
    }
}

impl<M: Machine> Consensus<M> {
    /// False while this server's state may be wrong. It then answers no client and no agent, but
    /// still stores entries and votes, so that the others keep their quorum.
    pub fn serves(&self) -> bool {
        self.comparer.soundness == Soundness::Trusted
    }

    pub fn compare(
        &mut self,
        from: NodeId,
        message: Comparison,
        now: Instant,
        out: &mut impl Output<Machine = M>,
    ) {
        match message {
            Comparison::At(index) => self.begin_comparison(index, now, out),
            Comparison::Digest { index, digest } => {
                let servers = self.servers();
                self.comparer.digests.insert(from, (index, digest));
                self.comparer.digests.retain(|node, _| servers.contains(node));
                self.judge(out);
            }
            Comparison::Mend if self.leads_soundly() => self.snapshots.send_to(from),
            Comparison::Mend => {}
            Comparison::Lost(nonce) => self.hear_of_loss(from, nonce, out),
            Comparison::Promised(nonce, least) => {
                self.loss.iter_mut().for_each(|loss| loss.promise(nonce, least))
            }
        }
    }

    /// Needs no deadline of its own, since Raft's heartbeats wake every server.
    pub(super) fn poll_comparison(&mut self, now: Instant, out: &mut impl Output<Machine = M>) {
        let mebibytes = u32::try_from(self.snapshots.stored_bytes() >> 20).unwrap_or(u32::MAX);
        let mut is_due = self.comparer.began + INTERVAL + INTERVAL_PER_MIB * mebibytes <= now;
        match (self.comparer.soundness, self.leader()) {
            (Soundness::Disputed, _) if self.is_leader() => {
                is_due = true;
                self.set_soundness(Soundness::Trusted, out)
            }
            (Soundness::Outvoted, _) if self.is_leader() => self.yield_to_the_majority(now, out),
            (Soundness::Outvoted, Some(leader))
                if self.comparer.asked.is_none_or(|asked| asked + ASK_INTERVAL <= now) =>
            {
                self.comparer.asked = Some(now);
                out.comparison(leader, Comparison::Mend);
            }
            _ => {}
        }
        if self.is_leader() && is_due {
            self.comparer.began = now;
            // A server of level 1 could not read the question.
            if self.state.level() > Level::One && self.servers().len() > 1 {
                let index = self.raw.raft.raft_log.last_index();
                self.tell_servers(Comparison::At(index), out);
                self.begin_comparison(index, now, out);
            }
        }
    }

    /// Call this when another voter asks for votes. The leader does not reach that voter, which
    /// could settle the dispute, and this server does. So this server takes the lead. It does so ever
    /// more rarely, since that voter may hear no server at all, and the lead would then pass back and
    /// forth too fast for any lease to expire.
    pub(super) fn take_over_if_disputed(&mut self, now: Instant) {
        let follows = self.leader().is_some() && !self.is_leader();
        let (count, next) = self.comparer.takeovers;
        if self.comparer.soundness == Soundness::Disputed
            && follows
            && next <= now
            && self.may_campaign()
        {
            self.comparer.takeovers =
                (count.saturating_add(1), now + backoff(INTERVAL, LONGEST_RESPITE, count));
            let order = Message { msg_type: MessageType::MsgTimeoutNow, ..Message::default() };
            self.raw.raft.step(order).expect("a follower takes it");
        }
    }

    /// Must follow each step that the state takes. A server that steps past the index sits out.
    pub(super) fn digest_if_awaited(&mut self, out: &mut impl Output<Machine = M>) {
        let index = self.state.index();
        let reached = self.comparer.awaited.take_if(|awaited| *awaited <= index);
        if reached == Some(index) && !std::mem::replace(&mut self.comparer.digesting, true) {
            out.compute(SnapshotJob::digest(&self.state, self.level));
        }
    }

    pub(super) fn digested(&mut self, index: u64, digest: u64, out: &mut impl Output) {
        if std::mem::take(&mut self.comparer.digesting) {
            self.comparer.digests.insert(self.id(), (index, digest));
            self.announce(index, digest, out);
        }
    }

    /// The state has been replaced by another server's, so what was known of the old one is void.
    pub(super) fn trust_new_state(&mut self, out: &mut impl Output) {
        self.comparer.digesting = false;
        self.comparer.digests.remove(&self.id());
        self.set_soundness(Soundness::Trusted, out);
    }

    fn begin_comparison(&mut self, index: u64, now: Instant, out: &mut impl Output<Machine = M>) {
        self.comparer.began = now;
        // An index that was digested before is digested again, since memory can rot while idle.
        self.comparer.awaited = Some(index);
        self.digest_if_awaited(out);
    }

    fn announce(&mut self, index: u64, digest: u64, out: &mut impl Output) {
        if self.raw.raft.promotable() {
            self.tell_servers(Comparison::Digest { index, digest }, out);
        }
        self.judge(out);
    }

    fn judge(&mut self, out: &mut impl Output) {
        let Some(&(index, own)) = self.comparer.digests.get(&self.id()) else { return };
        let of_leader = self.leader().and_then(|leader| self.digest_of(leader, index));
        let soundness = match (self.majority_digest(index), of_leader) {
            (Some(digest), _) if digest == own => Soundness::Trusted,
            (Some(_), _) => Soundness::Outvoted,
            _ if self.comparer.soundness == Soundness::Outvoted => return,
            (None, Some(digest)) if digest == own => Soundness::Trusted,
            (None, Some(_)) => Soundness::Disputed,
            (None, None) => return,
        };
        self.set_soundness(soundness, out);
    }

    fn set_soundness(&mut self, soundness: Soundness, out: &mut impl Output) {
        if std::mem::replace(&mut self.comparer.soundness, soundness) == soundness {
            return;
        }
        let index = self.comparer.digests.get(&self.id()).map_or(0, |&(index, _)| index);
        out.event(match soundness {
            Soundness::Trusted => LogEvent::StateTrusted,
            Soundness::Disputed => LogEvent::StateDisputed { index },
            Soundness::Outvoted => LogEvent::StateOutvoted { index },
            Soundness::Lost => unreachable!("a server can only start so"),
        });
        if soundness == Soundness::Outvoted {
            self.drop_offer();
        }
    }

    /// It hands over instead of stepping down, since its log may be the longest, and then no other
    /// voter could be elected.
    fn yield_to_the_majority(&mut self, now: Instant, out: &mut impl Output) {
        if self.raw.raft.lead_transferee.is_some() {
            return;
        }
        let heir = self.sound_voter(now).map(|heir| self.raw.transfer_leader(heir.0));
        // The majority that outvoted it may not have met since, and any other voter is a better leader.
        if heir.is_some() || self.hand_over(now) {
            out.mark(Mark::HandedOverForOutvotedState);
        }
    }

    /// One that is in touch, and was of the majority in this server's last comparison.
    fn sound_voter(&self, now: Instant) -> Option<NodeId> {
        let &(index, _) = self.comparer.digests.get(&self.id())?;
        let sound = self.majority_digest(index)?;
        let is_sound = |&voter: &NodeId| self.digest_of(voter, index) == Some(sound);
        let voters = self.state.servers(RaftRole::Voter).filter(is_sound);
        let voters = voters.filter(|&voter| self.is_in_touch(voter, now));
        voters.min_by_key(|&voter| self.state.is_witness(voter))
    }

    /// Whether the last comparison went against this voter, which would only hand the lead back.
    pub(super) fn has_been_outvoted(&self, voter: NodeId) -> bool {
        let told = self.comparer.digests.get(&voter);
        told.is_some_and(|&(index, own)| self.majority_digest(index).is_some_and(|it| it != own))
    }

    /// The digest on which most of the voters agree, if that many have told theirs.
    fn majority_digest(&self, index: u64) -> Option<u64> {
        let voters = self.state.servers(RaftRole::Voter);
        majority(&Vec::from_iter(voters.map(|voter| self.digest_of(voter, index))))
    }

    fn digest_of(&self, node: NodeId, index: u64) -> Option<u64> {
        self.comparer.digests.get(&node).filter(|(at, _)| *at == index).map(|&(_, digest)| digest)
    }

    fn tell_servers(&self, message: Comparison, out: &mut impl Output) {
        let others = self.servers().into_iter().filter(|&server| server != self.id());
        others.for_each(|server| out.comparison(server, message));
    }

    /// The voters, and then the learners.
    pub(super) fn servers(&self) -> Vec<NodeId> {
        self.state.servers(RaftRole::Voter).chain(self.state.servers(RaftRole::Learner)).collect()
    }
}

/// `told` has an item for each voter, which is `None` for one that has not told its digest.
fn majority(told: &[Option<u64>]) -> Option<u64> {
    let votes = |digest| told.iter().filter(|&&other| other == Some(digest)).count();
    told.iter().flatten().copied().find(|&digest| 2 * votes(digest) > told.len())
}

#[test]
fn a_majority_is_more_than_half_of_all_the_voters() {
    let (a, b) = (Some(1), Some(2));
    assert_eq!([&[a][..], &[b, a, a], &[a, None, a]].map(majority), [a; 3]);
    assert_eq!(
        [&[a, b][..], &[a, a, b, b], &[a, None, None], &[a, b, None]].map(majority),
        [None; 4]
    );
}
