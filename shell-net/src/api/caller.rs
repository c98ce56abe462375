//! An authenticated client, and the three things that it can do: read, wait for a change, and make
//! one. A handler reaches the core only through its [`Caller`].

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use berth_api::error::ApiError;
use berth_api::headers::IDEMPOTENCY_KEY;
use berth_base::clock;
use berth_base::identity::{hash_token, new_secret, random, sha256};
use berth_core::model::refusal::Refusal;
use berth_core::model::{Name, NodeId, RequestId, Rights, TokenHash, Version, Vitals};
use berth_core::rules::access::{Access, Reach, Scope};
use berth_core::state::{Outcome, State};
use berth_core::wire::{Change, Reply, Request};
use ring::hmac;
use serde::Deserialize;
use tokio::time::sleep;

use super::extract::{Params, Segment};
use super::share::{Budget, Share};
use crate::handle::Handle;

pub(super) const MAX_KEY_BYTES: usize = 255;

/// The token behind a call that stays open is checked again this often.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Caller {
    pub handle: Handle,
    token: String,
    /// The call's key. A call that came with none has no retry to agree with.
    idempotency_key: Option<Vec<u8>>,
    /// This server's own state when the call began.
    local: Arc<State>,
    pub reach: Reach,
    pub share: Share,
}

/// What a route that takes a token gives its caller.
#[derive(Clone)]
pub(super) struct Terms {
    pub access: Access,
    pub budget: Arc<Budget>,
}

#[derive(Deserialize)]
struct Within {
    namespace: Option<Name>,
}

impl FromRequestParts<Handle> for Caller {
    type Rejection = ApiError;

    /// The token is checked here too, so that a stranger's body is never read.
    async fn from_request_parts(parts: &mut Parts, handle: &Handle) -> Result<Self, ApiError> {
        let token = bearer_token(&parts.headers).map(str::to_owned).or_else(|| password(parts));
        let token = token.ok_or_else(ApiError::unauthorized)?;
        let (hash, now) = (hash_token(&token), clock::now().wall);
        // A token that this server does not know may only be newer than its state.
        let local = match handle.state().filter(|state| state.api_tokens.valid(hash, now).is_some())
        {
            Some(state) => state,
            None => state_of(handle.call(hash, Request::ReadStale).await)?,
        };
        let idempotency_key = match parts.headers.get(IDEMPOTENCY_KEY) {
            None => None,
            Some(key) if (1..=MAX_KEY_BYTES).contains(&key.len()) => Some(key.as_bytes().to_vec()),
            Some(_) => {
                let message = format!("an Idempotency-Key has 1 to {MAX_KEY_BYTES} bytes");
                return Err(ApiError::invalid("invalid_idempotency_key", message));
            }
        };
        let known = local.api_tokens.valid(hash, now);
        let reach = admit(&known.ok_or_else(ApiError::unauthorized)?.rights, parts).await?;
        let share =
            parts.extensions.get::<Terms>().expect("it was admitted by them").budget.share(hash);
        parts.extensions.insert(share.clone());
        Ok(Self { handle: handle.clone(), token, idempotency_key, local, reach, share })
    }
}

/// Returns a new request id. The ids count up, because every server keeps them sorted, and
/// neighbours cost it far less than scattered ones.
pub(super) fn next_id() -> RequestId {
    static FIRST: LazyLock<u128> = LazyLock::new(|| u128::from_le_bytes(random()));
    static ISSUED: AtomicU64 = AtomicU64::new(0);
    RequestId(FIRST.wrapping_add(ISSUED.fetch_add(1, Ordering::Relaxed).into()))
}

/// Asks the core whether the token may call the route. A query that names no namespace is given the
/// one to which the token is kept, so that no handler of a list can forget that.
async fn admit(rights: &Rights, parts: &mut Parts) -> Result<Reach, ApiError> {
    let Terms { access, .. } = *parts.extensions.get().ok_or_else(ApiError::unauthorized)?;
    let named = match (access.scope, &rights.namespace) {
        (Scope::Cluster | Scope::Own, _) | (_, None) => None,
        (Scope::Path, _) => Segment::<Within>::from_request_parts(parts, &()).await?.0.namespace,
        (Scope::Query, _) => Params::<Within>::from_request_parts(parts, &()).await?.0.namespace,
    };
    let reach = access.admit(rights, named.as_ref()).map_err(Refusal::from)?;
    if let (Scope::Query, None, Some(own)) = (access.scope, named, reach.namespace()) {
        let (path, query) = (parts.uri.path(), parts.uri.query().unwrap_or_default());
        parts.uri =
            format!("{path}?namespace={own}&{query}").parse().map_err(ApiError::internal)?;
    }
    Ok(reach)
}

