//! Every decision of a Berth cluster, as a pure state machine.
//!
//! A shell feeds a [`Node`] its [`Input`]s and carries out its [`Effect`]s, and does the same for
//! the [`keeper::Keeper`]. Nothing here reads a clock, does IO, starts a thread or draws randomness
//! other than from the seed, so the simulator runs exactly what production runs.

#![forbid(unsafe_code)]

pub mod access;
pub mod backfill;
pub mod catalog;
pub mod consensus;
pub mod event;
pub mod format;
pub mod keeper;
pub mod keys;
pub mod lease;
pub mod membership;
pub mod monitor;
pub mod name;
pub mod namespace;
pub mod node;
pub mod placement;
pub mod request;
pub mod reservation;
pub mod routing;
pub mod secret;
pub mod state;
pub mod time;
pub mod volume;
pub mod workload;

mod agent;
mod assignment;
mod server;

pub use node::{Effect, Input, Node};

/// Declares a number that cannot be confused with another.
macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name(pub $inner);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}
use number;
