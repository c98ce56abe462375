//! A workload's history, and the revisions that are made without a file: `scale` and `rollback`.

use axum::Json;
use berth_api::error::ApiError;
use berth_api::revisions::{History, Rollback, Scale};
use berth_api::workloads::Applied;
use berth_core::model::FullName;
use berth_core::wire::Change;

use super::caller::Caller;
use super::extract::{Body, Freshness, Named, Nothing, Params};
use super::workloads::{commit, find};

pub(super) async fn history(
    caller: Caller,
    Named(name): Named,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<History>, ApiError> {
    let state = caller.read(stale).await?;
    caller.share.off_thread(move || Ok(Json(History::new(find(&state, &name)?)))).await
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
