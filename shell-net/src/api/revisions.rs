//! A workload's history, and the revisions that are made without a file: `scale` and `rollback`.

use axum::Json;
use berth_core::name::FullName;
use berth_core::request::Change;
use berth_core::workload::{Cause, MAX_INSTANCES_PER_GROUP, Workload};
use berth_file::{KeyChange, diff};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::{Caller, off_thread};
use super::extract::{Body, Freshness, Named, Nothing, Params};
use super::orchestrations::restored_by;
use super::status::word;
use super::workloads::{Applied, commit, find};
use super::{ApiError, format_time};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct History {
    pub namespace: String,
    pub name: String,
    /// Oldest first, and the current one last.
    pub revisions: Vec<Revision>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Revision {
    pub revision: u32,
    #[schemars(extend("format" = "date-time"))]
    pub written_at: String,
    /// `applied`, `scaled`, `rolled_back` or `adopted`.
    pub cause: String,
    /// Of a rollback: the revision whose spec it has.
    pub restores: Option<u32>,
    /// It is the last that was seen to work, to which a failed rollout goes back.
    pub good: bool,
    /// Its rollout failed.
    pub failed: bool,
    /// From the one listed before it.
    pub changes: Vec<KeyChange>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scale {
    #[schemars(range(max = MAX_INSTANCES_PER_GROUP))]
    pub replicas: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rollback {
    pub to_revision: Option<u32>,
}

pub(super) async fn history(
    caller: Caller,
    Named(name): Named,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<History>, ApiError> {
    let state = caller.read(stale).await?;
    off_thread(move || Ok(Json(History::new(find(&state, &name)?)))).await
}

pub(super) async fn scale(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    Body(Scale { replicas }): Body<Scale>,
) -> Result<Json<Applied>, ApiError> {
    revise(caller, &name, Change::Scale(name.clone(), replicas)).await
}

pub(super) async fn rollback(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    Body(Rollback { to_revision }): Body<Rollback>,
) -> Result<Json<Applied>, ApiError> {
    revise(caller, &name, Change::Rollback(name.clone(), to_revision)).await
}

async fn revise(
    caller: Caller,
    name: &FullName,
    change: Change,
) -> Result<Json<Applied>, ApiError> {
    let (outcome, _) = commit(&caller, name, change).await?;
    Applied::admitted(&name.namespace, outcome).map(Json)
}

impl History {
    fn new(workload: &Workload) -> Self {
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
