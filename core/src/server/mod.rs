//! A server: consensus, its clients' calls, its workers' traffic and, while it leads, the office.

mod calls;
mod feed;
mod relay;

use std::collections::BTreeMap;

use rand::RngCore;

pub use feed::endpoints;
#[cfg(test)]
pub(crate) use feed::table_update;

use crate::consensus::{Consensus, StoreError, Stored, Tuning};
use crate::format::Level;
use crate::leader::{Custodian, Office};
use crate::model::{
    CallId, ClusterClock, Instant, LogEvent, NodeId, Now, ReadTicket, TokenHash, Vitals, WallTime,
    earliest,
};
use crate::rules::certificate::AuthorityResult;
use crate::rules::keys::KeyResult;
use crate::state::State;
use crate::state::routing::CertificateId;
use crate::wire::{
    Body, Effect, FenceId, FromLeader, MAX_CALLS, Outbox, Request, ToAgent, ToLeader, ToServer,
};
use calls::{Calls, Standpoint};
use feed::Feed;
use relay::Relay;

pub(crate) struct Server {
    pub consensus: Consensus<State>,
    calls: Calls,
    relay: Relay,
    feed: Feed,
    custodian: Custodian,
    office: Option<Office>,
    /// What came for a leader that has been elected and has yet to open its office.
    lobby: Vec<(NodeId, ToLeader)>,
    clock: ClusterClock,
    leader: Option<(NodeId, u64)>,
}

impl Server {
    pub fn new(
        id: NodeId,
        level: Level,
        stored: Stored,
        tuning: Tuning,
        now: Instant,
        rng: &mut impl RngCore,
    ) -> Result<Self, StoreError> {
        let consensus = Consensus::<State>::new(id, level, stored, tuning, now, rng)?;
        Ok(Self {
            clock: ClusterClock { stamp: consensus.state().time(), seen: now },
            consensus,
            calls: Calls::new(rng.next_u64()),
            relay: Relay::default(),
            feed: Feed::new(tuning.updates_per_second),
            custodian: Custodian::new(id),
            office: None,
            lobby: Vec::new(),
            leader: None,
        })
    }

    pub fn call(
        &mut self,
        id: CallId,
        credential: TokenHash,
        request: Request,
        now: Now,
        out: &mut Outbox,
    ) {
        self.calls.open(
            id,
            credential,
            request,
            view(&self.consensus, &self.feed, now.wall),
            now.monotonic,
            out,
        );
    }

    pub fn hear_agent(&mut self, node: NodeId, message: ToServer, now: Now, out: &mut Outbox) {
        // An agent that gets no answer turns to another server.
        if !self.consensus.serves() || self.consensus.is_witness() {
            return;
        }
        let state = self.consensus.state();
        match message {
            ToServer::Secrets(epochs) => self.custodian.deliver(node, &epochs, state, out),
            ToServer::RouteSecrets(asked) => {
                let asked = asked.into_iter().map(|(user, it)| (user, CertificateId::Secret(it)));
                self.custodian.deliver_for_routes(node, asked, state, out)
            }
            ToServer::Issued(asked) => {
                let asked = asked.into_iter().map(|(user, it)| (user, CertificateId::Issued(it)));
                self.custodian.deliver_for_routes(node, asked, state, out)
            }
            ToServer::Lookup(name) => {
                let endpoints = self::endpoints(state, &name);
                out.send(node, Body::ToAgent(ToAgent::Endpoints(name, endpoints)));
            }
            ToServer::Certificate => self.custodian.certify(node, state, now.wall, out),
            ToServer::Heartbeat(heartbeat) => {
                heartbeat.renewal.into_iter().for_each(|renewal| self.relay.push(node, renewal));
                self.feed.heartbeat(node, &heartbeat, state, now.monotonic, out);
            }
            ToServer::Report(report) => {
                if let Some(leader) = self.consensus.leader() {
                    out.send(leader, Body::ToLeader(ToLeader::Report(node, report)));
                }
            }
        }
    }

    pub fn hear_as_leader(&mut self, via: NodeId, message: ToLeader, now: Now, out: &mut Outbox) {
        match &mut self.office {
            Some(office) => office.receive(via, message, self.consensus.state(), now, out),
            None if self.consensus.is_leader() && self.lobby.len() < MAX_CALLS => {
                self.lobby.push((via, message))
            }
            None => {}
        }
    }

