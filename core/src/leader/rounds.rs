//! Read-index rounds. A renewal or a read is answered only by a round that began after it arrived,
//! once a quorum has confirmed that round and its index is applied. One round serves all who wait.
//! A renewal comes through two servers, and the later copy gets the answer of the earlier.

use std::collections::{BTreeMap, VecDeque};

use crate::consensus::{Consensus, ReadRound};
use crate::model::{NodeId, ReadTicket, Renewal, Renewed, Version};
use crate::state::State;
use crate::wire::{Body, FromLeader, MAX_CALLS, Outbox};

/// The most confirmed rounds that may wait for the leader's own disk.
const MAX_UNAPPLIED_ROUNDS: usize = 16;

#[derive(Default)]
pub(crate) struct Rounds {
    /// Who waits for the next round, by the server to answer through.
    waiting: BTreeMap<NodeId, Waiters>,
    in_flight: Option<(ReadRound, BTreeMap<NodeId, Waiters>)>,
    confirmed: VecDeque<(Version, BTreeMap<NodeId, Waiters>)>,
    answered: BTreeMap<NodeId, Renewed>,
}

#[derive(Default)]
struct Waiters {
    renewals: BTreeMap<NodeId, Renewal>,
    reads: Vec<ReadTicket>,
}

impl Rounds {
    pub fn renewal(&mut self, via: NodeId, node: NodeId, renewal: Renewal) {
        self.waiting.entry(via).or_default().renewals.insert(node, renewal);
    }

    pub fn read(&mut self, via: NodeId, ticket: ReadTicket) {
        let reads = &mut self.waiting.entry(via).or_default().reads;
        if reads.len() < MAX_CALLS {
            reads.push(ticket);
        }
    }

    pub fn confirm(&mut self, round: ReadRound, index: u64) {
        if let Some((_, waiters)) = self.in_flight.take_if(|(started, _)| *started == round) {
            self.confirmed.push_back((Version(index), waiters));
        }
    }

    /// Answers the rounds that are complete, and begins the next. Returns true if it began one.
    pub fn poll(&mut self, consensus: &mut Consensus<State>, out: &mut Outbox) -> bool {
        let state = consensus.state();
        while let Some((index, waiters)) =
            self.confirmed.pop_front_if(|(index, _)| *index <= state.version())
        {
            for (via, Waiters { renewals, reads }) in waiters {
                let renewed = renewals
                    .into_iter()
                    .filter_map(|(node, renewal)| Some((node, answer(state, node, renewal)?)));
                let renewed = Vec::from_iter(renewed);
                self.answered.extend(renewed.iter().copied());
                out.send(via, Body::FromLeader(FromLeader { renewed, index, reads }));
            }
        }
        if self.in_flight.is_some() || self.confirmed.len() >= MAX_UNAPPLIED_ROUNDS {
            return false;
        }
        self.repeat_answers(state.version(), out);
        let begin = !self.waiting.is_empty();
        if begin {
            self.in_flight =
                Some((consensus.start_read_round(), std::mem::take(&mut self.waiting)));
        }
        begin
    }

    /// Answers the second copy of a renewal with no new round. The answer is the first one word for
    /// word, so it is no more than a message that the network has doubled and delayed.
    fn repeat_answers(&mut self, index: Version, out: &mut Outbox) {
        self.waiting.retain(|&via, waiters| {
            let mut renewed = Vec::new();
            waiters.renewals.retain(|&node, renewal| {
                let same = |it: &&Renewed| (it.lease, it.sent) == (renewal.lease, renewal.sent);
                let answer = self.answered.get(&node).filter(same);
                renewed.extend(answer.map(|&answer| (node, answer)));
                answer.is_none()
            });
            if !renewed.is_empty() {
                out.send(via, Body::FromLeader(FromLeader { renewed, index, reads: Vec::new() }));
            }
            !waiters.renewals.is_empty() || !waiters.reads.is_empty()
        });
    }
}

/// Answers a renewal from the applied state, so that a longer lease is granted only once its length
/// has committed.
fn answer(state: &State, node: NodeId, renewal: Renewal) -> Option<Renewed> {
    let lease = state
        .members
        .get(node)
        .filter(|member| !member.removed)?
        .live_lease()
        .filter(|lease| lease.id == renewal.lease)?;
    Some(Renewed {
        lease: lease.id,
        sent: renewal.sent,
        length: lease.length,
        terms: lease.terms,
        assignments: state.assignment_versions.of(node),
    })
}

#[test]
fn only_a_copy_of_an_answered_renewal_is_spared_a_round() {
    use crate::model::DEFAULT_LEASE;
    use crate::model::Instant;
    use crate::model::LeaseId;
    use crate::model::Length;
    use crate::model::RENEW_INTERVAL;
    use crate::wire::Effect;

    let (leader, via, node) = (NodeId(1), NodeId(2), NodeId(3));
    let (lease, sent, terms) = (LeaseId(7), Instant::ZERO, Version(7));
    let length = Length::Bounded(DEFAULT_LEASE);
    let first = Renewal { lease, sent, terms, load: None };
    let is_spared = |node_now, renewal| {
        let (mut rounds, mut effects) = (Rounds::default(), Vec::new());
        rounds.answered.insert(node, Renewed { lease, sent, length, terms, assignments: terms });
        rounds.renewal(via, node_now, renewal);
        rounds.repeat_answers(terms, &mut Outbox::new(leader, &mut effects));
        let answered = matches!(effects[..], [Effect::Send { to, .. }] if to == via);
        assert_eq!(answered, rounds.waiting.is_empty());
        answered
    };
    assert!(is_spared(node, first));
    assert!(!is_spared(node, Renewal { sent: sent + RENEW_INTERVAL, ..first }));
    assert!(!is_spared(node, Renewal { lease: LeaseId(8), ..first }));
    assert!(!is_spared(via, first));
}
