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
        "{workload} can never fit: even when empty, the closest node, {node}, {}. {}",
        all_of(objections),
        advice(objections, "Ask for less, or add a node that suits it")
    )]
    NeverFits { workload: FullName, node: NodeName, objections: Vec<Objection> },
    #[error(
        "there is no {} now for slot {slot} of {workload}: the closest node, {node}, {}. {}",
        if is_only_absent(objections) { "node" } else { "room" },
        all_of(objections),
        advice(objections, "Ask for less, free some room or add a node")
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

/// What would help against these objections. `usual` is for those that more room would answer.
fn advice(objections: &[Objection], usual: &'static str) -> &'static str {
    let special = objections.iter().find_map(|objection| match objection {
        Objection::Lost | Objection::ShuttingDown => Some("It runs once that node is back"),
        Objection::Starting => Some("It runs once that node is ready"),
        Objection::Drained => Some("`berth node undrain` lets it run there"),
        Objection::Maintenance => Some("It runs once the maintenance has ended"),
        Objection::Frozen => Some("`berth node unfreeze` lets it run there"),
        Objection::VolumeElsewhere(_) => Some(
            "It runs only where that volume is: allow it that node, or if that was removed, join the \
             machine again under its name",
        ),
        _ => None,
    });
    let needs_volume = objections.iter().any(|it| matches!(it, Objection::VolumeElsewhere(_)));
    special.filter(|_| needs_volume || is_only_absent(objections)).unwrap_or(usual)
}

/// Whether the node would do, if it were there.
fn is_only_absent(objections: &[Objection]) -> bool {
    objections.iter().all(|it| it.is_absence() || matches!(it, Objection::HasVolume(_)))
}

pub(crate) fn all_of(objections: &[Objection]) -> String {
    objections.iter().map(Objection::to_string).collect::<Vec<_>>().join(", and ")
}
