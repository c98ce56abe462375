//! What is known of a workload that is recorded and not yet adopted.

use serde::{Deserialize, Serialize};

use crate::model::{FullName, Version};

/// What marks a workload as a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unclaimed {
    /// The entry that made it one.
    pub acquired: Version,
    /// A complete census has found it nowhere, so starting it makes no second copy.
    pub absent: bool,
}

/// One, as a plan freezes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackfillRecord {
    pub name: FullName,
    pub revision: u32,
    /// `None` if the log that had the entry was lost in a restore.
    pub acquisition: Option<Version>,
}