impl Caller {
    pub fn hash(&self) -> TokenHash {
        hash_token(&self.token)
    }

    /// For a question about one namespace, or with `None` about the whole cluster.
    pub fn may_read(&self, namespace: Option<&Name>) -> Result<(), ApiError> {
        Ok(self.reach.check(namespace).map_err(Refusal::from)?)
    }

    /// For what a handler does by itself, before the core has seen the change.
    pub fn needs(&self, rights: &Rights) -> Result<(), ApiError> {
        let token = self.local.api_tokens.valid(self.hash(), clock::now().wall);
        Ok(token.ok_or_else(ApiError::unauthorized)?.rights.cover(rights).map_err(Refusal::from)?)
    }

    pub async fn vitals(&self) -> Result<BTreeMap<NodeId, Vitals>, ApiError> {
        match self.call(Request::Vitals).await {
            Reply::Vitals(vitals) => Ok(vitals),
            other => Err(other.into()),
        }
    }

    /// Returns once the token has been revoked or has expired.
    pub async fn until_denied(&self) -> ApiError {
        loop {
            sleep(RECHECK_INTERVAL).await;
            if let denied @ Reply::Denied(_) = self.call(Request::ReadStale).await {
                return denied.into();
            }
        }
    }

    /// Returns a caller with a new idempotency key, for the next attempt at a change that was
    /// refused for now.
    pub fn again(&self) -> Self {
        Self { idempotency_key: Some(self.secret("again").into_bytes()), ..self.clone() }
    }

    pub async fn read(&self, stale: bool) -> Result<Arc<State>, ApiError> {
        if stale { Ok(self.local.clone()) } else { state_of(self.call(Request::Read).await) }
    }

    pub async fn watch(&self, after: Version, wait: Duration) -> Result<Arc<State>, ApiError> {
        state_of(self.call(Request::Watch { after, wait }).await)
    }

    pub async fn change(&self, change: Change) -> Result<(Outcome, Box<State>), ApiError> {
        let id = self.derive("request id").map_or_else(next_id, |tag| {
            let id = tag.as_ref().first_chunk().copied();
            RequestId(u128::from_le_bytes(id.expect("SHA-256 has 32 bytes")))
        });
        let _room = self.share.take_change(&change).await?;
        match self.call(Request::Change { id, change }).await {
            Reply::Changed { result, state } => Ok((result?, state)),
            other => Err(other.into()),
        }
    }

    /// Returns the same client with the current state and no idempotency key, for another change in
    /// the course of one long call.
    pub async fn anew(&self) -> Result<Self, ApiError> {
        let local = state_of(self.call(Request::ReadStale).await)?;
        Ok(Self { idempotency_key: None, local, ..self.clone() })
    }

    /// Returns a secret that is the same for every retry of this call, at any server, and that
    /// nobody can work out without the caller's token.
    pub fn secret(&self, purpose: &str) -> String {
        self.derive(purpose).map_or_else(new_secret, |tag| URL_SAFE_NO_PAD.encode(tag))
    }

    fn derive(&self, purpose: &str) -> Option<hmac::Tag> {
        let idempotency_key = self.idempotency_key.as_ref()?;
        // The purpose is hashed with the token. HMAC would replace a long token by its SHA-256,
        // which is what the cluster stores.
        let key = sha256([purpose, "\0", &self.token].concat().as_bytes());
        Some(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), idempotency_key))
    }

    async fn call(&self, request: Request) -> Reply {
        self.handle.call(self.hash(), request).await
    }
}

pub(super) fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Reads the token from basic authentication. Caddy's `ask` can be given no header, but makes this
/// one from a URL's user and password.
fn password(parts: &Parts) -> Option<String> {
    let given =
        parts.headers.get(header::AUTHORIZATION).filter(|_| parts.uri.path() == "/v1/ask")?;
    let pair = base64::prelude::BASE64_STANDARD
        .decode(given.to_str().ok()?.strip_prefix("Basic ")?)
        .ok()?;
    Some(str::from_utf8(&pair).ok()?.split_once(':')?.1.to_owned())
}

fn state_of(reply: Reply) -> Result<Arc<State>, ApiError> {
    match reply {
        Reply::State(state) => Ok(state.into()),
        other => Err(other.into()),
    }
}
