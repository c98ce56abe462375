//! API tokens. Only the call that makes one ever shows it.

use std::time::Duration;

use axum::Json;
use berth_api::api_tokens::{ApiToken, NEVER, NewApiToken, TokenTerms};
use berth_api::error::ApiError;
use berth_api::list::{List, NamespaceQuery};
use berth_api::removed::Removed;
use berth_base::clock;
use berth_base::identity::{hash_token, sha256};
use berth_core::model::{Name, Rights};
use berth_core::rules::access;
use berth_core::wire::Change;

use super::caller::Caller;
use super::extract::{Body, Nothing, Params, Segment, duration};

const DEFAULT_TTL: Duration = Duration::from_hours(30 * 24);

pub(super) async fn create(
    caller: Caller,
    _: Params<Nothing>,
    Body(TokenTerms { name, role, namespace, host, ttl }): Body<TokenTerms>,
) -> Result<Json<NewApiToken>, ApiError> {
    let ttl = match ttl.as_deref() {
        Some(NEVER) => None,
        given => Some(given.map_or(Ok(DEFAULT_TTL), duration)?),
    };
    if ttl.is_some_and(|ttl| ttl < Duration::from_secs(1)) {
        return Err(ApiError::invalid_body("a token must last a second or more"));
    }
    let token = caller.secret("API token");
    let name = name.unwrap_or_else(|| {
        let [a, b, c, d, ..] = sha256(caller.secret("name").as_bytes());
        format!("{role}-{:08x}", u32::from_le_bytes([a, b, c, d]))
            .parse()
            .expect("it is a valid name")
    });
    let (hash, rights) = (hash_token(&token), Rights { role, namespace, host });
    let new = access::NewApiToken { hash, name, rights, ttl, maker: caller.hash() };
    let (_, state) = caller.change(Change::CreateApiToken(Box::new(new))).await?;
    let made = state.api_tokens.valid(hash, clock::now().wall).ok_or_else(|| {
        ApiError::invalid("token_gone", "the new token has already expired or been revoked")
    })?;
    Ok(Json(NewApiToken { token, about: made.into() }))
}

pub(super) async fn list(
    caller: Caller,
    Params(query): Params<NamespaceQuery>,
) -> Result<Json<List<ApiToken>>, ApiError> {
    let state = caller.read(query.stale).await?;
    let tokens = state
        .api_tokens
        .all_valid(clock::now().wall)
        .filter(|token| query.covers(token.rights.namespace.as_ref()));
    let mut items = Vec::from_iter(tokens.map(ApiToken::from));
    items.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Json(List::whole(&state, items)))
}

pub(super) async fn revoke(
    caller: Caller,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
) -> Result<Json<Removed>, ApiError> {
    caller.change(Change::RevokeApiToken(name.clone())).await?;
    Ok(Json(Removed { name: name.to_string() }))
}
