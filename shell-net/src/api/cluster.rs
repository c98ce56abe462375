//! The cluster itself: its servers, its join tokens and its settings.

use std::net::SocketAddr;

use axum::Json;
use berth_core::request::Change;
use berth_core::state::{Outcome, State};
use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::extract::{Body, Freshness, Nothing, Params};
use super::{ApiError, format_time};
use crate::identity::{JoinToken, hash_token};
use crate::units::{format_duration, parse_duration};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Servers {
    pub servers: Vec<SocketAddr>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NewJoinToken {
    pub token: String,
    pub expires_at: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub lease: String,
}

/// [`Settings`] as a request, where an unknown key is a mistake and not a newer server's.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSettings {
    lease: String,
}

pub(super) async fn servers(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<Servers>, ApiError> {
    Ok(Json(Servers { servers: addresses(&*caller.read(stale).await?) }))
}

pub(super) async fn create_join_token(
    caller: Caller,
    _: Params<Nothing>,
) -> Result<Json<NewJoinToken>, ApiError> {
    let secret = caller.secret("join token");
    let (outcome, state) = caller.change(Change::CreateJoinToken(hash_token(&secret))).await?;
    let Outcome::JoinTokenCreated { expires_at } = outcome else {
        return Err(ApiError::internal("an outcome of the wrong kind"));
    };
    let ca_fingerprint = caller.handle.ca_fingerprint();
    let token = JoinToken { servers: addresses(&state), ca_fingerprint, secret }.to_string();
    Ok(Json(NewJoinToken { token, expires_at: format_time(state.wall_time_of(expires_at)) }))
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
    let mut settings = caller.read(false).await?.settings();
    settings.lease =
        parse_duration(&new.lease).map_err(|error| ApiError::invalid("invalid_body", error))?;
    caller.change(Change::Configure(settings)).await?;
    Ok(Json(settings.into()))
}

impl From<berth_core::membership::Settings> for Settings {
    fn from(settings: berth_core::membership::Settings) -> Self {
        Self { lease: format_duration(settings.lease) }
    }
}

fn addresses(state: &State) -> Vec<SocketAddr> {
    state.directory().servers.into_values().collect()
}
