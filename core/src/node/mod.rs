//! One node: an agent and, if it has the role, a server. This file wires them together, and keeps
//! from both what the floor does not allow or the sender may not say.

#[cfg(test)]
mod tests;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::agent::Agent;
use crate::consensus::StoreError;
use crate::format::Level;
use crate::model::refusal::MembershipRefusal;
use crate::model::{Instant, LogEvent, Mark, NodeId, Now, Peer, earliest};
use crate::rules::membership;
use crate::server::Server;
use crate::state::State;
use crate::wire::{Body, Config, Effect, Input, Message, Outbox, Reply, ToServer, Unavailable};

pub struct Node {
    id: NodeId,
    level: Level,
    agent: Agent,
    server: Option<Server>,
    rng: ChaCha8Rng,
}

/// Why a node cannot start. It has written nothing.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Level(#[from] MembershipRefusal),
}

impl Node {
    pub fn new(config: Config, now: Instant) -> Result<Self, StartError> {
        let release = &config.profile.release;
        // An empty directory has a floor of 0, which means that the node does not know it yet.
        if config.directory.floor > 0 {
            release.check(config.directory.floor)?;
        }
        let level = Level::at_most(release.level);
        let mut rng = ChaCha8Rng::seed_from_u64(config.seed);
        let agent = Agent::new(&config, now, &mut rng);
        let server = config
            .stored
            .map(|stored| Server::new(config.id, level, stored, config.tuning, now, &mut rng));
        let node = Self { id: config.id, level, agent, server: server.transpose()?, rng };
        release.check_reads(node.state().map_or(0, State::floor))?;
        Ok(node)
    }

    pub fn handle(&mut self, now: Now, input: Input, effects: &mut Vec<Effect>) {
        let earlier = effects.len();
        let out = &mut Outbox::new(self.id, effects);
        if let Some(server) = &mut self.server {
            server.consensus.tick(now.monotonic, &mut self.rng);
            server.advance(now, out);
        }
        self.dispatch(input, now, out);
        loop {
            self.poll(now, out);
            let Some(body) = out.next_to_self() else {
                break;
            };
            self.receive(Peer { id: self.id, is_server: true }, body, now, out);
        }
        effects.extract_if(earlier.., |it| self.is_early_request(it)).for_each(drop);
        self.set_floor(&mut effects[earlier..]);
    }

    /// When to send `Input::Timer`, unless another input comes first. The time may be in the past.
    pub fn next_deadline(&self) -> Option<Instant> {
        earliest([self.agent.next_deadline(), self.server.as_ref().and_then(Server::next_deadline)])
    }

    /// What this server has applied.
    pub fn state(&self) -> Option<&State> {
        Some(self.server.as_ref()?.consensus.state())
    }

    /// The state, unless it may be wrong. Nothing that the node tells others may come from any other.
    pub fn served_state(&self) -> Option<&State> {
        let consensus = &self.server.as_ref()?.consensus;
        consensus.serves().then(|| consensus.state())
    }

    /// The leader, as far as this server knows, and its term.
    pub fn leader(&self) -> Option<(NodeId, u64)> {
        let consensus = &self.server.as_ref()?.consensus;
        Some((consensus.leader()?, consensus.term()))
    }

    /// Whether the node has a lease and its current assignments and, if it is a server, knows a
    /// leader.
    pub fn is_ready(&self) -> bool {
        let serves = self.leader().is_some() && self.served_state().is_some();
        self.agent.is_ready() && (self.server.is_none() || serves)
    }

    fn floor(&self) -> Level {
        Level::at_most(self.agent.directory().floor).min(self.level)
    }

    /// Whether a server could not pass the report on, because its sender has heard first that the
    /// floor was raised. Every report is repeated.
    fn is_early_report(&self, message: &Message) -> bool {
        matches!(message.body, Body::ToServer(ToServer::Report(_)))
            && self.floor().admit(message).is_err()
    }

    /// Whether the agent answers routes or assignments of a floor that its directory has yet to tell
    /// of. It will ask again.
    fn is_early_request(&self, effect: &Effect) -> bool {
        matches!(effect, Effect::Send { message, .. }
            if matches!(message.body, Body::ToServer(_)) && self.floor().admit(message).is_err())
    }

    /// Stamps the version floor on the effects. This comes last, because the same input may have
    /// raised the floor and used what that allows.
    fn set_floor(&self, effects: &mut [Effect]) {
        let floor = self.floor();
        for effect in effects {
            match effect {
                Effect::Send { message, .. } => message.floor = floor,
                Effect::Write(write) => write.floor = floor,
                _ => {}
            }
        }
    }

