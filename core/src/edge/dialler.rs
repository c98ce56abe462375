//! When to dial a server, and which messages wait for the connection. Nothing here retries: the
//! node sends again what matters, and that is what starts the next dial.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::model::{Directory, Instant, NodeId};

/// A server is dialled this often without waiting for earlier dials, so one that is backing off
/// does not delay the next, and a slow one can still finish.
const DIAL_INTERVAL: Duration = Duration::from_millis(200);
/// A server that is too busy for a handshake is left alone for a random time of up to this.
const MAX_DEFERENCE: Duration = Duration::from_secs(3);
/// How long a message waits for a connection.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// At most this many messages wait for one server. More are dropped.
const MAX_WAITING: usize = 1024;

/// Only servers are dialled. `M` is a message, in whatever form the shell sends it.
pub struct Dialler<M> {
    servers: BTreeMap<NodeId, Server<M>>,
    rng: ChaCha8Rng,
}

struct Server<M> {
    address: SocketAddr,
    next_dial: Instant,
    waiting: VecDeque<(Instant, M)>,
}

impl<M> Dialler<M> {
    /// Each node needs a seed of its own, or those that were refused together would return together.
    pub fn new(seed: u64) -> Self {
        Self { servers: BTreeMap::new(), rng: ChaCha8Rng::seed_from_u64(seed) }
    }

    /// A server that has moved starts afresh, like a new one.
    pub fn learn(&mut self, directory: &Directory) {
        self.servers.retain(|id, server| directory.servers.get(id) == Some(&server.address));
        for (&id, &address) in &directory.servers {
            let new = Server { address, next_dial: Instant::ZERO, waiting: VecDeque::new() };
            self.servers.entry(id).or_insert(new);
        }
    }

    pub fn is_server_address(&self, address: SocketAddr) -> bool {
        self.servers.values().any(|server| server.address == address)
    }

    /// Takes a message for a node to which there is no connection. One for a worker is dropped.
    pub fn defer(&mut self, to: NodeId, message: M, now: Instant) {
        let Some(server) = self.servers.get_mut(&to) else { return };
        server.forget_stale(now);
        if server.waiting.len() < MAX_WAITING {
            server.waiting.push_back((now, message));
        }
    }

    /// Returns the address to dial now, if any, for a node to which there is no connection.
    pub fn dial(&mut self, to: NodeId, now: Instant) -> Option<SocketAddr> {
        let server = self.servers.get_mut(&to).filter(|server| server.next_dial <= now)?;
        server.next_dial = now + DIAL_INTERVAL;
        Some(server.address)
    }

    /// The server had no room for a handshake, and there is still no connection to it.
    pub fn refused(&mut self, by: NodeId, now: Instant) {
        if let Some(server) = self.servers.get_mut(&by) {
            server.next_dial = now + self.rng.random_range(Duration::ZERO..=MAX_DEFERENCE);
        }
    }

    /// A connection has opened, from either end. Returns the messages to send over it, in order.
    pub fn connected(&mut self, to: NodeId, now: Instant) -> Vec<M> {
        let Some(server) = self.servers.get_mut(&to) else { return Vec::new() };
        server.forget_stale(now);
        std::mem::take(&mut server.waiting).into_iter().map(|(_, message)| message).collect()
    }
}

impl<M> Server<M> {
    fn forget_stale(&mut self, now: Instant) {
        while self.waiting.pop_front_if(|(since, _)| now.since(*since) > MAX_WAIT).is_some() {}
    }
}
