//! The three kinds of time. Leases run on [`Instant`], replicated deadlines on [`ClusterTime`], and
//! [`WallTime`] is for people, schedules and the ends of credentials.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::WallTime;

/// The time of an input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Now {
    pub monotonic: Instant,
    pub wall: WallTime,
}

macro_rules! monotonic {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(u64);

        impl $name {
            pub const ZERO: Self = Self(0);

            /// The time since `earlier`, or zero if that is not earlier.
            pub fn since(self, earlier: Self) -> Duration {
                Duration::from_nanos(self.0.saturating_sub(earlier.0))
            }
        }

        impl Add<Duration> for $name {
            type Output = Self;

            fn add(self, span: Duration) -> Self {
                Self(self.0.saturating_add(span.as_nanos().try_into().unwrap_or(u64::MAX)))
            }
        }
    };
}

monotonic! {
    /// A reading of one machine's `CLOCK_BOOTTIME`, which its node and its keeper share.
    Instant
}

monotonic! {
    /// Time as the log tells it. It never goes back, and stands still while no server runs.
    ClusterTime
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_nanos().try_into().unwrap_or(u64::MAX)))
    }
}

impl Instant {
    /// For keeping it in an atomic.
    pub(crate) fn nanos(self) -> u64 {
        self.0
    }
}

/// Cluster time between entries: a stamp, plus the local time since it was seen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClusterClock {
    pub stamp: ClusterTime,
    pub seen: Instant,
}

impl ClusterClock {
    pub fn read(self, now: Instant) -> ClusterTime {
        self.stamp + now.since(self.seen)
    }

    pub fn instant_of(self, time: ClusterTime) -> Instant {
        self.seen + time.since(self.stamp)
    }
}

pub(crate) fn earliest<T: Ord>(deadlines: impl IntoIterator<Item = Option<T>>) -> Option<T> {
    deadlines.into_iter().flatten().min()
}

/// `first`, doubled for each of `failures`, up to `most`.
pub(crate) fn backoff(first: Duration, most: Duration, failures: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures)).min(most)
}
