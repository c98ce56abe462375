//! A server's side of a join: the core admits the node, and only then is anything signed.

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::post;
use berth_core::format::Format;
use berth_core::membership::{Join, MAX_PROFILE_BYTES, MembershipRefusal};
use berth_core::node::Peer;
use berth_core::request::{Change, Reply, Request, RequestId};
use berth_core::state::Outcome;
use bytes::Bytes;

use super::{Admission, Application, PATH};
use crate::api::ApiError;
use crate::handle::Handle;
use crate::identity::{Applicant, Authority, hash_token, random};

const MAX_APPLICATION_BYTES: usize = 2 * MAX_PROFILE_BYTES;

pub(crate) fn router(handle: Handle, authority: Authority) -> Router {
    let route = post(admit).layer(DefaultBodyLimit::max(MAX_APPLICATION_BYTES));
    Router::new().route(PATH, route).with_state((handle, authority))
}

async fn admit(
    State((handle, authority)): State<(Handle, Authority)>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Bytes, ApiError> {
    let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let secret = authorization.and_then(|value| value.strip_prefix("Bearer "));
    let token = hash_token(secret.ok_or_else(unknown_token)?);
    let Application { name, roles, profile, request } =
        Application::decode(&body).map_err(|error| ApiError::invalid("bad_join", error))?;
    let applicant =
        Applicant::of(&request).map_err(|error| ApiError::invalid("bad_join", error))?;

    let ip = profile.address.ip();
    let join = Join { token, key: applicant.fingerprint(), name, roles, profile };
    // The token and the key already make a join safe to repeat, so each try has an id of its own.
    let id = RequestId(u128::from_le_bytes(random()));
    match handle.call(token, Request::Change { id, change: Change::Join(Box::new(join)) }).await {
        Reply::Changed { result: Ok(Outcome::Joined(id)), state } => {
            let grant = authority.grant(&applicant, Peer { id, is_server: roles.server }, ip);
            let grant = grant.map_err(ApiError::internal)?;
            Ok(Admission { id, grant, directory: state.directory() }.encode())
        }
        Reply::Changed { result: Err(refusal), .. } => Err(refusal.into()),
        Reply::Unauthorized => Err(unknown_token()),
        Reply::Unavailable { cause, maybe_applied } => {
            Err(ApiError::unavailable(cause, maybe_applied))
        }
        Reply::Changed { .. } | Reply::State(_) => {
            Err(ApiError::internal("the join was answered as something else"))
        }
    }
}

fn unknown_token() -> ApiError {
    let refusal = MembershipRefusal::JoinTokenInvalid;
    ApiError::new(StatusCode::UNAUTHORIZED, (&refusal).into(), &refusal)
}
