//! The overlay's switch, and how it stands on each node.

use axum::Json;
use berth_api::error::ApiError;
use berth_api::overlay::{Overlay, OverlaySwitch};
use berth_api::poll::Tagged;
use berth_core::rules::routing::RoutingChange;
use berth_core::wire::Change;

use super::answer::Encoded;
use super::caller::Caller;
use super::extract::{Body, Nothing, Params};
use super::poll::Poll;

pub(super) async fn show(
    caller: Caller,
    Params(poll): Params<Poll>,
) -> Result<Encoded<Tagged<Overlay>>, ApiError> {
    caller.poll(poll, |state| Ok(Overlay::new(state))).await
}

pub(super) async fn switch(
    caller: Caller,
    _: Params<Nothing>,
    Body(OverlaySwitch { on }): Body<OverlaySwitch>,
) -> Result<Json<Overlay>, ApiError> {
    let (_, state) = caller.change(Change::Routing(RoutingChange::SetOverlay(on))).await?;
    caller.share.off_thread(move || Ok(Json(Overlay::new(&state)))).await
}
