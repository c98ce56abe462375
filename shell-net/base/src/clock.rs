//! The machine's clocks, as the core wants them. A node and its keeper read the same
//! `CLOCK_BOOTTIME`, which runs on through a suspend, so a deadline means the same to both.

use std::time::Duration;

use berth_core::model::{Instant, Now, WallTime};
use rustix::time::{ClockId, clock_gettime};

pub fn now() -> Now {
    let wall = clock_gettime(ClockId::Realtime);
    Now { monotonic: monotonic(), wall: WallTime(wall.tv_sec * 1000 + wall.tv_nsec / 1_000_000) }
}

/// Reads one clock and not two, for what is done with every request.
#[inline]
pub fn monotonic() -> Instant {
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime));
    Instant::ZERO + uptime.expect("the time since boot is not negative")
}

/// Awaits `work`, or returns `None` if the deadline comes first. Work that is ready wins over a
/// deadline that has passed.
pub async fn before<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    let passed = async {
        match deadline.map(|at| at.since(now().monotonic)) {
            // Other tasks need a turn even while the caller always has something due.
            Some(wait) if wait.is_zero() => tokio::task::yield_now().await,
            Some(wait) => tokio::time::sleep(wait).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        biased;
        done = work => Some(done),
        () = passed => None,
    }
}
