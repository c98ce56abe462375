//! Starting, stopping, prolonging and moving a workload. Each answers once the change is committed,
//! and the workload's status shows the rest.

use axum::routing::post;
use axum::{Json, Router};
use berth_core::monitor::{self, Intent, Switch};
use berth_core::name::{FullName, NodeName};
use berth_core::request::Change;
use berth_core::state::{Outcome, State};
use berth_core::workload::LifeChange;
use serde::{Deserialize, Serialize};

use super::caller::{Caller, off_thread};
use super::extract::{Body, Named, Nothing, Params};
use super::status::{Workload, node_name};
use super::workloads::find;
use super::{ApiError, Handle};
use crate::units::parse_duration;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Extension {
    /// A duration, which is added to the maximum age.
    pub by: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Destination {
    pub to: Option<NodeName>,
    pub slot: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moving {
    pub namespace: String,
    pub name: String,
    pub moves: Vec<Move>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Move {
    pub slot: u32,
    pub from: Option<String>,
    pub to: String,
}

/// `workload` is the path of one.
pub(super) fn routes(workload: &str) -> Router<Handle> {
    let plain = |change: fn(FullName) -> Change| {
        post(move |caller, Named(name), _: Params<Nothing>, _: Body<Nothing>| {
            change_life(caller, name.clone(), change(name))
        })
    };
    Router::new()
        .route(
            &format!("{workload}/start"),
            plain(|name| Change::Orchestrate(name, Intent::Start { recursive: false })),
        )
        .route(
            &format!("{workload}/stop"),
            plain(|name| {
                Change::Orchestrate(name, Intent::Stop { recursive: false, interrupt: false })
            }),
        )
        .route(&format!("{workload}/touch"), plain(|name| Change::Life(name, LifeChange::Touch)))
        .route(&format!("{workload}/extend"), post(extend))
        .route(&format!("{workload}/switch"), post(switch))
        .route(&format!("{workload}/giveback"), post(giveback))
}

async fn extend(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    Body(Extension { by }): Body<Extension>,
) -> Result<Json<Workload>, ApiError> {
    let by = parse_duration(&by).map_err(|error| ApiError::invalid("invalid_body", error))?;
    change_life(caller, name.clone(), Change::Life(name, LifeChange::Extend(by))).await
}

async fn switch(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    Body(Destination { to, slot }): Body<Destination>,
) -> Result<Json<Moving>, ApiError> {
    begin_moves(
        caller,
        &name,
        Change::Switch(Switch {
            workload: name.clone(),
            slot,
            to: to.into_iter().collect(),
            live: false,
        }),
    )
    .await
}

async fn giveback(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    _: Body<Nothing>,
) -> Result<Json<Moving>, ApiError> {
    begin_moves(caller, &name, Change::Giveback(name.clone())).await
}

async fn change_life(
    caller: Caller,
    name: FullName,
    change: Change,
) -> Result<Json<Workload>, ApiError> {
    let (_, state) = commit(&caller, &name, change).await?;
    off_thread(move || Ok(Json(Workload::new(&state, find(&state, &name)?)))).await
}

async fn begin_moves(
    caller: Caller,
    name: &FullName,
    change: Change,
) -> Result<Json<Moving>, ApiError> {
    let (Outcome::Moving { moves, .. }, state) = commit(&caller, name, change).await? else {
        return Err(ApiError::internal("an outcome of the wrong kind"));
    };
    let describe = |one: monitor::Move| Move {
        slot: one.key.slot,
        from: one.from.and_then(|node| node_name(&state, node)),
        to: node_name(&state, one.to.node).unwrap_or_default(),
    };
    let mut moves: Vec<_> = moves.into_iter().map(describe).collect();
    moves.sort_by_key(|one| one.slot);
    let FullName { namespace, name } = state.workload_name(name);
    Ok(Json(Moving { namespace: namespace.to_string(), name: name.to_string(), moves }))
}

/// A name that is only queued or reserved is refused as that, and not as unknown.
async fn commit(
    caller: &Caller,
    name: &FullName,
    change: Change,
) -> Result<(Outcome, Box<State>), ApiError> {
    match caller.change(change).await {
        Err(error) if error.problem.code == "workload_not_found" => {
            Err(find(&*caller.read(true).await?, name).err().unwrap_or(error))
        }
        result => result,
    }
}
