//! Instances, and how each slot gets from what is declared to what runs.
//!
//! A slot's [`Placement`] is reserved, then granted under its epoch, then revoked, and it ends only
//! when nothing of it can still be running. A fenced grant never coexists with another of its slot.

mod commands;
mod duty;
mod instance;
mod moves;
mod status;
mod steps;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use commands::{InstanceCommand, Progress};
pub(crate) use duty::{SAME_FAILURE, Steps};
pub(crate) use instance::kill_margin;
pub use instance::{Condition, Epoch, Hint, Instance, InstanceKey, Phase, Placement};
pub use moves::{Move, Switch};
pub use status::{InstanceState, InstanceStatus, Status, Waiting, WorkloadStatus};
pub(crate) use steps::Need;
pub(crate) use table::Instances;
