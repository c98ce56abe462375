//! The overlay's switch, and how it stands on each node.

use std::net::Ipv4Addr;

use axum::Json;
use berth_core::request::Change;
use berth_core::routing::RoutingChange;
use berth_core::state::State;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::answer::Encoded;
use super::caller::{Caller, Poll, Tagged, off_thread};
use super::extract::{Body, Nothing, Params};
use super::status::word;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Overlay {
    pub on: bool,
    pub range: String,
    pub nodes: Vec<OverlayNode>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OverlayNode {
    pub name: String,
    pub ip: Ipv4Addr,
    /// `on`, `off`, `failed`, `lost`, or `pending` until it has followed the switch.
    pub state: String,
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "OverlaySwitch")]
pub(crate) struct Switch {
    pub on: bool,
}

pub(super) async fn show(
    caller: Caller,
    Params(poll): Params<Poll>,
) -> Result<Encoded<Tagged<Overlay>>, ApiError> {
    caller.poll(poll, |state| Ok(Overlay::new(state))).await
}

pub(super) async fn switch(
    caller: Caller,
    _: Params<Nothing>,
    Body(Switch { on }): Body<Switch>,
) -> Result<Json<Overlay>, ApiError> {
    let (_, state) = caller.change(Change::Routing(RoutingChange::SetOverlay(on))).await?;
    off_thread(move || Ok(Json(Overlay::new(&state)))).await
}

impl Overlay {
    fn new(state: &State) -> Self {
        let on = state.overlay_is_on();
        let nodes = state.remaining_members().map(|member| {
            let reported = state.installed(member.id).and_then(|it| it.overlay.clone());
            let standing = match (on, &reported) {
                _ if member.live_lease().is_none() => "lost",
                (true, Some(Ok(()))) => "on",
                (true, Some(Err(_))) => "failed",
                (false, None) => "off",
                _ => "pending",
            };
            let ip = state.overlay_address(member).addr();
            OverlayNode {
                name: member.name.to_string(),
                ip,
                state: word(standing),
                failure: reported.and_then(Result::err),
            }
        });
        Self { on, range: state.overlay().range().to_string(), nodes: nodes.collect() }
    }
}
