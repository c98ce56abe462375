//! The idle connections to one backend.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use hyper::client::conn::http1::SendRequest;

use super::bodies::Upload;
use crate::proxy::lanes;

/// Each lane keeps at most this many idle connections to one backend.
const MAX_IDLE: usize = 128;
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Idle connections, each with when it was last used, and the latest last.
type Idle = Vec<(SendRequest<Upload>, Instant)>;

/// A backend's idle connections, kept apart by the lane that made them.
pub(crate) struct IdleConnections(Box<[Mutex<Idle>]>);

impl Default for IdleConnections {
    fn default() -> Self {
        Self((0..*lanes::COUNT).map(|_| Mutex::default()).collect())
    }
}

impl IdleConnections {
    /// Takes a connection that has been idle for less than `most`.
    pub(super) fn take(&self, most: Duration) -> Option<SendRequest<Upload>> {
        let mut idle = self.idle(lanes::current());
        while idle.pop_if(|(sender, _)| sender.is_closed()).is_some() {}
        idle.pop_if(|(_, since)| since.elapsed() < most).map(|(sender, _)| sender)
    }

    pub(super) fn put(&self, sender: SendRequest<Upload>) {
        let (mut idle, now) = (self.idle(lanes::current()), Instant::now());
        if idle.len() >= MAX_IDLE
            || idle.first().is_some_and(|(_, since)| now - *since > IDLE_TIMEOUT)
        {
            idle.remove(0);
        }
        idle.push((sender, now));
    }

    pub fn clear(&self) {
        (0..self.0.len()).for_each(|lane| self.idle(lane).clear());
    }

    fn idle(&self, lane: usize) -> MutexGuard<'_, Idle> {
        self.0[lane].lock().expect("nothing panics under this lock")
    }
}
