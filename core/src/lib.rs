//! Every decision of a Berth cluster, as a pure state machine.
//!
//! A shell feeds a [`Node`] its [`Input`]s and carries out its [`Effect`]s, and does the same for
//! the [`keeper::Keeper`]. Nothing here reads a clock, does IO, starts a thread or draws randomness
//! other than from the seed, so the simulator runs exactly what production runs.

#![forbid(unsafe_code)]

pub mod consensus;
pub mod edge;
pub mod format;
pub mod keeper;
pub mod leader;
pub mod model;
pub mod node;
pub mod rules;
pub mod server;
pub mod state;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod wire;

mod agent;

pub use node::Node;
pub use wire::{Effect, Input};
