//! Secrets and the cluster key. A value is sealed before it reaches the core, and no route gives
//! one back.

use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequest, Request};
use berth_api::error::ApiError;
use berth_api::list::{List, NamespaceQuery};
use berth_api::removed::Removed;
use berth_api::secrets::{ClusterKey, Secret};
use berth_base::identity::{Boxes, sha256};
use berth_core::model::{Cipher, Plain};
use berth_core::rules::secret::NewSecret;
use berth_core::state::{MAX_SECRET_BYTES, Outcome, State};
use berth_core::wire::{Change, Unavailable};
use schemars::json_schema;
use tokio::time::Instant;

use super::caller::Caller;
use super::extract::{Freshness, Named, Nothing, Params, read_body};
use super::openapi::{Describe, Operation};

/// A call waits this long for a rotation of the cluster key, which takes one entry.
const ROTATION_PATIENCE: Duration = Duration::from_secs(1);

/// A secret's value, which is the whole body as it is.
pub(super) struct SecretValue(Plain);

pub(super) async fn list(
    caller: Caller,
    Params(query): Params<NamespaceQuery>,
) -> Result<Json<List<Secret>>, ApiError> {
    let state = caller.read(query.stale).await?;
    caller
        .share
        .off_thread(move || {
            let secrets =
                state.secrets.iter().filter(|secret| query.covers(Some(&secret.name.namespace)));
            Ok(Json(List::whole(
                &state,
                secrets.map(|secret| Secret::new(&state, secret)).collect(),
            )))
        })
        .await
}

pub(super) async fn set(
    mut caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    SecretValue(value): SecretValue,
) -> Result<Json<Secret>, ApiError> {
    let tag = sha256(caller.secret(&format!("{:?}", sha256(&value))).as_bytes());
    let fingerprint = u64::from_le_bytes(*tag.first_chunk().expect("SHA-256 has 32 bytes"));
    let (mut state, deadline) = (caller.read(false).await?, Instant::now() + ROTATION_PATIENCE);
    loop {
        let (generation, sealed) =
            (state.keyring().generation, Boxes.seal(state.keyring().public, &value));
        let new = NewSecret { name: name.clone(), generation, sealed, fingerprint };
        match caller.change(Change::SetSecret(Box::new(new))).await {
            Ok((_, state)) => {
                let secret = state.secrets.named(&name).ok_or_else(ApiError::superseded)?;
                return Ok(Json(Secret::new(&state, secret)));
            }
            Err(error) if error.problem.code == "key_rotating" && Instant::now() < deadline => {
                (caller, state) =
                    (caller.again(), caller.watch(state.version(), ROTATION_PATIENCE).await?);
            }
            Err(error) => return Err(error),
        }
    }
}

pub(super) async fn delete(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
) -> Result<Json<Removed>, ApiError> {
    caller.change(Change::DeleteSecret(name.clone())).await?;
    Ok(Json(Removed { name: name.name.to_string() }))
}

pub(super) async fn key(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<ClusterKey>, ApiError> {
    Ok(Json(ClusterKey::new(&*caller.read(stale).await?)))
}

/// Rotates the cluster key, and answers once the new key is in use.
pub(super) async fn rotate(
    caller: Caller,
    _: Params<Nothing>,
) -> Result<Json<ClusterKey>, ApiError> {
    let (Outcome::Rotating(next), state) = caller.change(Change::RotateKey).await? else {
        return Err(ApiError::wrong_outcome());
    };
    let (mut state, deadline) =
        (std::sync::Arc::<State>::from(state), Instant::now() + ROTATION_PATIENCE);
    while state.keyring().generation < next {
        if Instant::now() >= deadline {
            return Err(ApiError::unavailable(Unavailable::TimedOut, true));
        }
        state = caller.watch(state.version(), ROTATION_PATIENCE).await?;
    }
    Ok(Json(ClusterKey::new(&state)))
}

impl<S: Send + Sync> FromRequest<S> for SecretValue {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let value = read_body(request, "a secret's value", MAX_SECRET_BYTES).await?;
        match value.is_empty() {
            true => Err(ApiError::invalid_body("the value is empty")),
            false => Ok(Self(Vec::from(value).into())),
        }
    }
}

impl Describe for SecretValue {
    fn describe(operation: &mut Operation) {
        operation.body("application/octet-stream", true, |_| {
            json_schema!({
                "type": "string",
                "format": "binary",
                "minLength": 1,
                "maxLength": MAX_SECRET_BYTES,
            })
        });
    }
}
