//! Secrets and the cluster key. A value is sealed before it reaches the core, and no route gives
//! one back.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequest, Request};
use berth_core::keys::{Cipher, Plain};
use berth_core::name::Name;
use berth_core::request::{Change, Unavailable};
use berth_core::secret::{self, MAX_SECRET_BYTES, NewSecret};
use berth_core::state::{Outcome, State};
use schemars::{JsonSchema, json_schema};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::caller::{Caller, off_thread};
use super::extract::{Freshness, Named, Nothing, Params, read_body};
use super::list::{List, NamespaceQuery};
use super::openapi::{Describe, Operation};
use super::pools::Removed;
use super::{ApiError, format_time};
use crate::identity::{Boxes, sha256};

/// For a rotation, which takes one entry.
const ROTATION_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Secret {
    pub namespace: String,
    pub name: String,
    pub version: u32,
    #[schemars(extend("format" = "date-time"))]
    pub set_at: String,
    pub used_by: BTreeSet<Name>,
    /// Those that have an instance with an earlier version, until it restarts.
    pub behind: BTreeSet<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ClusterKey {
    pub generation: u32,
    /// The servers that it is sealed to.
    pub holders: Vec<String>,
}

/// The whole body, as it is.
pub(super) struct SecretValue(Plain);

pub(super) async fn list(
    caller: Caller,
    Params(query): Params<NamespaceQuery>,
) -> Result<Json<List<Secret>>, ApiError> {
    let state = caller.read(query.stale).await?;
    off_thread(move || {
        let secrets = state.secrets().filter(|secret| query.covers(Some(&secret.name.namespace)));
        Ok(Json(List::whole(&state, secrets.map(|secret| Secret::new(&state, secret)).collect())))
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
                let secret = state.secret(&name).ok_or_else(ApiError::superseded)?;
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

/// It answers once the new key is in use.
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

impl Secret {
    fn new(state: &State, secret: &secret::Secret) -> Self {
        let (name, latest) = (&secret.name, secret.latest());
        let holders = state.holders_of_secret(name);
        let behind = holders.filter(|&(epoch, _)| secret.version_for(epoch).number < latest.number);
        Self {
            namespace: name.namespace.to_string(),
            name: name.name.to_string(),
            version: latest.number,
            set_at: format_time(latest.set_at),
            used_by: state.users_of_secret(name).map(|spec| spec.name.clone()).collect(),
            behind: behind.map(|(_, revision)| revision.spec.name.clone()).collect(),
        }
    }
}

impl ClusterKey {
    fn new(state: &State) -> Self {
        let holders = state.keyring().holders().map(|node| state.node_name(node)).collect();
        Self { generation: state.keyring().generation.0, holders }
    }
}
