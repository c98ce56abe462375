//! Reservations that users hold, and the requests that make and renew one.

use std::time::Duration;

use berth_base::clock;
use berth_core::model::{Name, NodeName, Place};
use berth_core::state;
use berth_core::state::State;
use berth_file::schema::FileJson;
use berth_file::units::format_duration;
use berth_file::value::DurationText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::Seat;
use crate::words::format_time;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewReservation {
    #[schemars(with = "FileJson")]
    pub file: serde_json::Value,
    /// The reservation's name. The default is the first of the workloads' names.
    pub name: Option<Name>,
    #[schemars(with = "Option<DurationText>")]
    pub ttl: Option<String>,
    #[serde(default)]
    pub nodes: Vec<NodeName>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Renewal")]
pub struct ReservationRenewal {
    /// The new time to live. The default is the one that the reservation had.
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
    pub places: Vec<ReservedPlace>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "HeldPlace")]
pub struct ReservedPlace {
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
    /// Whether the reservation was there when this call began.
    pub was_held: bool,
}

impl Reservation {
    pub fn new(state: &State, held: &state::Reservation) -> Self {
        let place = |place: &Place| {
            let spec = &held.group.specs[place.spec as usize];
            ReservedPlace {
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
