//! What each command does, with a module for each subject. A rule is a function of the state: it
//! reads no clock and checks the leader's choices again, so every replica reaches the same state, and a
//! refused command changes nothing. The caller's rights are for the leader to check.

pub mod access;
pub mod backfill;
pub mod certificate;
pub mod command;
pub mod errand;
pub mod image;
pub mod job;
pub mod keys;
pub mod lease;
pub mod membership;
pub mod monitor;
pub mod namespace;
pub mod orchestration;
pub mod placement;
pub mod reservation;
pub mod revival;
pub mod rollout;
pub mod routing;
pub mod secret;
pub mod snapshot;
pub mod status;
pub mod volume;
pub mod workload;

mod machine;
#[cfg(test)]
mod tests;