    pub fn hear_leader(&mut self, answers: FromLeader, now: Now, out: &mut Outbox) {
        for (node, renewed) in answers.renewed {
            out.send(node, Body::ToAgent(ToAgent::Renewed(renewed)));
        }
        for ticket in answers.reads {
            self.calls.read_confirmed(
                ticket,
                answers.index,
                view(&self.consensus, &self.feed, now.wall),
                now.monotonic,
                out,
            );
        }
    }

    pub fn hear_vitals(
        &mut self,
        ticket: ReadTicket,
        vitals: BTreeMap<NodeId, Vitals>,
        out: &mut Outbox,
    ) {
        self.calls.vitals(ticket, vitals, out);
    }

    pub fn keys_done(&mut self, result: KeyResult, now: Now, out: &mut Outbox) {
        if !self.consensus.serves() {
            return self.custodian.abandon();
        }
        if let (Some(keyring), Some(office)) =
            (self.custodian.finish(result, out), &mut self.office)
        {
            office.rotated(keyring, now, out);
        }
    }

    pub fn authority_answered(&mut self, result: AuthorityResult, now: Now) {
        if let Some(office) = &mut self.office {
            office.authority_answered(result, now);
        }
    }

    pub fn power_fenced(&mut self, id: FenceId, result: Result<(), String>, now: Now) {
        self.office.iter_mut().for_each(|office| office.power_fenced(id, result.clone(), now));
    }

    /// Follows up whatever the last input set going.
    pub fn poll(&mut self, now: Now, out: &mut Outbox) {
        self.advance(now, out);
        while self
            .office
            .as_mut()
            .is_some_and(|office| office.poll(&mut self.consensus, &mut self.custodian, now, out))
        {
            self.advance(now, out);
            // The rest comes at the next deadline, which is now, once other inputs have had a turn.
            if self.office.as_ref().is_some_and(Office::is_busy) {
                break;
            }
        }
        self.feed.poll(self.consensus.state(), now.monotonic, out);
        self.relay.flush(self.consensus.leader(), now.monotonic, out);
        self.calls.poll(view(&self.consensus, &self.feed, now.wall), now.monotonic, out);
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        earliest([
            self.consensus.next_deadline(),
            self.calls.next_deadline(),
            self.feed.next_deadline(),
            self.relay.next_deadline(self.consensus.leader()),
            self.office.as_ref().and_then(Office::next_deadline),
        ])
    }

    /// Applies what has committed, and opens or closes the office to match.
    pub fn advance(&mut self, now: Now, out: &mut Outbox) {
        let before = self.consensus.state().version();
        let advanced = self.consensus.advance(now.monotonic, out);
        let (consensus, state) = (&self.consensus, self.consensus.state());
        if advanced.replaced || !consensus.serves() {
            self.feed.reset();
        }
        if state.version() != before && consensus.serves() {
            self.feed.push(&advanced.changes, state, now.monotonic, out);
            for &node in advanced.changes.nodes.iter().filter(|&&node| state.is_removed(node)) {
                out.effect(if node == consensus.id() {
                    Effect::Retire
                } else {
                    Effect::Expel(node)
                });
            }
        }
        if state.time() > self.clock.stamp {
            self.clock = ClusterClock { stamp: state.time(), seen: now.monotonic };
        }
        let leader = view(consensus, &self.feed, now.wall).leader;
        if std::mem::replace(&mut self.leader, leader) != leader {
            self.lobby.clear();
            if let Some((leader, term)) = leader {
                out.event(LogEvent::Leader { leader, term });
            }
        }

        self.office.take_if(|office| !consensus.may_decide() || office.term != consensus.term());
        if let Some(office) = &mut self.office {
            advanced
                .reads
                .into_iter()
                .for_each(|(round, index)| office.rounds.confirm(round, index));
        } else if consensus.may_decide() && consensus.has_applied_its_log() {
            let office = self.office.insert(Office::open(consensus, self.clock, now.monotonic));
            for (via, message) in self.lobby.drain(..) {
                office.receive(via, message, state, now, out);
            }
        }
    }
}

fn view<'a>(consensus: &'a Consensus<State>, feed: &Feed, wall: WallTime) -> Standpoint<'a> {
    Standpoint {
        wall,
        state: consensus.state(),
        leader: consensus.leader().map(|leader| (leader, consensus.term())),
        disk_failing: consensus.is_disk_failing(),
        serves: consensus.serves(),
        is_strained: feed.is_strained(),
    }
}
