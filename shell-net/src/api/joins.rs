//! A server's side of a join: the core admits the node, and only then is anything signed.

use axum::body::{Body, to_bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use berth_api::error::ApiError;
use berth_base::clock;
use berth_base::identity::{hash_token, key_of_request};
use berth_core::format::Format;
use berth_core::model::refusal::{AccessRefusal, MembershipRefusal};
use berth_core::model::{MAX_PROFILE_BYTES, NodeId};
use berth_core::rules::membership;
use berth_core::rules::membership::Join;
use berth_core::state;
use berth_core::state::Outcome;
use berth_core::wire::{Change, Reply, Request};
use bytes::Bytes;

use super::caller::{bearer_token, next_id};
use crate::handle::Handle;
use crate::join::{Admission, Application};

const MAX_APPLICATION_BYTES: usize = 2 * MAX_PROFILE_BYTES;

pub(crate) async fn admit(
    State(handle): State<Handle>,
    headers: HeaderMap,
    body: Body,
) -> Result<Bytes, ApiError> {
    let token = hash_token(bearer_token(&headers).ok_or_else(unknown_token)?);
    let body = to_bytes(body, MAX_APPLICATION_BYTES).await.map_err(invalid)?;
    let Application { node, returning, request } = Application::decode(&body).map_err(invalid)?;
    if key_of_request(&request).map_err(invalid)? != node.keys.tls {
        return Err(invalid("the signing request is for another key"));
    }
    // The token and the key already make a join safe to repeat, so each try has an id of its own.
    let id = next_id();
    let change = Change::Join(Box::new(Join { token, node, returning }));
    match handle.call(token, Request::Change { id, change }).await {
        Reply::Changed { result: Ok(Outcome::Joined(id)), state } => {
            let admission = admission(&handle, &state, id).map_err(ApiError::internal)?;
            admission.encode_at(state.level()).map_err(ApiError::internal)
        }
        Reply::Denied(_) => Err(unknown_token()),
        Reply::Changed { result: Err(refusal), .. }
            if refusal.classify().0 == <&str>::from(AccessRefusal::Unauthorized) =>
        {
            Err(unknown_token())
        }
        Reply::Changed { result: Err(refusal), .. } => Err(refusal.into()),
        other => Err(other.into()),
    }
}

/// Signs the new member's certificate. This fails on a server that has only just joined and cannot
/// open the cluster key yet, and the joiner then asks another.
fn admission(handle: &Handle, state: &state::State, id: NodeId) -> anyhow::Result<Admission> {
    let authority = handle.authority(state)?;
    let what = membership::certification(state, id, clock::now().wall);
    let certificate = authority.certify(&what.ok_or(anyhow::anyhow!("it has been removed"))?)?;
    let (root_key, directory) = (state.first_root_key(), membership::directory(state));
    Ok(Admission { id, certificate, ca: authority.certificate, root_key, directory })
}

fn invalid(cause: impl ToString) -> ApiError {
    ApiError::invalid("bad_join", cause)
}

fn unknown_token() -> ApiError {
    let refusal = MembershipRefusal::JoinTokenInvalid;
    ApiError::new(StatusCode::UNAUTHORIZED, (&refusal).into(), &refusal)
}
