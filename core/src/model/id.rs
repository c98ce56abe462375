//! Numbers that name things. Each has a type of its own, so that none can be passed for another.

use std::ops::Add;
use std::time::Duration;

/// Declares a number that cannot be confused with another.
macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name(pub $inner);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// Events are numbered from 1, with no gaps.
    EventId(u64)
}

number! {
    /// The number of a cluster key. The first is 1, and each rotation adds one.
    Generation(u32)
}

number! {
    /// The index of the entry that granted a lease.
    LeaseId(u64)
}

/// The id of the node that founds a cluster.
pub const FOUNDER: NodeId = NodeId(1);

number! {
    NodeId(u64)
}

number! {
    /// Names one placement. Epochs only grow, so a workload can use its own as a fencing token.
    Epoch(u64)
}

number! {
    OrchestrationId(u64)
}

number! {
    /// The index of the entry that queued a group.
    QueueId(u64)
}

number! {
    /// The shell's handle for one open call. Each call gets exactly one reply.
    CallId(u64)
}

number! {
    /// The client chooses this id, and keeps it for every retry of the same change.
    RequestId(u128)
}

number! {
    ReservationId(u64)
}

number! {
    /// Pairs a read with the leader's answer. Tickets start at a random number, so that an answer
    /// meant for an earlier run of this server matches nothing.
    ReadTicket(u64)
}

number! {
    /// A log index, as the version of what its entry wrote.
    Version(u64)
}

number! {
    /// Milliseconds since 1970, by a clock that may step either way.
    WallTime(i64)
}

number! {
    /// The index of the entry that created a volume.
    VolumeId(u64)
}

number! {
    WorkloadId(u64)
}

impl Add<Duration> for WallTime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}
