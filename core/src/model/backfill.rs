//! What a node can find already running, and how far a backfill has come.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What tells one running thing from any other, now or later.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Found {
    /// A pid can be reused, so the start time goes with it: `started` is in clock ticks since the
    /// boot with the id `boot`.
    Process { pid: u32, started: u64, boot: u128 },
    /// A container, by its id.
    Container(String),
    /// A script has no identity: only its status command can tell that it runs.
    Script,
}

/// What was found of one instance, by the index of each resource in the template.
pub type Founds = BTreeMap<u8, Found>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    /// `None` if something runs that may or may not be the resource.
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
