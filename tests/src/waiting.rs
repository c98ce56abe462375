//! Waiting for a condition, which is how a test waits for anything.

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Far more than anything needs, even on a busy machine. Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Looks until `judge` finds something in what it sees, and shows the last look if it never does.
#[track_caller]
pub fn wait_for<S: Debug, T>(
    what: &str,
    mut look: impl FnMut() -> S,
    mut judge: impl FnMut(&S) -> Option<T>,
) -> T {
    let start = Instant::now();
    loop {
        let seen = look();
        if let Some(found) = judge(&seen) {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}; last seen: {seen:#?}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

#[track_caller]
pub fn wait_until<S: Debug>(what: &str, look: impl FnMut() -> S, holds: impl Fn(&S) -> bool) {
    wait_for(what, look, |seen| holds(seen).then_some(()));
}
