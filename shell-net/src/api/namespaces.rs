//! The routes that list, declare and delete namespaces.

use axum::Json;
use berth_api::error::ApiError;
use berth_api::list::List;
use berth_api::namespaces::{Namespace, QuotaLimits};
use berth_api::removed::Removed;
use berth_core::model::Name;
use berth_core::model::refusal::{NamespaceRefusal, Refusal};
use berth_core::wire::Change;

use super::caller::Caller;
use super::extract::{Body, Freshness, Nothing, Params, Segment};

pub(super) async fn list(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<List<Namespace>>, ApiError> {
    let state = caller.read(stale).await?;
    caller
        .share
        .off_thread(move || {
            let items = state.namespaces.names().map(|name| Namespace::new(&state, name)).collect();
            Ok(Json(List::whole(&state, items)))
        })
        .await
}

pub(super) async fn show(
    caller: Caller,
    Segment(name): Segment<Name>,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<Namespace>, ApiError> {
    let found = Namespace::find(&*caller.read(stale).await?, &name);
    Ok(Json(found.ok_or(Refusal::from(NamespaceRefusal::NamespaceNotFound(name)))?))
}

pub(super) async fn set(
    caller: Caller,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
    Body(limits): Body<QuotaLimits>,
) -> Result<Json<Namespace>, ApiError> {
    let (_, state) = caller.change(Change::PutNamespace(name.clone(), limits.parse()?)).await?;
    Ok(Json(Namespace::new(&state, &name)))
}

pub(super) async fn delete(
    caller: Caller,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
) -> Result<Json<Removed>, ApiError> {
    caller.change(Change::DeleteNamespace(name.clone())).await?;
    Ok(Json(Removed { name: name.to_string() }))
}
