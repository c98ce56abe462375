//! The cluster itself: its servers, its settings and its snapshot.

use std::net::SocketAddr;

use axum::Json;
use berth_api::cluster::{NewSettings, Servers, Settings};
use berth_api::error::ApiError;
use berth_core::model;
use berth_core::rules::membership;
use berth_core::state::State;
use berth_core::wire::{Change, Use};

use super::caller::Caller;
use super::extract::{Body, Freshness, Nothing, Params, duration};
use crate::backup;

pub(super) async fn servers(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<Servers>, ApiError> {
    Ok(Json(Servers { servers: addresses(&*caller.read(stale).await?) }))
}

pub(super) async fn settings(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<Settings>, ApiError> {
    Ok(Json(caller.read(stale).await?.settings().into()))
}

pub(super) async fn configure(
    caller: Caller,
    _: Params<Nothing>,
    Body(new): Body<NewSettings>,
) -> Result<Json<Settings>, ApiError> {
    let given = |text: Option<String>| text.as_deref().map(duration).transpose();
    let edit = model::SettingsEdit {
        lease: given(new.lease)?,
        max_voters: new.max_voters,
        certificate_lifetime: given(new.certificate_lifetime)?,
    };
    Ok(Json(caller.change(Change::Configure(edit)).await?.1.settings().into()))
}

/// Answers with a backup, which has every change that was acknowledged before the call.
pub(super) async fn snapshot(caller: Caller, _: Params<Nothing>) -> Result<Vec<u8>, ApiError> {
    let (_, state) = caller.change(Change::Use(Use::SaveSnapshot)).await?;
    caller.share.off_thread(move || Ok(backup::save(&state))).await
}

pub(super) fn addresses(state: &State) -> Vec<SocketAddr> {
    membership::directory(state).servers.into_values().collect()
}
