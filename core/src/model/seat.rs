//! Where an instance goes, and the policies by which that is chosen.

use serde::{Deserialize, Serialize};

use super::{GpuSet, NodeId};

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
    /// The zone with fewest of the workload's instances, then the node with fewest, then the least
    /// loaded.
    Spread,
    /// The place that leaves the least capacity unusable.
    Pack,
    /// The node with fewest of the workload's instances, then the first in `nodes`.
    NodesOrder,
    /// Where the slot last started, and otherwise as `Spread`.
    LastStart,
    /// The node with the smallest share of its capacity promised.
    Load,
    /// The node that a consistent hash of the workload's name and the slot gives.
    Hash,
    /// The nodes in order, rotated by the slot.
    Shift,
    /// Only the node that an operator names.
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

impl Seat {
    /// A seat that takes no GPUs.
    pub(crate) fn on(node: NodeId) -> Self {
        Self { node, gpus: GpuSet::default() }
    }
}
