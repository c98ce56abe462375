//! Removing a node, its maintenance, and the version floor.

use axum::Json;
use berth_core::membership::Departure;
use berth_core::name::NodeName;
use berth_core::request::Change;
use berth_core::state::{Outcome, State};
use berth_file::schema::DurationText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::caller::Caller;
use super::extract::{Body, Freshness, Nothing, Params, Segment, duration};
use super::nodes::{NodeDetail, change};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RemovalQuery {
    /// Even though it is live.
    pub force: bool,
    /// The operator attests that nothing runs on it.
    pub off: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Departed {
    pub id: u64,
    /// The instances that are not yet known to have ended.
    pub instances_left: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewMaintenance {
    #[serde(rename = "for")]
    #[schemars(with = "DurationText")]
    pub length: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Floor {
    pub floor: u32,
    /// The nodes that are past it, and those that are at it.
    pub upgraded: Vec<String>,
    pub at_floor: Vec<String>,
}

pub(super) async fn remove(
    caller: Caller,
    Segment(node): Segment<NodeName>,
    Params(RemovalQuery { force, off }): Params<RemovalQuery>,
) -> Result<Json<Departed>, ApiError> {
    depart(&caller, Departure { node, remove: true, force, off }).await
}

pub(super) async fn confirm_off(
    caller: Caller,
    Segment(node): Segment<NodeName>,
    _: Params<Nothing>,
) -> Result<Json<Departed>, ApiError> {
    depart(&caller, Departure { node, remove: false, force: false, off: true }).await
}

pub(super) async fn maintain(
    caller: Caller,
    Segment(node): Segment<NodeName>,
    _: Params<Nothing>,
    Body(NewMaintenance { length }): Body<NewMaintenance>,
) -> Result<Json<NodeDetail>, ApiError> {
    let length = duration(&length)?;
    change(&caller, &node, |name| Change::Maintain(name, Some(length))).await
}

pub(super) async fn end_maintenance(
    caller: Caller,
    Segment(node): Segment<NodeName>,
    _: Params<Nothing>,
) -> Result<Json<NodeDetail>, ApiError> {
    change(&caller, &node, |name| Change::Maintain(name, None)).await
}

pub(super) async fn floor(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<Floor>, ApiError> {
    Ok(Json(Floor::new(&*caller.read(stale).await?)))
}

pub(super) async fn raise_floor(
    caller: Caller,
    _: Params<Nothing>,
) -> Result<Json<Floor>, ApiError> {
    Ok(Json(Floor::new(&caller.change(Change::RaiseFloor).await?.1)))
}

async fn depart(caller: &Caller, departure: Departure) -> Result<Json<Departed>, ApiError> {
    let (Outcome::Departed(node), state) = caller.change(Change::Depart(departure)).await? else {
        return Err(ApiError::wrong_outcome());
    };
    Ok(Json(Departed { id: node.0, instances_left: state.placements_on(node).count() }))
}

impl Floor {
    fn new(state: &State) -> Self {
        let names = |upgraded: bool| {
            let members = state
                .remaining_members()
                .filter(|it| (it.profile.release.level > state.floor()) == upgraded);
            members.map(|member| member.name.to_string()).collect()
        };
        Self { floor: state.floor(), upgraded: names(true), at_floor: names(false) }
    }
}
