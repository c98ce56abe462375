//! The routes that show and list orchestrations.

use axum::http::StatusCode;
use berth_api::error::ApiError;
use berth_api::orchestrations::{MAX_IDS, Orchestration, Orchestrations, OrchestrationsQuery};
use berth_api::poll::Tagged;
use berth_core::model::{FullName, OrchestrationId};
use berth_core::rules::access::{Reach, SeenOrchestration};
use berth_core::state::{MAX_ENDED_ORCHESTRATIONS, State};

use super::answer::Encoded;
use super::caller::Caller;
use super::extract::{Params, Segment};
use super::poll::Poll;

pub(super) async fn show(
    caller: Caller,
    Segment(id): Segment<u64>,
    Params(poll): Params<Poll>,
) -> Result<Encoded<Tagged<Orchestration>>, ApiError> {
    let reach = caller.reach.clone();
    caller.poll(poll, move |state| find(state, OrchestrationId(id), &reach)).await
}

pub(super) async fn list(
    caller: Caller,
    Params(query): Params<OrchestrationsQuery>,
) -> Result<Encoded<Tagged<Orchestrations>>, ApiError> {
    let OrchestrationsQuery { ids, namespace, name, stale, seen, wait } = query;
    let ids = ids.as_deref().map(parse_ids).transpose()?;
    let reach = caller.reach.narrowed(namespace.as_ref());
    let view = move |state: &State| {
        let passes = |of: &FullName| {
            namespace.as_ref().is_none_or(|only| *only == of.namespace)
                && name.as_ref().is_none_or(|only| *only == of.name)
        };
        let mut items = Vec::new();
        if let Some(ids) = &ids {
            items = ids.iter().map(|&id| find(state, id, &reach)).collect::<Result<_, _>>()?;
        } else {
            let ended = state.endings.iter().filter(|ending| passes(&ending.workload));
            items.extend(ended.map(|ending| Orchestration::ended(state, ending)));
            let workloads = state.workloads.iter().filter(|one| passes(&one.revision.full_name()));
            items.extend(workloads.filter_map(|one| Orchestration::running_on(state, one)));
        }
        items.sort_by_key(|one| one.id);
        Ok(Orchestrations { items })
    };
    caller.poll(Poll { stale, seen, wait }, view).await
}

fn find(state: &State, id: OrchestrationId, reach: &Reach) -> Result<Orchestration, ApiError> {
    let found = reach.orchestration(state, id).and_then(|seen| match seen {
        SeenOrchestration::RunsOn(workload) => Orchestration::running_on(state, workload),
        SeenOrchestration::Ended(ending) => Some(Orchestration::ended(state, ending)),
    });
    found.ok_or_else(|| {
        let message = format!(
            "orchestration {id} is neither running nor one of the last \
             {MAX_ENDED_ORCHESTRATIONS} to end"
        );
        ApiError::new(StatusCode::NOT_FOUND, "orchestration_not_found", message)
    })
}

fn parse_ids(text: &str) -> Result<Vec<OrchestrationId>, ApiError> {
    let ids: Option<Vec<_>> =
        text.split(',').map(|id| id.parse().ok().map(OrchestrationId)).collect();
    ids.filter(|ids| ids.len() <= MAX_IDS).ok_or_else(|| {
        let message = format!("`ids` is 1 to {MAX_IDS} numbers, with commas between them");
        ApiError::invalid_query(message)
    })
}
