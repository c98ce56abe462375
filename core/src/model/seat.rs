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

impl Seat {
    /// With no GPUs.
    pub(crate) fn on(node: NodeId) -> Self {
        Self { node, gpus: GpuSet::default() }
    }
}
