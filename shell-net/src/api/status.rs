//! The route that shows the cluster's status.

use berth_api::error::ApiError;
use berth_api::poll::Tagged;
use berth_api::status::{Status, StatusQuery};

use super::answer::Encoded;
use super::caller::Caller;
use super::extract::Params;
use super::poll::Poll;

pub(super) async fn show(
    caller: Caller,
    Params(query): Params<StatusQuery>,
) -> Result<Encoded<Tagged<Status>>, ApiError> {
    let poll = Poll { stale: query.stale, seen: query.seen.clone(), wait: query.wait.clone() };
    let handle = caller.handle.clone();
    caller.poll(poll, move |state| Ok(Status::new(state, handle.leader(), &query))).await
}
