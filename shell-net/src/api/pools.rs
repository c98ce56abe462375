//! Pools of storage: every node's own, and the shared ones that an operator declares here.

use axum::Json;
use berth_api::error::ApiError;
use berth_api::list::List;
use berth_api::pools::{Pool, SharedPool};
use berth_api::removed::Removed;
use berth_core::model::{Name, PoolEdit, PoolKey};
use berth_core::wire::Change;
use berth_file::units::parse_size;

use super::caller::Caller;
use super::extract::{Body, Freshness, Nothing, Params, Segment};

pub(super) async fn list(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<List<Pool>>, ApiError> {
    let state = caller.read(stale).await?;
    caller.share.off_thread(move || Ok(Json(List::whole(&state, Pool::all(&state))))).await
}

pub(super) async fn put(
    caller: Caller,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
    Body(SharedPool { size, class, path }): Body<SharedPool>,
) -> Result<Json<Pool>, ApiError> {
    let size = parse_size(&size).map_err(ApiError::invalid_body)?;
    let edit = Change::PutPool(name.clone(), PoolEdit { class, size, path });
    let (_, state) = caller.change(edit).await?;
    let pool = state.volumes.shared_pool(&name).ok_or_else(ApiError::superseded)?;
    Ok(Json(Pool::new(&state, &PoolKey { name, node: None }, pool)))
}

pub(super) async fn delete(
    caller: Caller,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
) -> Result<Json<Removed>, ApiError> {
    caller.change(Change::DeletePool(name.clone())).await?;
    Ok(Json(Removed { name: name.to_string() }))
}
