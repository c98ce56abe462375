//! The tokens with which nodes join. Only the call that makes one ever shows it.

use axum::Json;
use berth_core::membership::{self, JOIN_TOKEN_TTL, join_token_id};
use berth_core::name::Name;
use berth_core::request::Change;
use berth_core::state::Outcome;
use berth_file::schema::DurationText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::extract::{Body, Freshness, Nothing, Params, Segment, duration};
use super::list::List;
use super::pools::Removed;
use super::{ApiError, cluster, format_time};
use crate::clock;
use crate::identity::{JoinToken, hash_token};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JoinTerms {
    #[schemars(with = "Option<DurationText>")]
    pub ttl: Option<String>,
    /// False for a token that admits no server.
    pub server: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewJoinToken {
    pub token: String,
    pub id: String,
    #[schemars(extend("format" = "date-time"))]
    pub expires_at: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OpenJoinToken {
    pub id: String,
    #[schemars(extend("format" = "date-time"))]
    pub expires_at: String,
    pub server: bool,
    pub used_by: Option<String>,
}

pub(super) async fn create(
    caller: Caller,
    _: Params<Nothing>,
    Body(JoinTerms { ttl, server }): Body<JoinTerms>,
) -> Result<Json<NewJoinToken>, ApiError> {
    let secret = caller.secret("join token");
    let (hash, ttl) = (hash_token(&secret), ttl.as_deref().map_or(Ok(JOIN_TOKEN_TTL), duration)?);
    let new = membership::NewJoinToken { hash, ttl, for_server: server.unwrap_or(true) };
    let (outcome, state) = caller.change(Change::CreateJoinToken(new)).await?;
    let Outcome::JoinTokenCreated { expires_at } = outcome else {
        return Err(ApiError::wrong_outcome());
    };
    let (servers, ca_fingerprint) = (cluster::addresses(&state), caller.handle.ca_fingerprint());
    let token = JoinToken { servers, ca_fingerprint, secret }.to_string();
    Ok(Json(NewJoinToken {
        token,
        id: join_token_id(hash).to_string(),
        expires_at: format_time(expires_at),
    }))
}

pub(super) async fn list(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<List<OpenJoinToken>>, ApiError> {
    let state = caller.read(stale).await?;
    let items = state.join_tokens(clock::now().wall).map(|(id, token)| OpenJoinToken {
        id: id.to_string(),
        expires_at: format_time(token.expires_at),
        server: token.for_server,
        used_by: token.used_by.map(|node| state.node_name(node)),
    });
    Ok(Json(List::whole(&state, items.collect())))
}

pub(super) async fn revoke(
    caller: Caller,
    Segment(id): Segment<Name>,
    _: Params<Nothing>,
) -> Result<Json<Removed>, ApiError> {
    caller.change(Change::RevokeJoinToken(id.clone())).await?;
    Ok(Json(Removed { name: id.to_string() }))
}
