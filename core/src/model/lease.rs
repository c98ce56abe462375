//! Leases: a node may run fenced instances only until its lease's deadline, and the leader hands
//! them to another node only after it.
//!
//! The worker counts from the moment that it sent a renewal, and the leader from the later moment
//! that it received one, plus margins.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ClusterTime, Epoch, Instant, LeaseId, Load, MAX_ELECTION, Version};

pub const DEFAULT_LEASE: Duration = Duration::from_secs(4);
pub const RENEW_INTERVAL: Duration = Duration::from_millis(500);
/// The time allowed for a worker to find and reach another server.
const REDIAL: Duration = Duration::from_millis(900);
pub(crate) const MIN_LEASE: Duration =
    RENEW_INTERVAL.saturating_add(MAX_ELECTION.saturating_mul(2)).saturating_add(REDIAL);
pub(crate) const MAX_LEASE: Duration = Duration::from_secs(60 * 60);
/// How much faster one machine's monotonic clock may run than another's.
pub const MAX_DRIFT_PERCENT: u32 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Length {
    Bounded(Duration),
    /// The lease has no end, because in a cluster of one node nobody could take over.
    Unbounded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub id: LeaseId,
    /// The agent that asked chose this number, which is how it knows the lease for its own.
    pub(crate) nonce: u64,
    /// How long each renewal makes the lease last.
    pub length: Length,
    /// The version at which `length` was set.
    pub(crate) terms: Version,
    /// The longest length that the keeper may still be going by, since earlier terms may have been
    /// longer. The leader waits this long before it expires the lease.
    pub longest: Length,
    /// A maintenance has set the terms, and the keeper has yet to acknowledge them.
    pub(crate) awaits_keeper: bool,
    pub expired_at: Option<ClusterTime>,
}

/// A node's request for a new lease. It promises that nothing fenced runs under `after` or any
/// earlier lease, and that nothing ever will, except what is `lingering`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Acquire {
    pub after: Option<LeaseId>,
    pub nonce: u64,
    /// The age of the keeper. What an earlier keeper ran has been dying for at least this long.
    pub keeper_age: Duration,
    /// The epochs of fenced resources whose stop has failed. Their workloads' grants stay.
    pub lingering: Vec<Epoch>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Renewal {
    pub lease: LeaseId,
    /// When the renewal was sent, by the worker's clock.
    pub sent: Instant,
    /// The newest terms that the worker's keeper has acknowledged.
    pub terms: Version,
    pub load: Option<Load>,
}

/// The leader's yes to a renewal. It never says no: the assignments show a lease that has ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Renewed {
    pub lease: LeaseId,
    pub sent: Instant,
    pub length: Length,
    pub terms: Version,
    /// The version of the node's assignments when the leader answered.
    pub assignments: Version,
}

impl Lease {
    /// Whether a restore or a recovery has put this, already expired, in place of the node's own.
    pub fn is_of_revival(&self) -> bool {
        self.id.0 > self.terms.0
    }

    /// Whether the keeper's acknowledgement of the lease's terms is worth a log entry.
    pub(crate) fn is_unsettled(self) -> bool {
        self.longest > self.length || self.awaits_keeper
    }
}

impl Length {
    /// When a lease that counts from `start` ends.
    pub(crate) fn after(self, start: Instant) -> Option<Instant> {
        match self {
            Self::Bounded(length) => Some(start + length),
            Self::Unbounded => None,
        }
    }
}

/// A span on another machine's clock is over once this much has passed on ours.
pub(crate) fn with_drift(span: Duration) -> Duration {
    span + span * MAX_DRIFT_PERCENT / 100
}
