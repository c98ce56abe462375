//! Read-index rounds. A renewal or a read is answered only by a round that began after it arrived,
//! once a quorum has confirmed that round and its index is applied. One round serves all who wait.

use std::collections::{BTreeMap, VecDeque};

use super::ReadTicket;
use crate::consensus::{Consensus, ReadRound};
use crate::lease::{Renewal, Renewed};
use crate::membership::NodeId;
use crate::node::{Body, FromLeader, Outbox};
use crate::request::MAX_CALLS;
use crate::state::{State, Version};

/// Confirmed rounds that wait for the leader's own disk.
const MAX_UNAPPLIED_ROUNDS: usize = 16;

#[derive(Default)]
pub(super) struct Rounds {
    /// By the server to answer through.
    waiting: BTreeMap<NodeId, Waiters>,
    in_flight: Option<(ReadRound, BTreeMap<NodeId, Waiters>)>,
    confirmed: VecDeque<(Version, BTreeMap<NodeId, Waiters>)>,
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

    /// True if it began a round.
    pub fn poll(&mut self, consensus: &mut Consensus, out: &mut Outbox) -> bool {
        let state = consensus.state();
        while let Some((index, waiters)) =
            self.confirmed.pop_front_if(|(index, _)| *index <= state.version())
        {
            for (via, Waiters { renewals, reads }) in waiters {
                let renewed = renewals
                    .into_iter()
                    .filter_map(|(node, renewal)| Some((node, answer(state, node, renewal)?)));
                out.send(
                    via,
                    Body::FromLeader(FromLeader { renewed: renewed.collect(), index, reads }),
                );
            }
        }
        let begin = self.in_flight.is_none()
            && !self.waiting.is_empty()
            && self.confirmed.len() < MAX_UNAPPLIED_ROUNDS;
        if begin {
            self.in_flight =
                Some((consensus.start_read_round(), std::mem::take(&mut self.waiting)));
        }
        begin
    }
}

/// From the applied state: a longer lease is granted only once its length has committed.
fn answer(state: &State, node: NodeId, renewal: Renewal) -> Option<Renewed> {
    let lease = state
        .member(node)
        .filter(|member| !member.removed)?
        .live_lease()
        .filter(|lease| lease.id == renewal.lease)?;
    Some(Renewed {
        lease: lease.id,
        sent: renewal.sent,
        length: lease.length,
        terms: lease.terms,
        assignments: state.assignment_version(node),
    })
}
