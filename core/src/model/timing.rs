//! The delays of Raft and of the keeper from which the margins of a lease are worked out.

use std::time::Duration;

/// How long after the deadline the keeper kills itself, should it be frozen. This is part of every
/// grant's kill margin.
pub(crate) const SELF_KILL_DELAY: Duration = Duration::from_millis(100);
/// How long past its lifetime the kernel may keep an address. Linux looks at most once a second,
/// and may round that up by a quarter of a second. This is part of the kill margin of a grant that
/// has an address.
pub(crate) const ADDRESS_LINGER: Duration = Duration::from_millis(1250);
pub(crate) const TICK_MILLIS: u64 = 10;
pub(crate) const ELECTION_TICKS: std::ops::Range<usize> = 40..80;
/// The longest that a voter waits for a leader before it stands.
pub const MAX_ELECTION: Duration = span(ELECTION_TICKS.end);

pub(crate) const fn span(ticks: usize) -> Duration {
    Duration::from_millis(TICK_MILLIS * ticks as u64)
}
