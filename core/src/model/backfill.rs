//! What a node can find already running, and how far a backfill has come.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What tells one running thing from any other, now or later.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Found {
    /// `started` is in clock ticks since the boot with the id `boot`.
    Process { pid: u32, started: u64, boot: u128 },
    /// By its id.
    Container(String),
    /// Only its status command can tell.
    Script,
}

/// By the index of the resource.
pub type Founds = BTreeMap<u8, Found>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    /// `None` if something runs that may or may not be it.
    pub found: Option<Found>,
    pub warning: Option<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[strum(serialize_all = "snake_case")]
pub enum PlanPhase {
    Collecting,
    Adopting,
    Done,
    Aborted,
}
