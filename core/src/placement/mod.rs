//! Where instances go: the capacity ledger, and the planner that reads it.

mod amounts;
mod ledger;
mod planner;

use serde::{Deserialize, Serialize};

pub use amounts::{Amounts, InvalidAmount, MAX_CPU, MAX_MEMORY, Memory, MilliCpu, Shortage};
pub(crate) use ledger::Ledger;
pub use ledger::{Account, MAX_INSTANCES_PER_NODE};
pub use planner::Place;
pub(crate) use planner::Planner;

use crate::name::{FullName, NodeName};
use crate::state::RefusalKind;

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum PlacementRefusal {
    #[error("{workload} names the node {node}, which is not a member: see `berth status`")]
    UnknownNode { workload: FullName, node: NodeName },
    #[error("{workload} has no ready worker to run on: start or join one")]
    NoWorker { workload: FullName },
    #[error(
        "{workload} can never fit: even when empty, the closest node, {node}, is {shortage}. \
         Ask for less, or add a larger node"
    )]
    NeverFits { workload: FullName, node: NodeName, shortage: Shortage },
    #[error(
        "there is no room now for slot {slot} of {workload}: the closest node, {node}, is \
         {shortage}. Ask for less, delete a workload or add a node"
    )]
    Full { workload: FullName, slot: u32, node: NodeName, shortage: Shortage },
}

impl PlacementRefusal {
    pub(crate) fn kind(&self) -> RefusalKind {
        RefusalKind::Conflict
    }
}
