//! The options of `apply`, and the answers to it and to a deletion.

use berth_core::model::Name;
use berth_core::state::{Admitted, Outcome};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::ApiError;
use crate::words;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    pub namespace: String,
    pub workloads: Vec<AppliedWorkload>,
    /// If the file waits for room, this is its `id` in the status's `queue`.
    pub queue_id: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AppliedWorkload {
    pub name: String,
    /// The workload's revision. `None` while it is queued.
    pub revision: Option<u32>,
    /// The workload was `created`, `updated`, `unchanged`, `queued`, or `deleted` if it was pruned.
    pub verdict: String,
    /// The orchestration to follow. `None` if there is nothing to wait for.
    pub orchestration_id: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    pub namespace: String,
    pub name: String,
    /// If the workload was queued when this call began, these are all the workloads of its group.
    pub dequeued: Vec<String>,
    /// The orchestration that deletes the workload. `None` if it was only queued.
    pub orchestration_id: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApplyQuery {
    /// Wait for room, if there is none. This goes with no other option.
    pub queue: bool,
    /// Refuse unless each workload that changes is at this revision. 0 means that it is new.
    pub if_revision: Option<u32>,
    /// Also delete the workloads that the file lacks, from among those of its apps, or else those
    /// of its namespace.
    pub prune: bool,
    /// Only record the workloads, for a backfill to adopt. This goes with no other option.
    pub unclaimed: bool,
}

impl Applied {
    pub fn admitted(namespace: &Name, outcome: Outcome) -> Result<Self, ApiError> {
        let Outcome::Admitted(admitted) = outcome else {
            return Err(ApiError::wrong_outcome());
        };
        let describe = |one: Admitted| AppliedWorkload {
            name: one.name.to_string(),
            revision: Some(one.revision),
            verdict: words::word(one.verdict),
            orchestration_id: one.orchestration.map(|id| id.0),
        };
        let workloads = admitted.into_iter().map(describe).collect();
        Ok(Self { namespace: namespace.to_string(), workloads, queue_id: None })
    }
}
