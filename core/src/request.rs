//! What a client can ask of a server, and what it gets back.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::{AccessCommand, AccessRefusal, NewApiToken, Use};
use crate::backfill::BackfillChange;
use crate::format::digest;
use crate::membership::{
    Departure, FenceAgent, Join, MembershipCommand, NewJoinToken, NodeId, Settings, Vitals,
};
use crate::monitor::{Intent, Moves, Switch};
use crate::name::{FullName, Name, NodeName};
use crate::namespace::{NamespaceCommand, QuotaKind};
use crate::placement::{Planner, QueueCommand};
use crate::reservation::{ReservationCommand, Reserve};
use crate::routing::RoutingChange;
use crate::secret::{NewSecret, SecretCommand};
use crate::state::{Command, Outcome, Refusal, State, Version};
use crate::volume::{NewVolume, Pool, VolumeCommand};
use crate::workload::{Cause, Group, LifeChange, Terms, WorkloadCommand};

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
    /// What the leader has last heard of each node.
    Vitals,
}

/// A workload or a reservation that exists may be given by its id. The leader looks that up, so a
/// retry is the same change even once the id stands for nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Apply(Group),
    Delete(FullName),
    Reserve(Reserve),
    RenewReservation {
        name: FullName,
        ttl: Option<Duration>,
    },
    PromoteReservation(FullName),
    CancelReservation(FullName),
    CreateJoinToken(NewJoinToken),
    Join(Box<Join>),
    Configure(Settings),
    /// As `Apply`, but a group for which there is no room now waits for it.
    ApplyOrQueue(Group),
    /// As `Apply`, but refused if one of the names is taken.
    Create(Group),
    Life(FullName, LifeChange),
    Switch(Switch),
    Giveback(FullName),
    Drain(NodeName),
    Undrain(NodeName),
    /// Sets these limits, removes those that are `None`, and keeps the rest.
    PutNamespace(Name, BTreeMap<QuotaKind, Option<u64>>),
    DeleteNamespace(Name),
    PutPool(Name, Pool),
    DeletePool(Name),
    CreateVolume(Box<NewVolume>),
    DeleteVolume(FullName),
    GrowVolume(FullName, crate::placement::ByteCount),
    /// As `Apply`, on these terms.
    ApplyIf(Group, Terms),
    Orchestrate(FullName, Intent),
    Scale(FullName, u32),
    /// To this revision, or else to the last one that differs and did not fail.
    Rollback(FullName, Option<u32>),
    FreezeNode(NodeName, bool),
    SetFenceAgent(NodeName, Option<FenceAgent>),
    RevokeJoinToken(Name),
    Depart(Departure),
    /// `None` ends the maintenance.
    Maintain(NodeName, Option<Duration>),
    RaiseFloor,
    SetSecret(Box<NewSecret>),
    DeleteSecret(FullName),
    RotateKey,
    CreateApiToken(Box<NewApiToken>),
    RevokeApiToken(Name),
    Use(Use),
    Backfill(BackfillChange),
    Routing(RoutingChange),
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
    Vitals(BTreeMap<NodeId, Vitals>),
    Denied(AccessRefusal),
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
    /// The same for every retry.
    pub(crate) fn digest(&self) -> u64 {
        match self {
            Self::SetSecret(new) => digest(&(&new.name, new.fingerprint)),
            other => digest(other),
        }
    }

    /// The entry that the leader proposes for it, when it is to follow `state`.
    pub(crate) fn into_command(self, state: &State, planner: &mut Planner) -> Command {
        let change = match self {
            Self::Apply(group) => Self::Apply(state.as_adopted(group)),
            Self::ApplyOrQueue(group) => Self::ApplyOrQueue(state.as_adopted(group)),
            Self::ApplyIf(group, terms) => Self::ApplyIf(state.as_adopted(group), terms),
            other => other,
        };
        change.plan(state, planner).unwrap_or_else(Command::Refuse)
    }

    #[expect(clippy::too_many_lines, reason = "it is a table, with a row for each change")]
    fn plan(self, state: &State, planner: &mut Planner) -> Result<Command, Refusal> {
        let membership = Command::Membership;
        Ok(match self {
            Self::Apply(group) => {
                let places = state.plan_group(planner, &group)?;
                Command::Workload(WorkloadCommand::Admit { group, places })
            }
            Self::Delete(name) => {
                Command::Workload(WorkloadCommand::Delete(state.workload_name(&name)))
            }
            Self::Reserve(reserve) => {
                let places = state.plan_reservation(planner, &reserve)?;
                Command::Reservation(ReservationCommand::Reserve(reserve, places))
            }
            Self::RenewReservation { name, ttl } => {
                let name = state.reservation_name(&name);
                Command::Reservation(ReservationCommand::Renew { name, ttl })
            }
            Self::PromoteReservation(name) => {
                Command::Reservation(ReservationCommand::Promote(state.reservation_name(&name)))
            }
            Self::CancelReservation(name) => {
                Command::Reservation(ReservationCommand::Cancel(state.reservation_name(&name)))
            }
            Self::CreateJoinToken(new) => membership(MembershipCommand::CreateJoinToken(new)),
            Self::Join(join) => membership(MembershipCommand::Join(join)),
            Self::ApplyOrQueue(group) => match state.plan_group(planner, &group) {
                Err(Refusal::Placement(refusal)) if refusal.is_for_now() => {
                    Command::Queue(QueueCommand::Enqueue(group))
                }
                places => Command::Workload(WorkloadCommand::Admit { places: places?, group }),
            },
            Self::Create(group) => {
                state.check_names_free(&group)?;
                Command::Workload(WorkloadCommand::Create {
                    places: state.plan_group(planner, &group)?,
                    group,
                })
            }
            Self::Life(name, change) => {
                Command::Workload(WorkloadCommand::Life(state.workload_name(&name), change))
            }
            Self::Switch(switch) => {
                let switch = Switch { workload: state.workload_name(&switch.workload), ..switch };
                let moves = state.plan_switch(planner, &switch)?;
                Command::Move(Moves {
                    workload: switch.workload,
                    moves,
                    sent: !switch.to.is_empty(),
                    live: switch.live,
                })
            }
            Self::Giveback(name) => {
                let workload = state.workload_name(&name);
                let moves = state.plan_giveback(planner, &workload)?;
                Command::Move(Moves { workload, moves, sent: false, live: false })
            }
            Self::ApplyIf(group, terms) => revise(state, planner, (group, Cause::Applied), terms)?,
            Self::Scale(name, target) => revise(
                state,
                planner,
                state.scaled(&state.workload_name(&name), target)?,
                Terms::default(),
            )?,
            Self::Rollback(name, to) => revise(
                state,
                planner,
                state.rolled_back(&state.workload_name(&name), to)?,
                Terms::default(),
            )?,
            Self::Orchestrate(name, intent) => {
                Command::Workload(WorkloadCommand::Orchestrate(state.workload_name(&name), intent))
            }
            Self::FreezeNode(node, frozen) => membership(MembershipCommand::Freeze(node, frozen)),
            Self::SetFenceAgent(node, agent) => {
                membership(MembershipCommand::SetFenceAgent(node, agent))
            }
            Self::Drain(node) => membership(MembershipCommand::Drain(node, true)),
            Self::Undrain(node) => membership(MembershipCommand::Drain(node, false)),
            Self::PutNamespace(name, limits) => {
                Command::Namespace(NamespaceCommand::Put(name, limits))
            }
            Self::DeleteNamespace(name) => Command::Namespace(NamespaceCommand::Delete(name)),
            Self::PutPool(name, pool) => Command::Volume(VolumeCommand::PutPool(name, pool)),
            Self::DeletePool(name) => Command::Volume(VolumeCommand::DeletePool(name)),
            Self::CreateVolume(volume) => Command::Volume(VolumeCommand::Create(*volume)),
            Self::DeleteVolume(name) => Command::Volume(VolumeCommand::Delete(name)),
            Self::GrowVolume(name, size) => Command::Volume(VolumeCommand::Grow(name, size)),
            Self::Configure(settings) => membership(MembershipCommand::Configure(settings)),
            Self::RevokeJoinToken(id) => membership(MembershipCommand::RevokeJoinToken(id)),
            Self::Depart(departure) => membership(MembershipCommand::Depart(departure)),
            Self::Maintain(node, Some(lease)) => {
                membership(MembershipCommand::Maintain(state.node_named(&node)?, lease))
            }
            Self::Maintain(node, None) => {
                membership(MembershipCommand::EndMaintenance(state.node_named(&node)?))
            }
            Self::RaiseFloor => membership(MembershipCommand::RaiseFloor),
            Self::SetSecret(new) => Command::Secret(SecretCommand::Set(*new)),
            Self::DeleteSecret(name) => Command::Secret(SecretCommand::Delete(name)),
            Self::RotateKey => Command::Secret(SecretCommand::AskRotation),
            Self::CreateApiToken(new) => Command::Access(AccessCommand::Create(*new)),
            Self::RevokeApiToken(name) => Command::Access(AccessCommand::Revoke(name)),
            Self::Backfill(change) => Command::Backfill(change),
            Self::Routing(change) => Command::Routing(change),
            Self::Use(_) => Command::Tick,
        })
    }
}

fn revise(
    state: &State,
    planner: &mut Planner,
    (group, cause): (Group, Cause),
    terms: Terms,
) -> Result<Command, Refusal> {
    let places = state.plan_revision(planner, &group, (cause, terms))?;
    Ok(Command::Workload(WorkloadCommand::Revise { group, places, cause, terms }))
}
