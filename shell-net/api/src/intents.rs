//! The answer to a request for an orchestration.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::status::workload::Workload;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Begun {
    /// Only a late retry finds it gone.
    #[serde(flatten)]
    pub workload: Option<Workload>,
    /// The named workload's first, then its relatives'. For an abort, the one that it ended.
    pub orchestration_ids: Vec<u64>,
}
