//! Reservations that users hold: room and names for a file's workloads, until a TTL runs out.

use std::time::Duration;

use axum::Json;
use berth_api::error::ApiError;
use berth_api::list::{List, ListQuery};
use berth_api::reservations::{Cancelled, NewReservation, Reservation, ReservationRenewal};
use berth_api::workloads::Applied;
use berth_core::model::FullName;
use berth_core::model::refusal::{Refusal, ReservationRefusal};
use berth_core::rules::reservation::{DEFAULT_TTL, Reserve};
use berth_core::state::State;
use berth_core::wire::Change;

use super::answer::Encoded;
use super::caller::Caller;
use super::extract::{Body, Freshness, Named, Nothing, Params, duration};
use super::list;
use super::workloads::read_group;

pub(super) async fn list(
    caller: Caller,
    Params(query): Params<ListQuery>,
) -> Result<Encoded<List<Reservation>>, ApiError> {
    list::answer(
        &caller,
        &query,
        |it, filter, page| it.reservations.list(filter, page),
        Reservation::new,
    )
    .await
}

pub(super) async fn reserve(
    caller: Caller,
    _: Params<Nothing>,
    Body(NewReservation { file, name, ttl, nodes }): Body<NewReservation>,
) -> Result<Json<Reservation>, ApiError> {
    let (group, ttl) = (read_group(&caller, file).await?, read_ttl(ttl)?.unwrap_or(DEFAULT_TTL));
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
    Body(ReservationRenewal { ttl }): Body<ReservationRenewal>,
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
    let name = before.reservations.resolve(&given);
    caller.change(Change::CancelReservation(given)).await?;
    Ok(Json(Cancelled {
        namespace: name.namespace.to_string(),
        name: name.name.to_string(),
        was_held: before.reservations.named(&name).is_some(),
    }))
}

fn describe(state: &State, name: &FullName) -> Result<Json<Reservation>, ApiError> {
    let missing = || Refusal::from(ReservationRefusal::ReservationNotFound(name.clone()));
    let held = state.reservations.named(&state.reservations.resolve(name)).ok_or_else(missing)?;
    Ok(Json(Reservation::new(state, held)))
}

fn read_ttl(text: Option<String>) -> Result<Option<Duration>, ApiError> {
    text.as_deref().map(duration).transpose()
}
