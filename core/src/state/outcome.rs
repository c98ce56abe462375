//! What a client is told of a change that was carried out.

use serde::{Deserialize, Serialize};

use super::InstanceKey;
use crate::model::{
    ClusterTime, Generation, Name, NodeId, OrchestrationId, QueueId, ReservationId, Seat, VolumeId,
    WallTime, WorkloadId,
};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub key: InstanceKey,
    pub from: Option<NodeId>,
    pub to: Seat,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Admitted {
    pub id: WorkloadId,
    pub name: Name,
    pub revision: u32,
    pub verdict: Revised,
    /// What it set going, or found under way. `None` if there is nothing to wait for.
    pub orchestration: Option<OrchestrationId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Revised {
    Created,
    Updated,
    Unchanged,
    /// It was pruned.
    Deleted,
}
