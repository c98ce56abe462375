//! The answer to a request for an orchestration.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::status::workload::Workload;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Begun {
    /// The workload as it now stands. It is missing only if a late retry finds it gone.
    #[serde(flatten)]
    pub workload: Option<Workload>,
    /// The named workload's orchestration comes first, and then those of its relatives. For an
    /// abort, it is the one that was ended.
    pub orchestration_ids: Vec<u64>,
}
