//! What is known of a workload that is recorded and not yet adopted.

use serde::{Deserialize, Serialize};

use crate::model::{FullName, Version};

/// What marks a workload as an unclaimed record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unclaimed {
    /// The entry that made the workload a record.
    pub acquired: Version,
    /// A complete census has found the workload nowhere, so starting it makes no second copy.
    pub absent: bool,
}

/// An unclaimed record, as a plan freezes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackfillRecord {
    pub name: FullName,
    pub revision: u32,
    /// The entry that made it a record, or `None` if the cluster has been restored since.
    pub acquisition: Option<Version>,
}
