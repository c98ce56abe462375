//! What a client can ask of a server, and what it gets back.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::TokenHash;
use crate::membership::{Join, MembershipCommand, Settings};
use crate::name::FullName;
use crate::reservation::{ReservationCommand, Reserve};
use crate::state::{Command, Outcome, Refusal, State, Version};
use crate::workload::{Group, WorkloadCommand};

/// How long a server works on a call before it answers [`Reply::Unavailable`].
pub const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// The longest that a [`Request::Watch`] waits.
pub const MAX_WATCH: Duration = Duration::from_secs(60);
/// Open calls on one server.
pub const MAX_CALLS: usize = 4096;

crate::number! {
    /// The shell's handle for one open call. Each call gets exactly one [`Reply`].
    CallId(u64)
}

crate::number! {
    /// Chosen by the client, and kept for every retry of the same change.
    RequestId(u128)
}

#[derive(Clone, Debug)]
pub enum Request {
    Change {
        id: RequestId,
        change: Change,
    },
    /// The state, with every change that was acknowledged before the call.
    Read,
    /// This server's own state, which needs no quorum and may be behind.
    ReadStale,
    /// The state as soon as its version is past `after`, or as it is once `wait` is over.
    Watch {
        after: Version,
        wait: Duration,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Apply(Group),
    Delete(FullName),
    Reserve(Reserve),
    RenewReservation { name: FullName, ttl: Option<Duration> },
    PromoteReservation(FullName),
    CancelReservation(FullName),
    CreateJoinToken(TokenHash),
    Join(Join),
    Configure(Settings),
}

#[derive(Clone, Debug)]
pub enum Reply {
    /// The change is durable on a majority, and so is its result.
    Changed {
        result: Result<Outcome, Refusal>,
        /// This server's state, at or after the change.
        state: Box<State>,
    },
    /// A copy that costs nothing to take, and that another thread can read at leisure.
    State(Box<State>),
    Unauthorized,
    /// Ask again, here or at another server, under the same [`RequestId`].
    Unavailable {
        cause: Unavailable,
        maybe_applied: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("this node is not a server")]
    NotAServer,
    #[error("this server knows no leader: a majority of the voters must be up and in touch")]
    NoLeader,
    #[error("the leader did not answer in time")]
    TimedOut,
    #[error("this server cannot write to its disk")]
    DiskFailing,
    #[error("this server already has {MAX_CALLS} open calls")]
    Overloaded,
}

impl Change {
    /// The entry that the leader proposes for it, when it is to follow `state`.
    pub(crate) fn into_command(self, state: &State) -> Command {
        self.plan(state).unwrap_or_else(Command::Refuse)
    }

    fn plan(self, state: &State) -> Result<Command, Refusal> {
        Ok(match self {
            Self::Apply(group) => {
                let places = state.plan_group(&group)?;
                Command::Workload(WorkloadCommand::Admit { group, places })
            }
            Self::Delete(name) => Command::Workload(WorkloadCommand::Delete(name)),
            Self::Reserve(reserve) => {
                let places = state.plan_reservation(&reserve)?;
                Command::Reservation(ReservationCommand::Reserve(reserve, places))
            }
            Self::RenewReservation { name, ttl } => {
                Command::Reservation(ReservationCommand::Renew { name, ttl })
            }
            Self::PromoteReservation(name) => {
                Command::Reservation(ReservationCommand::Promote(name))
            }
            Self::CancelReservation(name) => Command::Reservation(ReservationCommand::Cancel(name)),
            Self::CreateJoinToken(hash) => {
                Command::Membership(MembershipCommand::CreateJoinToken(hash))
            }
            Self::Join(join) => Command::Membership(MembershipCommand::Join(join)),
            Self::Configure(settings) => {
                Command::Membership(MembershipCommand::Configure(settings))
            }
        })
    }
}
