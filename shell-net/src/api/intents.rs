//! Asking for an orchestration. Each route answers once it has begun, with the id to follow it by.

use axum::Json;
use axum::http::Method;
use berth_core::access::Role;
use berth_core::monitor::Intent;
use berth_core::request::Change;
use berth_core::state::Outcome;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::caller::{self, Caller, off_thread};
use super::extract::{Body, Named, Nothing, Params};
use super::routes::Table;
use super::status::Workload;
use super::workloads::{commit, find};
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
    force: bool,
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
pub(super) fn add_routes(table: &mut Table) {
    asks(table, "start", |Start { recursive, force }| match (recursive, force) {
        (true, true) => {
            Err(ApiError::invalid("invalid_body", "`force` does not go with `recursive`"))
        }
        (_, true) => Ok(Intent::ForceStart),
        (_, false) => Ok(Intent::Start { recursive }),
    });
    asks(table, "stop", |Stop { recursive, interrupt }| Ok(Intent::Stop { recursive, interrupt }));
    asks(table, "restart", |Restart { force }| Ok(Intent::Restart { force }));
    asks(table, "freeze", |Scope { slot }| Ok(Intent::Freeze { slot }));
    asks(table, "unfreeze", |Scope { slot }| Ok(Intent::Unfreeze { slot }));
    asks(table, "provision", |Nothing {}| Ok(Intent::Provision));
    asks(table, "unprovision", |Nothing {}| Ok(Intent::Unprovision));
    asks(table, "purge", |Nothing {}| Ok(Intent::Purge));
    asks(table, "resize", resize);
    asks(table, "abort", |Nothing {}| Ok(Intent::Abort));
    asks(table, "clear", |Nothing {}| Ok(Intent::Clear));
}

fn resize(Resize { size }: Resize) -> Result<Intent, ApiError> {
    let size = parse_size(&size).map_err(|error| ApiError::invalid("invalid_body", error))?;
    Ok(Intent::Resize { size })
}

fn asks<T: DeserializeOwned + Send + 'static>(
    table: &mut Table,
    verb: &str,
    intent: fn(T) -> Result<Intent, ApiError>,
) {
    let handler = move |caller: Caller, Named(name), _: Params<Nothing>, Body(body): Body<T>| async move {
        let change = Change::Orchestrate(name.clone(), intent(body)?);
        let (Outcome::Orchestrating(ids), state) = commit(&caller, &name, change).await? else {
            return Err(ApiError::wrong_outcome());
        };
        let orchestration_ids = ids.into_iter().map(|id| id.0).collect();
        off_thread(move || {
            let workload = find(&state, &name).ok().map(|found| Workload::new(&state, found));
            Ok(Json(Begun { workload, orchestration_ids }))
        })
        .await
    };
    table.add(
        Method::POST,
        &format!("@/workloads/{{name}}/{verb}"),
        Role::Operator,
        caller::Scope::Path,
        handler,
    );
}
