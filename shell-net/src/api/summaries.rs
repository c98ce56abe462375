//! The route that lists workloads in brief.

use berth_api::error::ApiError;
use berth_api::list::{List, ListQuery};
use berth_api::summaries::WorkloadSummary;

use super::answer::Encoded;
use super::caller::Caller;
use super::extract::Params;
use super::list;

pub(super) async fn list(
    caller: Caller,
    Params(query): Params<ListQuery>,
) -> Result<Encoded<List<WorkloadSummary>>, ApiError> {
    list::answer(
        &caller,
        &query,
        |it, filter, page| it.workloads.list(filter, page),
        WorkloadSummary::new,
    )
    .await
}
