//! Backfill. A step takes two calls, so that the root key stays with the client: the server drafts
//! a statement, and the client sends it back signed.

use axum::Json;
use base64::prelude::{BASE64_STANDARD, Engine};
use berth_api::backfill::{Backfill, Draft, SignedStep, Step};
use berth_api::error::ApiError;
use berth_api::poll::Tagged;
use berth_api::status::workload::Workload;
use berth_core::leader;
use berth_core::model::Signable;
use berth_core::rules::backfill::BackfillChange;
use berth_core::state::backfill::Action;
use berth_core::wire::Change;

use super::answer::Encoded;
use super::caller::Caller;
use super::extract::{Body, Named, Nothing, Params};
use super::poll::Poll;
use super::workloads::commit_and_show;

pub(super) async fn show(
    caller: Caller,
    Params(poll): Params<Poll>,
) -> Result<Encoded<Tagged<Backfill>>, ApiError> {
    caller.poll(poll, |state| Ok(Backfill::new(state))).await
}

pub(super) async fn draft(
    caller: Caller,
    _: Params<Nothing>,
    Body(step): Body<Step>,
) -> Result<Json<Draft>, ApiError> {
    let (state, action) = (caller.read(false).await?, Action::from(step));
    caller
        .share
        .off_thread(move || {
            let after = leader::preview_step(&state, &action)?;
            let statement = after
                .as_ref()
                .map(|_| BASE64_STANDARD.encode(leader::statement(&state, action).message()));
            let root_key = BASE64_STANDARD.encode(state.root_key());
            Ok(Json(Draft {
                statement,
                root_key,
                after: Backfill::new(after.as_ref().unwrap_or(&state)),
            }))
        })
        .await
}

pub(super) async fn take(
    caller: Caller,
    _: Params<Nothing>,
    Body(step): Body<SignedStep>,
) -> Result<Json<Backfill>, ApiError> {
    let step = step.decode().ok_or_else(|| {
        ApiError::invalid_body("this is not a drafted statement and its signature")
    })?;
    let (_, state) = caller.change(Change::Backfill(BackfillChange::Step(Box::new(step)))).await?;
    caller.share.off_thread(move || Ok(Json(Backfill::new(&state)))).await
}

pub(super) async fn release(
    caller: Caller,
    Named(name): Named,
    _: Params<Nothing>,
) -> Result<Json<Workload>, ApiError> {
    commit_and_show(&caller, name.clone(), Change::Backfill(BackfillChange::Release(name))).await
}
