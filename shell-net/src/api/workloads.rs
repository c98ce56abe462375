//! Applying, reading and deleting workloads.

use axum::Json;
use axum::response::Response;
use berth_core::name::FullName;
use berth_core::request::Change;
use berth_core::state::{Outcome, Refusal, State};
use berth_core::workload::{Admitted, WorkloadRefusal};
use serde::{Deserialize, Serialize};

use super::caller::{Caller, Poll, off_thread};
use super::extract::{Body, Named, Nothing, Params};
use super::{ApiError, status};
use crate::file;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Applied {
    pub namespace: String,
    pub workloads: Vec<AppliedWorkload>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AppliedWorkload {
    pub name: String,
    pub revision: u32,
    /// `created`, `updated` or `unchanged`.
    pub verdict: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deleted {
    pub namespace: String,
    pub name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ShowQuery {
    #[serde(default)]
    stale: bool,
    seen: Option<String>,
    wait: Option<String>,
}

pub(super) async fn apply(
    caller: Caller,
    _: Params<Nothing>,
    Body(document): Body<serde_json::Value>,
) -> Result<Json<Applied>, ApiError> {
    let invalid = |error| ApiError::invalid("invalid_document", error);
    let group = off_thread(move || file::to_group(&document).map_err(invalid)).await?;
    let namespace = group.namespace.to_string();
    let (Outcome::Admitted(admitted), _) = caller.change(Change::Apply(group)).await? else {
        return Err(ApiError::internal("an outcome of the wrong kind"));
    };
    let describe = |one: Admitted| AppliedWorkload {
        name: one.name.to_string(),
        revision: one.revision,
        verdict: status::word(one.verdict),
    };
    Ok(Json(Applied { namespace, workloads: admitted.into_iter().map(describe).collect() }))
}

pub(super) async fn show(
    caller: Caller,
    Named(name): Named,
    Params(ShowQuery { stale, seen, wait }): Params<ShowQuery>,
) -> Result<Response, ApiError> {
    let view = move |state: &State| Ok(status::Workload::new(state, find(state, &name)?));
    caller.poll(Poll { stale, seen, wait }, view).await
}

pub(super) async fn delete(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
) -> Result<Json<Deleted>, ApiError> {
    let deleted = Deleted { namespace: name.namespace.to_string(), name: name.name.to_string() };
    caller.change(Change::Delete(name)).await?;
    Ok(Json(deleted))
}

pub(super) fn find<'a>(
    state: &'a State,
    name: &FullName,
) -> Result<&'a berth_core::workload::Workload, ApiError> {
    let missing = || Refusal::from(WorkloadRefusal::WorkloadNotFound(name.clone())).into();
    state.workload(name).ok_or_else(missing)
}
