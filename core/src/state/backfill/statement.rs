//! A step of a backfill, as the operator signs it.

use serde::{Deserialize, Serialize};

use crate::format::Format;
use crate::model::{Hash, Signable, Version};

/// What a step does. The string of each variant after `Publish` is the plan's id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Publish { home_region: String },
    Collect(String),
    Adopt(String),
    Done(String),
    Abort(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    pub action: Action,
    /// With `revision`, this keeps a signature from being used twice, even after a restore.
    pub(crate) incarnation: Version,
    pub(crate) revision: Version,
    /// A hash of the roster, the records or the reports that the action rests on.
    pub(crate) basis: Hash,
}

impl Format for Statement {
    const NAME: &'static str = "berth backfill step";
}

impl Signable for Statement {}

impl Action {
    pub(crate) fn describe(&self) -> (&'static str, &str) {
        match self {
            Self::Publish { home_region } => ("backfill_publish", home_region),
            Self::Collect(id) => ("backfill_collect", id),
            Self::Adopt(id) => ("backfill_adopt", id),
            Self::Done(id) => ("backfill_done", id),
            Self::Abort(id) => ("backfill_abort", id),
        }
    }
}
