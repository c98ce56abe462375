//! Why an operator's request of a workload is refused.

use serde::{Deserialize, Serialize};

use crate::model::spec::Hook;
use crate::model::{FullName, OrchestrationId};

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum OrchestrationRefusal {
    #[error(
        "{workload} is busy with orchestration {id}, whose goal is {goal}: wait for it, or end it with `berth abort`"
    )]
    Busy { workload: FullName, id: OrchestrationId, goal: String },
    #[error("{0} has no orchestration to abort")]
    NothingToAbort(FullName),
    #[error("{0} is disabled: apply it without `disabled`")]
    WorkloadDisabled(FullName),
    #[error("{0} is a job, which cannot be restarted or moved: `berth start` runs it again")]
    NotForJob(FullName),
    #[error("no resource of {workload} has a `{hook}` command")]
    NoHook { workload: FullName, hook: Hook },
    #[error("--live moves one instance that is up, and {0} has not exactly one to move")]
    NotLive(FullName),
    #[error(
        "a live switch has moved a part of {0}, which must be taken over there before it moves again"
    )]
    HalfMigrated(FullName),
}
