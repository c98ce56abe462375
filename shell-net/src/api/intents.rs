//! Asking for an orchestration. Each route answers once it has begun, with the id to follow it by.

use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use berth_core::monitor::Intent;
use berth_core::request::Change;
use berth_core::state::Outcome;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::caller::{Caller, off_thread};
use super::extract::{Body, Named, Nothing, Params};
use super::status::Workload;
use super::workloads::{commit, find};
use super::{ApiError, Handle};
use crate::units::parse_size;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Begun {
    /// Only a late retry finds it gone.
    #[serde(flatten)]
    pub workload: Option<Workload>,
    /// The named workload's first, then its relatives'. For an abort, the one that it ended.
    pub orchestration_ids: Vec<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Start {
    recursive: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Stop {
    recursive: bool,
    interrupt: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Restart {
    force: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Scope {
    slot: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Resize {
    size: String,
}

/// `workload` is the path of one.
pub(super) fn routes(workload: &str) -> Router<Handle> {
    let routes = [
        ("start", asks(|Start { recursive }| Ok(Intent::Start { recursive }))),
        ("stop", asks(|Stop { recursive, interrupt }| Ok(Intent::Stop { recursive, interrupt }))),
        ("restart", asks(|Restart { force }| Ok(Intent::Restart { force }))),
        ("freeze", asks(|Scope { slot }| Ok(Intent::Freeze { slot }))),
        ("unfreeze", asks(|Scope { slot }| Ok(Intent::Unfreeze { slot }))),
        ("provision", asks(|Nothing {}| Ok(Intent::Provision))),
        ("unprovision", asks(|Nothing {}| Ok(Intent::Unprovision))),
        ("purge", asks(|Nothing {}| Ok(Intent::Purge))),
        ("resize", asks(resize)),
        ("abort", asks(|Nothing {}| Ok(Intent::Abort))),
        ("clear", asks(|Nothing {}| Ok(Intent::Clear))),
    ];
    routes.into_iter().fold(Router::new(), |router, (verb, route)| {
        router.route(&format!("{workload}/{verb}"), route)
    })
}

fn resize(Resize { size }: Resize) -> Result<Intent, ApiError> {
    let size = parse_size(&size).map_err(|error| ApiError::invalid("invalid_body", error))?;
    Ok(Intent::Resize { size })
}

fn asks<T: DeserializeOwned + Send + 'static>(
    intent: fn(T) -> Result<Intent, ApiError>,
) -> MethodRouter<Handle> {
    post(move |caller: Caller, Named(name), _: Params<Nothing>, Body(body): Body<T>| async move {
        let change = Change::Orchestrate(name.clone(), intent(body)?);
        let (Outcome::Orchestrating(ids), state) = commit(&caller, &name, change).await? else {
            return Err(ApiError::internal("an outcome of the wrong kind"));
        };
        let orchestration_ids = ids.into_iter().map(|id| id.0).collect();
        off_thread(move || {
            let workload = find(&state, &name).ok().map(|found| Workload::new(&state, found));
            Ok(Json(Begun { workload, orchestration_ids }))
        })
        .await
    })
}
