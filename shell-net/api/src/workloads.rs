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
    /// If it waits for room: its `id` in the status's `queue`.
    pub queue_id: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AppliedWorkload {
    pub name: String,
    /// `None` while it is queued.
    pub revision: Option<u32>,
    /// `created`, `updated`, `unchanged`, `queued`, or `deleted` if it was pruned.
    pub verdict: String,
    /// `None` if there is nothing to wait for.
    pub orchestration_id: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    pub namespace: String,
    pub name: String,
    /// The workloads of the group, if any, that waited in the queue with it when this call began.
    pub dequeued: Vec<String>,
    /// `None` if it was only queued.
    pub orchestration_id: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApplyQuery {
    /// Wait for room, if there is none. It goes with no other option.
    pub queue: bool,
    /// Refuse unless each workload that changes is at this revision. 0 means that it is new.
    pub if_revision: Option<u32>,
    /// Also delete the workloads that the file lacks: of its apps, or else of its namespace.
    pub prune: bool,
    /// Only record the workloads, for a backfill to adopt. It goes with no other option.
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
