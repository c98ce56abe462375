//! The idle connections to one backend.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use hyper::client::conn::http1::SendRequest;

use super::bodies::Upload;

const MAX_IDLE: usize = 256;
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// Each with when it was last used, the latest last.
#[derive(Default)]
pub(in crate::ingress) struct Pool(Mutex<Vec<(SendRequest<Upload>, Instant)>>);

impl Pool {
    /// One that has been idle for less than `most`.
    pub(super) fn take(&self, most: Duration) -> Option<SendRequest<Upload>> {
        let mut idle = self.idle();
        while idle.pop_if(|(sender, _)| sender.is_closed()).is_some() {}
        idle.pop_if(|(_, since)| since.elapsed() < most).map(|(sender, _)| sender)
    }

    pub(super) fn put(&self, sender: SendRequest<Upload>) {
        let (mut idle, now) = (self.idle(), Instant::now());
        if idle.len() >= MAX_IDLE
            || idle.first().is_some_and(|(_, since)| now - *since > IDLE_TIMEOUT)
        {
            idle.remove(0);
        }
        idle.push((sender, now));
    }

    pub fn clear(&self) {
        self.idle().clear();
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(SendRequest<Upload>, Instant)>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}
