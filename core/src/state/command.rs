//! The log's vocabulary. This file only routes: each subject owns its commands and its refusals.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Changes, RequestRefusal, State};
use crate::access::{AccessCommand, AccessRefusal, Deed};
use crate::backfill::{BackfillChange, BackfillRefusal, Census, Signed};
use crate::format::Format;
use crate::keys::Generation;
use crate::lease::LeaseCommand;
use crate::membership::{MembershipCommand, MembershipRefusal, NodeId};
use crate::monitor::{InstanceCommand, Move, Moves, OrchestrationId, OrchestrationRefusal};
use crate::namespace::{NamespaceCommand, NamespaceRefusal};
use crate::placement::{PlacementRefusal, QueueCommand, QueueId};
use crate::request::RequestId;
use crate::reservation::{ReservationCommand, ReservationId, ReservationRefusal};
use crate::routing::{Receipt, RoutingChange, RoutingRefusal};
use crate::secret::{SecretCommand, SecretRefusal};
use crate::time::{ClusterTime, WallTime};
use crate::volume::{VolumeCommand, VolumeId, VolumeRefusal};
use crate::workload::{Admitted, WorkloadCommand, WorkloadRefusal};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub time: ClusterTime,
    pub wall: WallTime,
    pub origin: Option<Origin>,
    pub deed: Option<Box<Deed>>,
    pub command: Command,
}

impl Format for Entry {
    const NAME: &'static str = "log entry";
    const VERSION: u8 = 1;
}

/// The client's request behind a command.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub id: RequestId,
    /// Of the change, to tell a retry from another change under the same id.
    pub digest: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    /// Only advances cluster time, or carries a deed.
    Tick,
    /// The leader's refusal of a request. It is logged so that a delayed copy of the request cannot
    /// succeed after its client was told no.
    Refuse(Refusal),
    Membership(MembershipCommand),
    Lease(LeaseCommand),
    Workload(WorkloadCommand),
    Instance(InstanceCommand),
    Reservation(ReservationCommand),
    Move(Moves),
    Queue(QueueCommand),
    Namespace(NamespaceCommand),
    Volume(VolumeCommand),
    Secret(SecretCommand),
    Access(AccessCommand),
    Backfill(BackfillChange),
    Census(NodeId, Arc<Signed<Census>>),
    Routing(RoutingChange),
    Installed(NodeId, Arc<Receipt>),
    /// These have had traffic through this node.
    Used(NodeId, Vec<crate::name::FullName>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Admitted(Vec<Admitted>),
    Reserved {
        id: ReservationId,
        expires_at: ClusterTime,
    },
    JoinTokenCreated {
        expires_at: WallTime,
    },
    Joined(NodeId),
    Queued(QueueId),
    /// The new seats are reserved; the instances have yet to move.
    Moving {
        moves: Vec<Move>,
        orchestration: OrchestrationId,
    },
    /// These have begun, or were under way with the same goal. For an abort, the one that it ended.
    Orchestrating(Vec<OrchestrationId>),
    Volume {
        id: VolumeId,
        created: bool,
    },
    /// With its source, if no other volume names that data, which is then erased.
    VolumeDeleted {
        reclaimable: Option<String>,
    },
    Departed(NodeId),
    /// With its version's number.
    SecretSet(u32),
    /// To this generation.
    Rotating(Generation),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// A leader's or a worker's command that the state has moved past.
    #[error("the cluster changed while this was under way: try again")]
    Overtaken,
    #[error(transparent)]
    Request(#[from] RequestRefusal),
    #[error(transparent)]
    Membership(#[from] MembershipRefusal),
    #[error(transparent)]
    Workload(#[from] WorkloadRefusal),
    #[error(transparent)]
    Placement(#[from] PlacementRefusal),
    #[error(transparent)]
    Reservation(#[from] ReservationRefusal),
    #[error(transparent)]
    Namespace(#[from] NamespaceRefusal),
    #[error(transparent)]
    Volume(#[from] VolumeRefusal),
    #[error(transparent)]
    Orchestration(#[from] OrchestrationRefusal),
    #[error(transparent)]
    Secret(#[from] SecretRefusal),
    #[error(transparent)]
    Access(#[from] AccessRefusal),
    #[error(transparent)]
    Backfill(#[from] BackfillRefusal),
    #[error(transparent)]
    Routing(#[from] RoutingRefusal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    /// Wrong whatever the state.
    Invalid,
    NotFound,
    /// At odds with the state as it is now.
    Conflict,
    Unauthorized,
    Forbidden,
}

impl Refusal {
    /// A stable snake_case word for scripts, and the kind of refusal.
    pub fn classify(&self) -> (&'static str, RefusalKind) {
        match self {
            Self::Overtaken => ("overtaken", RefusalKind::Conflict),
            Self::Request(refusal) => (refusal.into(), RefusalKind::Invalid),
            Self::Membership(refusal) => (refusal.into(), refusal.kind()),
            Self::Workload(refusal) => (refusal.into(), refusal.kind()),
            Self::Placement(refusal) => (refusal.into(), refusal.kind()),
            Self::Reservation(refusal) => (refusal.into(), refusal.kind()),
            Self::Namespace(refusal) => (refusal.into(), refusal.kind()),
            Self::Volume(refusal) => (refusal.into(), refusal.kind()),
            Self::Orchestration(refusal) => (refusal.into(), RefusalKind::Conflict),
            Self::Secret(refusal) => (refusal.into(), refusal.kind()),
            Self::Backfill(refusal) => (refusal.into(), refusal.kind()),
            Self::Routing(refusal) => (refusal.into(), refusal.kind()),
            Self::Access(refusal) => (refusal.into(), refusal.kind()),
        }
    }

    pub(crate) fn unless(still_holds: bool) -> Result<(), Refusal> {
        if still_holds { Ok(()) } else { Err(Self::Overtaken) }
    }
}

impl State {
    pub(super) fn execute(
        &mut self,
        command: &Command,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let done = |()| Outcome::Done;
        match command {
            Command::Tick => Ok(Outcome::Done),
            Command::Refuse(refusal) => Err(refusal.clone()),
            Command::Membership(command) => self.execute_membership(command, changes),
            Command::Lease(command) => self.execute_lease(command, changes).map(done),
            Command::Workload(command) => self.execute_workload(command, changes),
            Command::Instance(command) => self.execute_instance(command, changes).map(done),
            Command::Reservation(command) => self.execute_reservation(command, changes),
            Command::Move(moves) => self.execute_moves(moves, changes),
            Command::Queue(command) => self.execute_queue(command, changes),
            Command::Namespace(command) => self.execute_namespace(command, changes),
            Command::Volume(command) => self.execute_volume(command, changes),
            Command::Secret(command) => self.execute_secret(command, changes),
            Command::Backfill(change) => self.execute_backfill(change, changes),
            Command::Census(node, report) => self.take_report(*node, report, changes).map(done),
            Command::Routing(change) => self.execute_routing(change, changes),
            Command::Installed(node, receipt) => {
                self.take_receipt(*node, receipt, changes).map(done)
            }
            Command::Used(node, names) => self.take_usage(*node, names, changes),
            Command::Access(command) => Ok(self.execute_access(command)?),
        }
    }
}
