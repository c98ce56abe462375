//! Prolonging and moving a workload. Each answers once the change is committed.

use axum::Json;
use berth_core::monitor::{self, Switch};
use berth_core::name::{FullName, NodeName};
use berth_core::request::Change;
use berth_core::state::Outcome;
use berth_core::workload::LifeChange;
use berth_file::schema::DurationText;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::ApiError;
use super::caller::Caller;
use super::extract::{Body, Named, Nothing, Params, duration};
use super::status::{Workload, node_name};
use super::workloads::{commit, commit_and_show};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Extension {
    /// A duration, which is added to the maximum age.
    #[schemars(with = "DurationText")]
    pub by: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Destination {
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(schema_with = "node_or_nodes")]
    pub to: Vec<NodeName>,
    pub slot: Option<u32>,
    pub live: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Moving {
    pub namespace: String,
    pub name: String,
    pub moves: Vec<Move>,
    pub orchestration_id: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Move {
    pub slot: u32,
    pub from: Option<String>,
    pub to: String,
}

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
    let describe = |one: monitor::Move| Move {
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

fn node_or_nodes(generator: &mut SchemaGenerator) -> Schema {
    let one = generator.subschema_for::<NodeName>();
    json_schema!({ "anyOf": [one, generator.subschema_for::<Option<Vec<NodeName>>>()] })
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<NodeName>, D::Error> {
    let nodes = match Value::deserialize(deserializer)? {
        Value::Null => Vec::new(),
        Value::Array(nodes) => nodes,
        node => vec![node],
    };
    serde_json::from_value(nodes.into()).map_err(D::Error::custom)
}
