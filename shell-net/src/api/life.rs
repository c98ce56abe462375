//! Prolonging and moving a workload. Each answers once the change is committed.

use axum::Json;
use berth_api::error::ApiError;
use berth_api::life::{Destination, Extension, Move, Moving};
use berth_api::status::workload::Workload;
use berth_api::words::node_name;
use berth_core::model::FullName;
use berth_core::rules::monitor::Switch;
use berth_core::rules::workload::LifeChange;
use berth_core::state;
use berth_core::state::Outcome;
use berth_core::wire::Change;

use super::caller::Caller;
use super::extract::{Body, Named, Nothing, Params, duration};
use super::workloads::{commit, commit_and_show};

pub(super) async fn extend(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    Body(Extension { by }): Body<Extension>,
) -> Result<Json<Workload>, ApiError> {
    commit_and_show(&caller, name.clone(), Change::Life(name, LifeChange::Extend(duration(&by)?)))
        .await
}

pub(super) async fn touch(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    _: Body<Nothing>,
) -> Result<Json<Workload>, ApiError> {
    commit_and_show(&caller, name.clone(), Change::Life(name, LifeChange::Touch)).await
}

pub(super) async fn switch(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    Body(Destination { to, slot, live }): Body<Destination>,
) -> Result<Json<Moving>, ApiError> {
    let switch = Switch { workload: name.clone(), slot, to, live };
    begin_moves(caller, &name, Change::Switch(switch)).await
}

pub(super) async fn giveback(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    _: Body<Nothing>,
) -> Result<Json<Moving>, ApiError> {
    begin_moves(caller, &name, Change::Giveback(name.clone())).await
}

async fn begin_moves(
    caller: Caller,
    name: &FullName,
    change: Change,
) -> Result<Json<Moving>, ApiError> {
    let (Outcome::Moving { moves, orchestration }, state) = commit(&caller, name, change).await?
    else {
        return Err(ApiError::wrong_outcome());
    };
    let describe = |one: state::Move| Move {
        slot: one.key.slot,
        from: one.from.and_then(|node| node_name(&state, node)),
        to: node_name(&state, one.to.node).unwrap_or_default(),
    };
    let mut moves: Vec<_> = moves.into_iter().map(describe).collect();
    moves.sort_by_key(|one| one.slot);
    let FullName { namespace, name } = state.workload_name(name);
    Ok(Json(Moving {
        namespace: namespace.to_string(),
        name: name.to_string(),
        moves,
        orchestration_id: orchestration.0,
    }))
}
