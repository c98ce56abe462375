//! When a node gets the changes to its assignments.
//!
//! Each update sets its node to work and brings reports, so the pace of a server's updates is that of
//! a large start. With no limit to it, renewals would wait behind that work until leases ran out.
//!
//! A short burst goes at once. Beyond that, nodes take turns, and each one's changes gather meanwhile.
//! The turns slow down when heartbeats come late, which is the first sign that something has too much
//! to do, be it this server, the network or the nodes.

use std::collections::VecDeque;
use std::time::Duration;

use crate::model::{Instant, NodeId, RENEW_INTERVAL};

/// After a pause, the turns of this much time go at once.
const BURST: Duration = Duration::from_millis(128);
/// To tell of this many epochs costs about as much as one more update.
const EPOCHS_PER_TURN: u32 = 10;
/// More changes are likely to follow unless the log has not grown for `QUIET`. Until then, a turn is this
/// many times as long, unless its node has already waited for `GATHERING`.
const EARLY_SLOWDOWN: u32 = 4;
const QUIET: Duration = Duration::from_millis(30);
const GATHERING: Duration = Duration::from_millis(300);
/// Heartbeats that are this late make a turn twice as long. It grows with the square of their lateness.
const LATE: Duration = Duration::from_millis(10);
const STRAINED_SLOWDOWN: u32 = 10;
/// Even a network that is never steady lets the feed go on.
const MAX_SLOWDOWN: u32 = 32;
/// A heartbeat that was lost counts as this late, so that one bad link among many counts for little.
const MAX_LATENESS: Duration = Duration::from_millis(200);
/// The average of lateness is over about this many heartbeats.
const SAMPLES: u32 = 64;

pub(super) struct Pace {
    interval: Duration,
    /// The nodes that have changes to come, each with the time of the first.
    waiting: VecDeque<(Instant, NodeId)>,
    /// At its rate, the server would by this time have sent all that it has.
    even_at: Instant,
    log_grew: Instant,
    /// A moving average of how late heartbeats come.
    lateness: Duration,
}

impl Pace {
    pub fn new(updates_per_second: u32) -> Self {
        Self {
            interval: Duration::from_secs(1) / updates_per_second,
            waiting: VecDeque::new(),
            even_at: Instant::ZERO,
            log_grew: Instant::ZERO,
            lateness: Duration::ZERO,
        }
    }

    pub fn log_grew(&mut self, now: Instant) {
        self.log_grew = now;
    }

    /// A node's heartbeat has come this long after its last.
    pub fn heard(&mut self, gap: Duration) {
        let late = gap.saturating_sub(RENEW_INTERVAL).min(MAX_LATENESS);
        self.lateness = (self.lateness * (SAMPLES - 1) + late) / SAMPLES;
    }

    pub fn push(&mut self, node: NodeId, now: Instant) {
        self.waiting.push_back((now, node));
    }

    /// The next node to update, if its time has come. `epochs` says how much a node has to be told.
    pub fn pop(&mut self, now: Instant, epochs: impl Fn(NodeId) -> usize) -> Option<NodeId> {
        self.next_deadline().filter(|&at| at <= now)?;
        let (since, node) = self.waiting.pop_front()?;
        let is_early = now < (self.log_grew + QUIET).min(since + GATHERING);
        let turn = self.interval * self.slowdown().max(if is_early { EARLY_SLOWDOWN } else { 1 });
        self.even_at = self.even_at.max(now) + turn + turn * epochs(node) as u32 / EPOCHS_PER_TURN;
        Some(node)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.waiting.front().map(|_| self.even_at - BURST)
    }

    /// Whether nodes wait for their turn, and those turns have been slowed a great deal.
    pub fn is_strained(&self) -> bool {
        !self.waiting.is_empty() && self.slowdown() >= STRAINED_SLOWDOWN
    }

    fn slowdown(&self) -> u32 {
        let squared = self.lateness.as_micros().pow(2) / LATE.as_micros().pow(2);
        (1 + squared as u32).min(MAX_SLOWDOWN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 5,000 nodes with so many `epochs` each have been updated after so many `millis`.
    fn updated(mut pace: Pace, epochs: usize, log_grows: bool, millis: u64) -> usize {
        let at = |millis| Instant::ZERO + Duration::from_secs(1) + Duration::from_millis(millis);
        (0..5000).for_each(|node| pace.push(NodeId(node), at(0)));
        let turns = (0..=millis).map(at).map(|now| {
            pace.log_grew(if log_grows { now } else { Instant::ZERO });
            std::iter::from_fn(|| pace.pop(now, |_| epochs)).count()
        });
        turns.sum()
    }

    fn with_lateness(millis: u64) -> Pace {
        let mut pace = Pace::new(1000);
        (0..1000).for_each(|_| pace.heard(RENEW_INTERVAL + Duration::from_millis(millis)));
        pace
    }

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_a_rate_that_counts_epochs_too() {
        assert_eq!(updated(Pace::new(1000), 0, false, 0), 129);
        assert_eq!(updated(Pace::new(1000), 0, false, 1000), 1129);
        assert_eq!(updated(Pace::new(1000), 90, false, 1000), 113);
    }

    #[test]
    fn a_growing_log_slows_the_turns_only_of_nodes_that_have_not_waited_long() {
        assert_eq!(updated(Pace::new(1000), 0, true, 299), 107);
        assert_eq!(updated(Pace::new(1000), 0, true, 1300), 107 + 1001);
    }

    #[test]
    fn late_heartbeats_slow_the_turns_and_never_stop_them() {
        let rates = [5, 21, 10_000].map(|late| updated(with_lateness(late), 0, false, 1000));
        assert_eq!(rates, [1129, 226, 36]);
    }

    #[test]
    fn a_feed_is_strained_only_while_heartbeats_are_late_and_nodes_wait() {
        for (late, expected) in [(20, false), (40, true)] {
            let mut pace = with_lateness(late);
            assert!(!pace.is_strained());
            pace.push(NodeId(1), Instant::ZERO);
            assert_eq!(pace.is_strained(), expected);
        }
    }
}