    fn dispatch(&mut self, input: Input, now: Now, out: &mut Outbox) {
        let at = now.monotonic;
        if matches!(&input, Input::Peer { message, .. } if self.is_early_report(message)) {
            return;
        }
        match (input, &mut self.server) {
            (Input::Peer { from, message }, _) => self.receive(from, message.body, now, out),
            (Input::Keeper(notice), _) => self.agent.notice(notice, at, &mut self.rng, out),
            (Input::KeeperGone, _) => self.agent.keeper_gone(),
            (Input::Prepared { epoch, result, declared }, _) => {
                self.agent.prepared(epoch, result, declared)
            }
            (Input::Erased { id, result }, _) => self.agent.erased(id, result, at, out),
            (Input::Engine { answers }, _) => self.agent.set_engine(answers),
            (Input::Census(census), _) => self.agent.took_census(census, at, out),
            (Input::Routed(installed), _) => self.agent.routed(installed, at, out),
            (Input::Named(names), _) => self.agent.named(names),
            (Input::Quiet(epoch), _) => self.agent.quiet(epoch),
            (Input::Mirrored { id, result, sight }, _) => {
                self.agent.mirrored(id, result, sight, at)
            }
            (Input::Copying { id, done, of }, _) => self.agent.copying(id, done, of),
            (Input::Copied { id, result }, _) => self.agent.copied(id, result, at),
            (Input::Lookup(name), _) => self.agent.look_up(name, out),
            (Input::Used(names), _) => self.agent.used(&names, at),
            (Input::Load(load), _) => self.agent.load = Some(load),
            (Input::Certified(validity), _) => self.agent.certified(validity, at),
            (Input::Expelled { by }, _) => {
                if by.is_server && !self.knows_removed(by) {
                    out.effect(Effect::Retire);
                }
            }
            (Input::ShutDown, _) => self.agent.shut_down(at),
            (Input::Leave, Some(server)) => server.consensus.leave(at),
            (Input::Leave, None) => out.effect(Effect::MayStop),
            (Input::Keys(result), Some(server)) => server.keys_done(result, now, out),
            (Input::Authority(result), Some(server)) => server.authority_answered(*result, now),
            (Input::Remembered(table), _) => self.agent.remember(*table, at),
            (Input::Probed { id, result }, _) => self.agent.probed(id, result),
            (Input::PowerFenced { id, result }, Some(server)) => {
                server.power_fenced(id, result, now)
            }
            (Input::Call { id, credential, request }, Some(server))
                if !server.consensus.is_witness() =>
            {
                server.call(id, credential, request, now, out)
            }
            (Input::Call { id, .. }, _) => {
                let reply =
                    Reply::Unavailable { cause: Unavailable::NotAServer, maybe_applied: false };
                out.effect(Effect::Reply(id, reply));
            }
            (Input::Written(result), Some(server)) => server.consensus.written(result, at, out),
            (Input::Computed(result), Some(server)) => server.consensus.job_done(result, out),
            (Input::Timer, _)
            | (
                Input::Written(_)
                | Input::Computed(_)
                | Input::Keys(_)
                | Input::Authority(_)
                | Input::PowerFenced { .. },
                None,
            ) => {}
        }
    }

    fn knows_removed(&self, peer: Peer) -> bool {
        self.served_state().is_some_and(|state| state.is_removed(peer.id))
            || (peer.is_server && self.agent.directory().has_removed(peer.id))
    }

    fn receive(&mut self, from: Peer, body: Body, now: Now, out: &mut Outbox) {
        if self.knows_removed(from) {
            out.mark(Mark::RemovedNodeExpelled);
            return out.effect(if from.id == self.id {
                Effect::Retire
            } else {
                Effect::Expel(from.id)
            });
        }
        let at = now.monotonic;
        let mut ignore =
            |what: &str| out.event(LogEvent::Ignored { from: from.id, what: what.to_owned() });
        match (body, &mut self.server) {
            (Body::ToServer(message), Some(server)) => {
                server.hear_agent(from.id, message, now, out)
            }
            _ if !from.is_server => ignore("only a server may send that"),
            (Body::ToAgent(message), _) => {
                self.agent.receive(from.id, message, at, &mut self.rng, out)
            }
            (_, None) => ignore("this node is not a server"),
            (Body::Raft(message), Some(server)) => {
                server.consensus.receive(from.id, message, at, out)
            }
            (Body::Chunk(chunk), Some(server)) => server.consensus.chunk(from.id, &chunk, out),
            (Body::ChunkAck(ack), Some(server)) => server.consensus.chunk_ack(from.id, ack),
            (Body::Comparison(message), Some(server)) => {
                server.consensus.compare(from.id, message, at, out)
            }
            (Body::ToLeader(message), Some(server)) => {
                server.hear_as_leader(from.id, message, now, out)
            }
            (Body::FromLeader(answers), Some(server)) => server.hear_leader(answers, now, out),
            (Body::Vitals(ticket, vitals), Some(server)) => server.hear_vitals(ticket, vitals, out),
        }
    }

    fn poll(&mut self, now: Now, out: &mut Outbox) {
        if let Some(server) = &mut self.server {
            let servers = self.agent.directory().servers.keys().copied();
            server.consensus.ask_for_a_store(servers, now.monotonic, out);
            server.poll(now, out);
            let state = server.consensus.state();
            if server.consensus.serves()
                && state.head.directory_version > self.agent.directory().version
            {
                self.agent.learn(membership::directory(state), out);
            }
        }
        self.agent.poll(now, out);
    }
}
