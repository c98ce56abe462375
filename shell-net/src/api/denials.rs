//! Takes each request that a good token had no right to make to the audit trail.

use std::time::Duration;

use axum::RequestExt;
use axum::extract::{RawPathParams, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use berth_base::clock;
use berth_base::identity::hash_token;
use berth_core::format::Level;
use berth_core::model::TokenHash;
use berth_core::model::refusal::AccessRefusal;
use berth_core::wire::{self, Change, Denial, Reply, Use};

use super::caller::{bearer_token, next_id};
use crate::handle::Handle;

/// A cluster with no quorum delays a denial by this much at most.
const PATIENCE: Duration = Duration::from_millis(500);

/// `action` is the id of the route.
pub(super) async fn record(
    State((handle, action)): State<(Handle, &'static str)>,
    mut request: Request,
    next: Next,
) -> Response {
    let token = bearer_token(request.headers()).map(hash_token);
    let path = request.extract_parts::<RawPathParams>().await;
    let response = next.run(request).await;
    if let Some((token, refusal)) = token.zip(response.extensions().get::<AccessRefusal>()) {
        let (namespace, rest): (Vec<_>, Vec<_>) =
            path.iter().flatten().partition(|(key, _)| *key == "namespace");
        let object = Vec::from_iter(rest.iter().map(|(_, it)| it.escape_debug().to_string()));
        let denial = Denial {
            action: action.to_owned(),
            namespace: namespace.first().and_then(|(_, it)| it.parse().ok()),
            object: format!("{:.128}", object.join(" ")),
            refusal: refusal.clone(),
        };
        tokio::time::timeout(PATIENCE, submit(&handle, token, denial)).await.ok();
    }
    response
}

/// A denial that the trail would not take costs no entry.
async fn submit(handle: &Handle, token: TokenHash, mut denial: Denial) -> Option<()> {
    let Reply::State(state) = handle.call(token, wire::Request::ReadStale).await else {
        return None;
    };
    let now = clock::now().wall;
    let actor = state.api_tokens.valid(token, now)?;
    (state.level() > Level::One && state.audit.takes_denial(actor.name.as_str(), now))
        .then_some(())?;
    denial.namespace = denial.namespace.or_else(|| actor.rights.namespace.clone());
    let (id, change) = (next_id(), Change::Use(Use::Denied(denial.into())));
    handle.call(token, wire::Request::Change { id, change }).await;
    Some(())
}
