//! Which handshakes to take. Each costs milliseconds on the threads that carry leases, and every
//! worker dials at the same moment when a server dies or returns. Unpaced, handshakes would grow
//! slow, be given up and be tried again, until no node had a connection.

use std::time::Duration;

use crate::model::Instant;

/// Either end gives a handshake up after this.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_HANDSHAKES: usize = 256;
/// The steady pace is one handshake in this time.
const INTERVAL: Duration = Duration::from_millis(10);
/// This many handshakes may come ahead of the steady pace.
const BURST: u32 = 64;

#[derive(Default)]
pub struct Gate {
    under_way: usize,
    /// When the handshakes that were let in would all have come, at the steady pace.
    caught_up_at: Instant,
}

/// What is known of a dial before its handshake.
#[derive(Clone, Copy, Debug)]
pub struct Visitor {
    /// Whether it has shown that its address is its own.
    pub proven: bool,
    pub has_server_address: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reception {
    /// Call [`Gate::finished`] when the handshake ends, however it ends.
    Admit,
    AskForProof,
    Refuse,
}

impl Gate {
    /// Forged addresses can take no more than half of either bound. Servers are not paced: the
    /// quorum must not wait behind workers.
    pub fn receive(&mut self, visitor: Visitor, now: Instant) -> Reception {
        let ahead = self.caught_up_at.since(now);
        let crowded = self.under_way > MAX_HANDSHAKES / 2 || ahead >= INTERVAL * BURST / 2;
        if crowded && !visitor.proven {
            return Reception::AskForProof;
        }
        let too_soon = ahead >= INTERVAL * BURST && !visitor.has_server_address;
        if too_soon || self.under_way >= MAX_HANDSHAKES {
            return Reception::Refuse;
        }
        self.under_way += 1;
        self.caught_up_at = now + ahead + INTERVAL;
        Reception::Admit
    }

    pub fn finished(&mut self) {
        self.under_way = self.under_way.checked_sub(1).expect("each handshake ends once");
    }
}
