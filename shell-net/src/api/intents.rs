//! Asking for an orchestration. Each route answers once it has begun, with the id to follow it by.

use axum::Json;
use berth_api::error::ApiError;
use berth_api::intents::Begun;
use berth_api::status::workload::Workload;
use berth_core::model::FullName;
use berth_core::rules::orchestration::Intent;
use berth_core::state::Outcome;
use berth_core::wire::Change;
use berth_file::units::parse_size;
use berth_file::value::SizeText;
use schemars::JsonSchema;
use serde::Deserialize;

use super::caller::Caller;
use super::extract::{Body, Named, Nothing, Params};
use super::workloads::{commit, find};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Start {
    /// Start the workload's parents too.
    recursive: bool,
    /// Start even a record that no backfill has found. This does not go with `recursive`.
    force: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Stop {
    /// Stop the workload's children too.
    recursive: bool,
    /// Do not wait for the workload's running syncs.
    interrupt: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Restart {
    /// Restart the workload's standby resources too.
    force: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Slot")]
pub(super) struct SlotChoice {
    /// The slot that is meant. The default is the whole workload.
    slot: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resize {
    #[schemars(with = "SizeText")]
    size: String,
}

/// Each handler turns its body into an intent.
macro_rules! handlers {
    ($($verb:ident($body:ident $fields:tt) => $intent:expr;)*) => {$(
        pub(super) async fn $verb(
            caller: Caller,
            Named(name): Named,
            _: Params<Nothing>,
            Body($body $fields): Body<$body>,
        ) -> Result<Json<Begun>, ApiError> {
            begin(caller, name, $intent).await
        }
    )*};
}

handlers! {
    start(Start { recursive, force }) => match (recursive, force) {
        (true, true) => return Err(ApiError::invalid_body("`force` does not go with `recursive`")),
        (_, true) => Intent::ForceStart,
        (_, false) => Intent::Start { recursive },
    };
    stop(Stop { recursive, interrupt }) => Intent::Stop { recursive, interrupt };
    restart(Restart { force }) => Intent::Restart { force };
    freeze(SlotChoice { slot }) => Intent::Freeze { slot };
    unfreeze(SlotChoice { slot }) => Intent::Unfreeze { slot };
    provision(Nothing {}) => Intent::Provision;
    unprovision(Nothing {}) => Intent::Unprovision;
    purge(Nothing {}) => Intent::Purge;
    resize(Resize { size }) => Intent::Resize { size: parse_size(&size).map_err(ApiError::invalid_body)? };
    abort(Nothing {}) => Intent::Abort;
    clear(Nothing {}) => Intent::Clear;
}

async fn begin(caller: Caller, name: FullName, intent: Intent) -> Result<Json<Begun>, ApiError> {
    let change = Change::Orchestrate(name.clone(), intent);
    let (Outcome::Orchestrating(ids), state) = commit(&caller, &name, change).await? else {
        return Err(ApiError::wrong_outcome());
    };
    let orchestration_ids = ids.into_iter().map(|id| id.0).collect();
    caller
        .share
        .off_thread(move || {
            let workload = find(&state, &name).ok().map(|found| Workload::new(&state, found));
            Ok(Json(Begun { workload, orchestration_ids }))
        })
        .await
}
