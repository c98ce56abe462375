//! The cluster itself: its servers, its settings and its snapshot.

use std::net::SocketAddr;

use axum::Json;
use berth_core::access::Use;
use berth_core::membership;
use berth_core::request::Change;
use berth_core::state::State;
use berth_file::schema::DurationText;
use berth_file::units::format_duration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::caller::{Caller, off_thread};
use super::extract::{Body, Freshness, Nothing, Params, duration};
use crate::backup;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Servers {
    pub servers: Vec<SocketAddr>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    pub lease: String,
    pub max_voters: u8,
    pub certificate_lifetime: String,
}

/// One that is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSettings {
    #[schemars(with = "Option<DurationText>")]
    pub lease: Option<String>,
    /// 1, 3, 5 or 7.
    pub max_voters: Option<u8>,
    #[schemars(with = "Option<DurationText>")]
    pub certificate_lifetime: Option<String>,
}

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
    let edit = membership::SettingsEdit {
        lease: given(new.lease)?,
        max_voters: new.max_voters,
        certificate_lifetime: given(new.certificate_lifetime)?,
    };
    Ok(Json(caller.change(Change::Configure(edit)).await?.1.settings().into()))
}

/// It has every change that was acknowledged before the call.
pub(super) async fn snapshot(caller: Caller, _: Params<Nothing>) -> Result<Vec<u8>, ApiError> {
    let (_, state) = caller.change(Change::Use(Use::SaveSnapshot)).await?;
    off_thread(move || Ok(backup::save(&state))).await
}

impl From<membership::Settings> for Settings {
    fn from(
        membership::Settings { lease, max_voters, certificate_lifetime }: membership::Settings,
    ) -> Self {
        let [lease, certificate_lifetime] = [lease, certificate_lifetime].map(format_duration);
        Self { lease, max_voters, certificate_lifetime }
    }
}

pub(super) fn addresses(state: &State) -> Vec<SocketAddr> {
    state.directory().servers.into_values().collect()
}
