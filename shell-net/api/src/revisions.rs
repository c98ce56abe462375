//! A workload's history, and the bodies of `scale` and `rollback`.

use berth_core::model::spec::MAX_INSTANCES_PER_GROUP;
use berth_core::state::{Cause, Workload};
use berth_file::{KeyChange, diff};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::orchestrations::restored_by;
use crate::words::{format_time, word};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct History {
    pub namespace: String,
    pub name: String,
    /// The revisions, with the oldest first and the current one last.
    pub revisions: Vec<Revision>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    pub revision: u32,
    #[schemars(extend("format" = "date-time"))]
    pub written_at: String,
    /// The revision was `applied`, `scaled`, `rolled_back` or `adopted`.
    pub cause: String,
    /// For a rollback, the revision whose spec this one has.
    pub restores: Option<u32>,
    /// Whether this is the last revision that was seen to work, to which a failed rollout goes
    /// back.
    pub good: bool,
    /// Whether this revision's rollout failed.
    pub failed: bool,
    /// What differs from the revision that is listed before this one.
    pub changes: Vec<KeyChange>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    #[schemars(range(max = MAX_INSTANCES_PER_GROUP))]
    pub replicas: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    pub to_revision: Option<u32>,
}

impl History {
    pub fn new(workload: &Workload) -> Self {
        let earlier = [None].into_iter().chain(workload.revisions().map(|one| Some(&one.spec)));
        let revisions = workload.revisions().zip(earlier).map(|(one, earlier)| Revision {
            revision: one.number,
            written_at: format_time(one.written_at),
            cause: word(match one.cause {
                Cause::Applied => "applied",
                Cause::Scaled => "scaled",
                Cause::Adopted => "adopted",
                Cause::RolledBack(_) => "rolled_back",
            }),
            restores: restored_by(one.cause),
            good: workload.monitor.good == Some(one.number),
            failed: workload.monitor.failed.contains(&one.number),
            changes: diff(earlier, &one.spec),
        });
        Self {
            namespace: workload.revision.namespace.to_string(),
            name: workload.spec().name.to_string(),
            revisions: revisions.collect(),
        }
    }
}
