//! Reservations that users hold: room and names for a file's workloads, until a TTL runs out.

use std::time::Duration;

use axum::Json;
use berth_core::name::{FullName, Name, NodeName};
use berth_core::placement::Place;
use berth_core::request::Change;
use berth_core::reservation::{self, DEFAULT_TTL, ReservationRefusal, Reserve};
use berth_core::state::{Refusal, State};
use berth_file::schema::{DurationText, FileJson};
use berth_file::units::format_duration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::answer::Encoded;
use super::caller::Caller;
use super::extract::{Body, Freshness, Named, Nothing, Params, duration};
use super::list::{self, List, ListQuery};
use super::plan::Seat;
use super::workloads::{Applied, read_group};
use super::{ApiError, format_time};
use crate::clock;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReservation {
    #[schemars(with = "FileJson")]
    pub file: serde_json::Value,
    /// If it is not given: the first of the workloads' names.
    pub name: Option<Name>,
    #[schemars(with = "Option<DurationText>")]
    pub ttl: Option<String>,
    #[serde(default)]
    pub nodes: Vec<NodeName>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Renewal {
    /// If it is not given: the one that it had.
    #[schemars(with = "Option<DurationText>")]
    pub ttl: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reservation {
    pub id: u64,
    pub namespace: String,
    pub name: String,
    pub workloads: Vec<String>,
    pub ttl: String,
    #[schemars(extend("format" = "date-time"))]
    pub expires_at: String,
    pub expires_in_millis: u64,
    pub places: Vec<HeldPlace>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HeldPlace {
    pub workload: String,
    #[serde(flatten)]
    pub seat: Seat,
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub gpu_thousandths: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Cancelled {
    pub namespace: String,
    pub name: String,
    /// Whether it was there when this call began.
    pub was_held: bool,
}

pub(super) async fn list(
    caller: Caller,
    Params(query): Params<ListQuery>,
) -> Result<Encoded<List<Reservation>>, ApiError> {
    list::answer(&caller, &query, State::list_reservations, Reservation::new).await
}

pub(super) async fn reserve(
    caller: Caller,
    _: Params<Nothing>,
    Body(NewReservation { file, name, ttl, nodes }): Body<NewReservation>,
) -> Result<Json<Reservation>, ApiError> {
    let (group, ttl) = (read_group(file).await?, read_ttl(ttl)?.unwrap_or(DEFAULT_TTL));
    let name = name.unwrap_or_else(|| group.specs[0].name.clone());
    let full_name = FullName { namespace: group.namespace.clone(), name: name.clone() };
    let (_, state) = caller.change(Change::Reserve(Reserve { name, group, ttl, nodes })).await?;
    describe(&state, &full_name)
}

pub(super) async fn show(
    caller: Caller,
    Named(name): Named,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<Reservation>, ApiError> {
    describe(&*caller.read(stale).await?, &name)
}

pub(super) async fn renew(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    Body(Renewal { ttl }): Body<Renewal>,
) -> Result<Json<Reservation>, ApiError> {
    let change = Change::RenewReservation { name: name.clone(), ttl: read_ttl(ttl)? };
    describe(&caller.change(change).await?.1, &name)
}

pub(super) async fn promote(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
    _: Body<Nothing>,
) -> Result<Json<Applied>, ApiError> {
    let (outcome, _) = caller.change(Change::PromoteReservation(name.clone())).await?;
    Applied::admitted(&name.namespace, outcome).map(Json)
}

pub(super) async fn cancel(
    caller: Caller,
    Named(given): Named,
    _: Params<Nothing>,
) -> Result<Json<Cancelled>, ApiError> {
    let before = caller.read(false).await?;
    let name = before.reservation_name(&given);
    caller.change(Change::CancelReservation(given)).await?;
    Ok(Json(Cancelled {
        namespace: name.namespace.to_string(),
        name: name.name.to_string(),
        was_held: before.reservation(&name).is_some(),
    }))
}

impl Reservation {
    fn new(state: &State, held: &reservation::Reservation) -> Self {
        let place = |place: &Place| {
            let spec = &held.group.specs[place.spec as usize];
            HeldPlace {
                workload: spec.name.to_string(),
                seat: Seat::new(state, place.slot, place.seat),
                cpu_millis: spec.template.demand.cpu.0,
                memory_bytes: spec.template.demand.memory.0,
                disk_bytes: spec.template.demand.disk.0,
                gpu_thousandths: spec.template.gpu.as_ref().map_or(0, |gpu| gpu.thousandths),
            }
        };
        let mut places = held.places.clone();
        places.sort_by_key(|place| (place.spec, place.slot));
        // The state's own time is that of its last entry, and so would not count down.
        let expires_at = state.wall_time_of(held.lifetime.expires_at);
        let left = expires_at.0.saturating_sub(clock::now().wall.0).try_into().unwrap_or(0);
        Self {
            id: held.id.0,
            namespace: held.name.namespace.to_string(),
            name: held.name.name.to_string(),
            workloads: held.group.specs.iter().map(|spec| spec.name.to_string()).collect(),
            ttl: format_duration(held.ttl),
            expires_at: format_time(expires_at),
            expires_in_millis: Duration::from_millis(left).min(held.ttl).as_millis() as u64,
            places: places.iter().map(place).collect(),
        }
    }
}

fn describe(state: &State, name: &FullName) -> Result<Json<Reservation>, ApiError> {
    let missing = || Refusal::from(ReservationRefusal::ReservationNotFound(name.clone()));
    let held = state.reservation(&state.reservation_name(name)).ok_or_else(missing)?;
    Ok(Json(Reservation::new(state, held)))
}

fn read_ttl(text: Option<String>) -> Result<Option<Duration>, ApiError> {
    text.as_deref().map(duration).transpose()
}
