//! The routes for IP pools and their leases.

use axum::Json;
use berth_api::error::ApiError;
use berth_api::ip_leases::{IpLease, IpPool, NewIpPool};
use berth_api::list::{List, ListQuery};
use berth_api::removed::Removed;
use berth_core::model::refusal::{Refusal, RoutingRefusal};
use berth_core::model::{FullName, Name};
use berth_core::rules::routing::RoutingChange;
use berth_core::state::routing;
use berth_core::wire::Change;
use schemars::JsonSchema;
use serde::Deserialize;

use super::answer::Encoded;
use super::caller::Caller;
use super::extract::{Body, Freshness, Nothing, Params, Segment};
use super::list;

#[derive(Deserialize, JsonSchema)]
pub(super) struct PortOf {
    namespace: Name,
    name: Name,
    port: Name,
}

pub(super) async fn list(
    caller: Caller,
    Params(query): Params<ListQuery>,
) -> Result<Encoded<List<IpLease>>, ApiError> {
    list::answer(
        &caller,
        &query,
        |it, filter, page| it.routing.list_ip_leases(filter, page),
        IpLease::new,
    )
    .await
}

pub(super) async fn release(
    caller: Caller,
    Segment(PortOf { namespace, name, port }): Segment<PortOf>,
    _: Params<Nothing>,
) -> Result<Json<Removed>, ApiError> {
    caller
        .change(Change::Routing(RoutingChange::ReleaseIpLease(
            FullName { namespace, name },
            port.clone(),
        )))
        .await?;
    Ok(Json(Removed { name: port.to_string() }))
}

pub(super) async fn pools(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<List<IpPool>>, ApiError> {
    let state = caller.read(stale).await?;
    Ok(Json(List::whole(
        &state,
        state.routing.ip_pools().map(|pool| IpPool::new(&state, pool)).collect(),
    )))
}

pub(super) async fn put_pool(
    caller: Caller,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
    Body(NewIpPool { first, last, prefix, interface }): Body<NewIpPool>,
) -> Result<Json<IpPool>, ApiError> {
    let pool = routing::IpPool { first, last, prefix, interface };
    if !pool.is_valid() {
        return Err(Refusal::from(RoutingRefusal::InvalidIpPool).into());
    }
    let (_, state) = caller
        .change(Change::Routing(RoutingChange::SetIpPool(name.clone(), Some(pool.clone()))))
        .await?;
    Ok(Json(IpPool::new(&state, (&name, &pool))))
}

pub(super) async fn delete_pool(
    caller: Caller,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
) -> Result<Json<Removed>, ApiError> {
    caller.change(Change::Routing(RoutingChange::SetIpPool(name.clone(), None))).await?;
    Ok(Json(Removed { name: name.to_string() }))
}
