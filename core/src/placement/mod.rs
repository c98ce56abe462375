//! Where instances go: the capacity ledger, the rules that a node must meet, and the planner.

mod amounts;
mod explain;
mod gpu;
mod ledger;
mod mix;
mod planner;
mod preview;
mod queue;
mod rules;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(crate) use amounts::thousandths;
pub use amounts::{Amounts, ByteCount, InvalidAmount, MAX_BYTES, MAX_CPU, MilliCpu, Shortage};
pub(crate) use gpu::names_model;
pub use gpu::{Gpu, GpuDemand, GpuSet, GpuShares, MAX_GPUS, WHOLE_GPU};
pub use ledger::{Account, MAX_INSTANCES_PER_NODE};
pub(crate) use ledger::{Claim, Ledger};
pub(crate) use mix::Mix;
pub(crate) use planner::{Planner, Slot};
pub use preview::{Consequence, Fate, Preview};
use queue::MAX_QUEUED_GROUPS;
pub(crate) use queue::{Queue, QueueCommand, QueueWatch};
pub use queue::{QueueId, Queued};
pub use rules::Objection;
pub(crate) use rules::Want;

use crate::membership::NodeId;
use crate::name::{FullName, NodeName};
use crate::state::RefusalKind;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::VariantNames,
    strum::EnumIter,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    /// The zone with fewest of its instances, then the node with fewest, then the least loaded.
    Spread,
    /// The place that strands the least.
    Pack,
    /// The node with fewest of its instances, then the first in `nodes`.
    NodesOrder,
    /// Where the slot last started, and otherwise as `Spread`.
    LastStart,
    /// The node with the smallest share of its capacity promised.
    Load,
    /// By a consistent hash of the workload's name and the slot.
    Hash,
    /// The nodes in order, rotated by the slot.
    Shift,
    /// Only where an operator says.
    None,
}

/// A node, and the GPUs to use there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub node: NodeId,
    pub gpus: GpuSet,
}

/// The seat for one slot of one of a group's workloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// An index into the group's specs.
    pub spec: u32,
    pub slot: u32,
    pub seat: Seat,
}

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

impl Seat {
    /// With no GPUs.
    pub(crate) fn on(node: NodeId) -> Self {
        Self { node, gpus: GpuSet::default() }
    }
}

impl PlacementRefusal {
    /// Whether waiting could help.
    pub(crate) fn is_for_now(&self) -> bool {
        matches!(self, Self::Full { .. } | Self::NoWorker { .. })
    }

    pub(crate) fn kind(&self) -> RefusalKind {
        RefusalKind::Conflict
    }
}

fn all_of(objections: &[Objection]) -> String {
    objections.iter().map(Objection::to_string).collect::<Vec<_>>().join(", and ")
}
