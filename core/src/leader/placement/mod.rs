//! Choosing where instances go: the planner, and the requests and duties that use it.

mod admit;
mod moves;
mod planner;
mod preview;
mod queue;
#[cfg(test)]
mod tests;

pub(crate) use admit::{plan_group, plan_revision};
pub(crate) use moves::{plan_giveback, plan_switch};
pub(crate) use planner::Planner;
pub use preview::{Consequence, Fate, Preview, keeps_quorum_without, preview, preview_loss};
pub(crate) use queue::QueueWatch;
