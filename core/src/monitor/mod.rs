//! Instances, and how each slot gets from what is declared to what runs.
//!
//! A slot's [`Placement`] is reserved, then granted under its epoch, then revoked, and it ends only
//! when nothing of it can still be running. A fenced grant never coexists with another of its slot.
//!
//! There is one way for a slot to move, in `steps`. An [`Orchestration`] moves nothing itself: it
//! changes what slots call for, and watches them until its goal is met or cannot be.

mod commands;
mod condition;
mod copies;
mod duty;
mod errand;
mod exec;
mod hosts;
mod instance;
mod job;
mod margin;
mod moves;
mod need;
mod orchestration;
mod provision;
mod record;
mod reports;
mod slots;
mod standby;
mod status;
mod steps;
mod table;
#[cfg(test)]
mod tests;
mod timetable;
mod trouble;
mod turn;

pub(crate) use commands::InstanceCommand;
pub use condition::{
    Activity, Condition, FailedAt, Failure, Orders, ResourceCondition, ResourceState,
};
pub use copies::SyncCopy;
pub(crate) use duty::{SAME_FAILURE, Steps};
pub(crate) use errand::Errands;
pub use errand::{Errand, Purpose};
pub use exec::{ExecSite, NoExecSite, touch_interval};
pub use instance::{Epoch, Hint, Instance, InstanceKey, Phase, Placement};
pub use job::{Run, RunResult};
pub(crate) use margin::kill_margin;
pub(crate) use moves::Moves;
pub use moves::{Move, Switch};
pub(crate) use need::Need;
pub use orchestration::{
    Advancement, Awaited, Ending, Goal, Intent, MAX_ENDED_ORCHESTRATIONS, Orchestration,
    OrchestrationId, OrchestrationRefusal, Verdict,
};
pub use provision::Provisioned;
pub use record::Monitor;
pub(crate) use reports::Progress;
pub use standby::FIRST_STANDBY_SLOT;
pub use status::{Folded, InstanceState, InstanceStatus, Status, Waiting, WorkloadStatus};
pub(crate) use table::Instances;
pub(crate) use timetable::Timetable;
pub use trouble::{Blame, Trouble};
