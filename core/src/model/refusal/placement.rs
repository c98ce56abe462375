//! Why a group of workloads cannot be placed or queued.

use serde::{Deserialize, Serialize};

use super::{Objection, RefusalKind};
use crate::model::{FullName, MAX_QUEUED_GROUPS, NodeName, Shortage};

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum PlacementRefusal {
    #[error("{workload} names the node {node}, which is not a member: see `berth status`")]
    UnknownNode { workload: FullName, node: NodeName },
    #[error("{workload} has no worker to run on: start or join one")]
    NoWorker { workload: FullName },
    #[error(
        "{workload} can never fit: even when empty, the closest node, {node}, {}. Ask for less, or \
         add a node that suits it",
        all_of(objections)
    )]
    NeverFits { workload: FullName, node: NodeName, objections: Vec<Objection> },
    #[error(
        "there is no room now for slot {slot} of {workload}: the closest node, {node}, {}. Ask for \
         less, free some room or add a node",
        all_of(objections)
    )]
    Full { workload: FullName, slot: u32, node: NodeName, objections: Vec<Objection> },
    #[error(
        "{workload} can never fit: it needs room for {replicas} instances, and even when empty the \
         nodes that suit it hold {most}. Ask for less, or add nodes"
    )]
    #[strum(serialize = "never_fits")]
    TooManyReplicas { workload: FullName, replicas: u64, most: u64 },
    #[error(
        "these workloads can never fit together: even when empty, the nodes {}. Ask for less, or \
         add nodes",
        shortage.map_or("cannot hold them all".to_owned(), |shortage| format!("are {shortage}"))
    )]
    #[strum(serialize = "never_fits")]
    GroupNeverFits { shortage: Option<Shortage> },
    #[error(
        "{workload} asks for the GPU model {model:?}, which no node has; {}",
        if known.is_empty() { "no node has a GPU".to_owned() } else { format!("there are {known:?}") }
    )]
    UnknownGpuModel { workload: FullName, model: String, known: Vec<String> },
    #[error(
        "{workload} waits in the queue with other workloads: apply a file that has them all, or \
         take them out with `berth delete {workload}`"
    )]
    NameQueued { workload: FullName },
    #[error("{MAX_QUEUED_GROUPS} groups are already waiting: try again later")]
    QueueFull,
}

impl PlacementRefusal {
    /// Whether waiting could help.
    pub(crate) fn is_for_now(&self) -> bool {
        matches!(self, Self::Full { .. } | Self::NoWorker { .. })
    }

    pub(super) fn kind(&self) -> RefusalKind {
        RefusalKind::Conflict
    }
}

pub(crate) fn all_of(objections: &[Objection]) -> String {
    objections.iter().map(Objection::to_string).collect::<Vec<_>>().join(", and ")
}
