//! The machine's clocks, as the core wants them. A node and its keeper read the same
//! `CLOCK_BOOTTIME`, which runs on through a suspend, so a deadline means the same to both.

use std::time::Duration;

use berth_core::time::{Instant, Now, WallTime};
use rustix::time::{ClockId, clock_gettime};

pub fn now() -> Now {
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime));
    let wall = clock_gettime(ClockId::Realtime);
    Now {
        monotonic: Instant::ZERO + uptime.expect("the time since boot is not negative"),
        wall: WallTime(wall.tv_sec * 1000 + wall.tv_nsec / 1_000_000),
    }
}
