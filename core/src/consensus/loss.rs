//! Mending a server whose store is damaged or gone. It has forgotten its votes and the entries that it
//! acknowledged, so it takes no part in Raft until it has a snapshot that covers them all.
//!
//! The leader gives one only once a quorum without that server has confirmed it as the leader, every
//! other voter has followed it since, and it has applied all that its log had when the server asked. No
//! forgotten vote can then make a leader, and no forgotten entry is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::comparison::Soundness;
use super::transfer::TransferId;
use super::{Comparison, Consensus, Machine, Output, ReadRound};
use crate::model::{Instant, NodeId, RaftRole};

const ASK_INTERVAL: Duration = Duration::from_millis(250);

/// What a server without a store has of its request.
pub(super) struct Loss {
    /// It differs at every start, so that no answer to an earlier loss is taken.
    nonce: u64,
    next_ask: Instant,
    /// The term of the snapshot that will do, and its least index.
    promised: Option<TransferId>,
}

/// The requests that this leader has had, by the server that made each.
pub(super) type Petitions = BTreeMap<NodeId, Petition>;

pub(super) struct Petition {
    nonce: u64,
    round: ReadRound,
    confirmed: bool,
    /// The servers that have answered this round or a later one. None was then a candidate.
    followers: BTreeSet<NodeId>,
    /// The end of the log when the request first came.
    index: u64,
}

impl Loss {
    pub fn new(nonce: u64, now: Instant) -> Self {
        Self { nonce, next_ask: now, promised: None }
    }

    pub fn deadline(&self) -> Instant {
        self.next_ask
    }

    pub fn is_covered_by(&self, snapshot: TransferId) -> bool {
        self.promised.is_some_and(|it| it.term == snapshot.term && it.index <= snapshot.index)
    }

    pub fn promise(&mut self, nonce: u64, least: TransferId) {
        if nonce == self.nonce {
            self.promised = self.promised.max(Some(least));
        }
    }
}

impl<M: Machine> Consensus<M> {
    /// A server without a store has no state that could tell it who the servers are.
    pub fn ask_for_a_store(
        &mut self,
        servers: impl Iterator<Item = NodeId>,
        now: Instant,
        out: &mut impl Output,
    ) {
        let me = self.id();
        if let Some(loss) = self.loss.as_mut().filter(|loss| loss.next_ask <= now) {
            loss.next_ask = now + ASK_INTERVAL;
            for server in servers.filter(|&server| server != me) {
                out.comparison(server, Comparison::Lost(loss.nonce));
            }
        }
    }

    pub(super) fn hear_of_loss(&mut self, from: NodeId, nonce: u64, out: &mut impl Output) {
        let (term, log) = (self.term(), &self.raw.raft.raft_log);
        // raft-rs drops a read that comes before the term's first commit.
        if !self.may_decide() || !log.match_term(log.committed, term) {
            return;
        }
        let index = log.last_index();
        let is_known = |it: &Petition| it.nonce == nonce && it.round.term == term;
        if !self.petitions.get(&from).is_some_and(is_known) {
            let round = self.start_read_round();
            let followers = [self.id()].into();
            let petition = Petition { nonce, round, confirmed: false, followers, index };
            self.petitions.insert(from, petition);
            return;
        }
        let petition = &self.petitions[&from];
        let is_no_candidate =
            |voter| petition.followers.contains(&voter) || self.is_petitioning(voter);
        if !self.state.servers(RaftRole::Voter).all(is_no_candidate) {
            // A round is no longer sent once a quorum has answered it.
            if petition.confirmed {
                self.start_read_round();
            }
        } else if petition.confirmed && petition.index <= self.state.index() {
            let least = TransferId { term, index: petition.index };
            out.comparison(from, Comparison::Promised(nonce, least));
            self.snapshots.send_to(from);
        }
    }

    /// Takes the context of a server's answer to a heartbeat of this term.
    pub(super) fn note_follower(&mut self, from: NodeId, context: &[u8]) {
        let Ok(round) = postcard::from_bytes::<ReadRound>(context) else { return };
        for petition in self.petitions.values_mut() {
            if petition.round.term == round.term && petition.round.number <= round.number {
                petition.followers.insert(from);
            }
        }
    }

    /// Takes a read round that a quorum has confirmed. Returns false if it was not a petition's.
    pub(super) fn confirm_petition(&mut self, round: ReadRound) -> bool {
        let petition = self.petitions.values_mut().find(|petition| petition.round == round);
        petition.map(|petition| petition.confirmed = true).is_some()
    }

    pub(super) fn begin_without_store(&mut self, loss: Loss) {
        (self.loss, self.comparer.soundness) = (Some(loss), Soundness::Lost);
    }

    fn is_petitioning(&self, server: NodeId) -> bool {
        self.petitions.get(&server).is_some_and(|petition| petition.round.term == self.term())
    }
}
