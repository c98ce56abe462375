//! Which handshakes to take. Each costs milliseconds on the threads that carry leases, and every
//! worker dials at the same moment when a server dies or returns. Unpaced, handshakes would grow
//! slow, be given up and be tried again, until no node had a connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_HANDSHAKES: usize = 256;
/// Handshakes are let in at this steady pace, and [`BURST`] of them may come ahead of it.
const INTERVAL: Duration = Duration::from_millis(10);
const BURST: u32 = 64;

pub(super) struct Gate {
    pub under_way: Arc<Semaphore>,
    /// When the handshakes that were let in would all have come, at the steady pace.
    caught_up_at: Instant,
}

pub(super) struct Dialler {
    /// Whether the dialler has shown that its address is its own.
    pub proven: bool,
    pub has_server_address: bool,
}

pub(super) enum GateDecision {
    /// The handshake may go on, and keeps the permit for as long as it lasts.
    Admit(OwnedSemaphorePermit),
    AskForProof,
    Refuse,
}

impl Gate {
    pub fn new(now: Instant) -> Self {
        Self { under_way: Arc::new(Semaphore::new(MAX_HANDSHAKES)), caught_up_at: now }
    }

    /// Decides on one handshake. Forged addresses can take no more than half of either bound.
    /// Servers are not paced: the quorum must not wait behind workers.
    pub fn judge(&mut self, dialler: Dialler, now: Instant) -> GateDecision {
        let ahead = self.caught_up_at.saturating_duration_since(now);
        let crowded = self.under_way.available_permits() < MAX_HANDSHAKES / 2
            || ahead >= INTERVAL * BURST / 2;
        if crowded && !dialler.proven {
            return GateDecision::AskForProof;
        }
        if ahead >= INTERVAL * BURST && !dialler.has_server_address {
            return GateDecision::Refuse;
        }
        let Ok(permit) = self.under_way.clone().try_acquire_owned() else {
            return GateDecision::Refuse;
        };
        self.caught_up_at = now + ahead + INTERVAL;
        GateDecision::Admit(permit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Dials until a handshake is not let in, and returns those that were.
    fn admitted(gate: &mut Gate, proven: bool, is_server: bool, now: Instant) -> Vec<GateDecision> {
        let next = || gate.judge(Dialler { proven, has_server_address: is_server }, now);
        std::iter::repeat_with(next).take_while(|it| matches!(it, GateDecision::Admit(_))).collect()
    }

    #[test]
    fn a_crowd_of_workers_is_let_in_at_a_pace_and_servers_pass_it() {
        let now = Instant::now();
        let gate = &mut Gate::new(now);
        assert_eq!(admitted(gate, false, true, now).len(), 32);
        assert_eq!(admitted(gate, true, false, now).len(), 32);
        let later = now + Duration::from_millis(100);
        assert_eq!(admitted(gate, true, false, later).len(), 10);
        assert!(!admitted(gate, true, true, later).is_empty());
    }
}
