//! Removing a node, its maintenance, and the version floor.

use axum::Json;
use berth_api::error::ApiError;
use berth_api::membership::{Departed, NewMaintenance, RemovalQuery, VersionFloor};
use berth_api::nodes::NodeDetail;
use berth_core::model::NodeName;
use berth_core::rules::membership::Departure;
use berth_core::state::Outcome;
use berth_core::wire::Change;

use super::caller::Caller;
use super::extract::{Body, Freshness, Nothing, Params, Segment, duration};
use super::nodes::change;

pub(super) async fn remove(
    caller: Caller,
    Segment(node): Segment<NodeName>,
    Params(RemovalQuery { force, off }): Params<RemovalQuery>,
) -> Result<Json<Departed>, ApiError> {
    depart(&caller, Departure { node, remove: true, force, off }).await
}

pub(super) async fn confirm_off(
    caller: Caller,
    Segment(node): Segment<NodeName>,
    _: Params<Nothing>,
) -> Result<Json<Departed>, ApiError> {
    depart(&caller, Departure { node, remove: false, force: false, off: true }).await
}

pub(super) async fn maintain(
    caller: Caller,
    Segment(node): Segment<NodeName>,
    _: Params<Nothing>,
    Body(NewMaintenance { length }): Body<NewMaintenance>,
) -> Result<Json<NodeDetail>, ApiError> {
    let length = duration(&length)?;
    change(&caller, &node, |name| Change::Maintain(name, Some(length))).await
}

pub(super) async fn end_maintenance(
    caller: Caller,
    Segment(node): Segment<NodeName>,
    _: Params<Nothing>,
) -> Result<Json<NodeDetail>, ApiError> {
    change(&caller, &node, |name| Change::Maintain(name, None)).await
}

pub(super) async fn floor(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<VersionFloor>, ApiError> {
    Ok(Json(VersionFloor::new(&*caller.read(stale).await?)))
}

pub(super) async fn raise_floor(
    caller: Caller,
    _: Params<Nothing>,
) -> Result<Json<VersionFloor>, ApiError> {
    Ok(Json(VersionFloor::new(&caller.change(Change::RaiseFloor).await?.1)))
}

async fn depart(caller: &Caller, departure: Departure) -> Result<Json<Departed>, ApiError> {
    let (Outcome::Departed(node), state) = caller.change(Change::Depart(departure)).await? else {
        return Err(ApiError::wrong_outcome());
    };
    Ok(Json(Departed { id: node.0, instances_left: state.instances.placements_on(node).count() }))
}
