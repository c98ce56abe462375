//! A machine's monotonic clock, which its node and keeper share. True time is the slowest clock, so
//! drift within the bound makes one fast.

use std::time::Duration;

use berth_core::model::Instant;
use rand::Rng;

pub(crate) struct Clock {
    /// A true time, and what the clock read then.
    anchor: (Duration, Instant),
    speed_percent: u32,
}

impl Clock {
    pub fn booted(now: Duration, rng: &mut impl Rng) -> Self {
        let uptime = Duration::from_millis(rng.random_range(1..100_000));
        Self { anchor: (now, Instant::ZERO + uptime), speed_percent: 100 }
    }

    pub fn read(&self, now: Duration) -> Instant {
        self.anchor.1 + (now - self.anchor.0) * self.speed_percent / 100
    }

    /// The true time by which the clock has passed `instant`, at its present speed.
    pub fn when(&self, instant: Instant) -> Duration {
        let ahead = instant.since(self.anchor.1) * 100 / self.speed_percent;
        self.anchor.0 + ahead + Duration::from_nanos(2)
    }

    pub fn set_drift(&mut self, now: Duration, percent: i16) {
        self.anchor = (now, self.read(now));
        self.speed_percent = 100u32.saturating_add_signed(percent.into());
    }
}
