//! What a node tells of itself: events for an operator's log, and marks for the simulator.

use std::fmt;

use super::{Epoch, Exit, FullName, LeaseId, Locked, NodeId, NodeName};
use crate::format::FormatError;

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum LogEvent {
    Leader {
        leader: NodeId,
        term: u64,
    },
    LeaseAcquired(LeaseId),
    LeaseLapsed(LeaseId),
    ExpiryProposed(NodeName),
    Starting {
        workload: FullName,
        slot: u32,
        epoch: Epoch,
    },
    Exited {
        epoch: Epoch,
        exit: Exit,
    },
    DiskFailing(String),
    DiskRecovered,
    CannotErase {
        cause: String,
    },
    /// A peer's message was refused.
    Ignored {
        from: NodeId,
        what: String,
    },
    CannotApply {
        index: u64,
        error: FormatError,
    },
    Locked(Locked),
    StateDisputed {
        index: u64,
    },
    StateOutvoted {
        index: u64,
    },
    StateTrusted,
}

/// A rare branch was taken. A sweep that never reaches one of these has not tested it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumIter,
)]
#[strum(serialize_all = "snake_case")]
pub enum Mark {
    AdmittedFromQueue,
    AnchorConfirmed,
    AnchorLifted,
    AssignmentsResent,
    ContactSwapped,
    DuplicateRequestDropped,
    HandedOverForOutvotedState,
    HandedOverForSlowDisk,
    HandedOverToBeRemoved,
    HeldWritesFailed,
    HeldWritesResumed,
    HoldAbandoned,
    HoldRenewedByWorker,
    ImageOvertaken,
    KeyRotationOvertaken,
    KilledForFailedDemotion,
    LeaseLowered,
    LeaseResumed,
    LogCompacted,
    LogOverwritten,
    MaintenanceRanOut,
    MonitorActionFellBack,
    OrderTakenOver,
    PlacementDeferredForPriority,
    RemovedNodeExpelled,
    RenewalOfEndedLease,
    ReservationExpired,
    RestartBudgetRefilled,
    RestartBudgetSpent,
    RestartedInPlace,
    RetryGotFirstOutcome,
    RouteRetried,
    SavedRoutesInstalled,
    SnapshotAbandoned,
    SnapshotChunkResent,
    SnapshotInstalled,
    StartHoldExpired,
    StartRolledBack,
    StateMended,
    StopAwaitedConnections,
    StopAwaitedWithdrawal,
    StoreMended,
    TakeoverVetoed,
    TreeAdopted,
    UpdateAwaitedItsTurn,
    VoterDemoted,
    WaitedForFreshAssignments,
    WaitedForVolume,
    WithdrawalTimedOut,
    WitnessHandedOver,
    WorkloadExpired,
    WriteRetried,
}

impl LogEvent {
    /// Whether an operator should look into it.
    pub fn is_warning(&self) -> bool {
        matches!(
            self,
            Self::LeaseLapsed(_)
                | Self::ExpiryProposed(_)
                | Self::DiskFailing(_)
                | Self::CannotErase { .. }
                | Self::Ignored { .. }
                | Self::CannotApply { .. }
                | Self::Locked(_)
                | Self::StateDisputed { .. }
                | Self::StateOutvoted { .. }
        )
    }
}

impl fmt::Display for LogEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leader { leader, term } => write!(f, "node {leader} leads in term {term}"),
            Self::LeaseAcquired(lease) => write!(f, "took lease {lease}"),
            Self::LeaseLapsed(lease) => {
                write!(f, "lease {lease} lapsed: fenced instances that could move are stopped")
            }
            Self::ExpiryProposed(node) => write!(f, "{node} is silent: expiring its lease"),
            Self::Starting { workload, slot, epoch } => {
                write!(f, "starting slot {slot} of {workload} under epoch {epoch}")
            }
            Self::Exited { epoch, exit } => write!(f, "epoch {epoch} {exit}"),
            Self::DiskFailing(cause) => {
                write!(f, "cannot write to the disk, and will keep trying: {cause}")
            }
            Self::DiskRecovered => f.write_str("the disk takes writes again"),
            Self::CannotErase { cause } => {
                write!(f, "a deleted volume's data stays for now: {cause}")
            }
            Self::Ignored { from, what } => write!(f, "ignored a message from node {from}: {what}"),
            Self::Locked(cause) => write!(f, "cannot use the cluster key: {cause}"),
            Self::StateDisputed { index } => write!(
                f,
                "at entry {index} this server's state differs from the leader's: it serves nothing \
                 until a majority of the voters says which is right"
            ),
            Self::StateOutvoted { index } => write!(
                f,
                "at entry {index} this server's state differs from that of most voters: it serves \
                 nothing until it has a snapshot from the leader. Check its disk and memory"
            ),
            Self::StateTrusted => f.write_str("this server serves again"),
            Self::CannotApply { index, error } => {
                write!(f, "cannot apply entry {index} or any after it: {error}")
            }
        }
    }
}
