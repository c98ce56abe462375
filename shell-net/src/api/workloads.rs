//! Applying, reading and deleting workloads.

use axum::Json;
use berth_api::error::ApiError;
use berth_api::poll::Tagged;
use berth_api::status::workload;
use berth_api::workloads::{Applied, AppliedWorkload, ApplyQuery, Deleted};
use berth_core::model::FullName;
use berth_core::model::refusal::{Refusal, WorkloadRefusal};
use berth_core::model::spec::Group;
use berth_core::rules::backfill::BackfillChange;
use berth_core::rules::workload::Terms;
use berth_core::state::{Outcome, State};
use berth_core::wire::Change;
use berth_file::schema::FileJson;
use schemars::JsonSchema;
use serde::Deserialize;

use super::answer::Encoded;
use super::caller::Caller;
use super::extract::{Body, Named, Nothing, Params};
use super::poll::Poll;

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub(super) struct Document(#[schemars(with = "FileJson")] serde_json::Value);

pub(super) async fn apply(
    caller: Caller,
    Params(ApplyQuery { queue, if_revision, prune, unclaimed }): Params<ApplyQuery>,
    Body(Document(document)): Body<Document>,
) -> Result<Json<Applied>, ApiError> {
    let group = read_group(&caller, document).await?;
    let (namespace, names) = (group.namespace.clone(), Vec::from_iter(group.names()));
    let change = match (queue, if_revision.is_some() || prune) {
        (false, false) if unclaimed => Change::Backfill(BackfillChange::Record(group)),
        _ if unclaimed => {
            return Err(ApiError::invalid_query("`unclaimed` goes with no other option"));
        }
        (false, false) => Change::Apply(group),
        (false, true) => Change::ApplyIf(group, Terms { if_revision, prune }),
        (true, false) => Change::ApplyOrQueue(group),
        (true, true) => {
            let message = "`queue` does not go with `if_revision` or `prune`";
            return Err(ApiError::invalid_query(message));
        }
    };
    let id = match caller.change(change).await?.0 {
        Outcome::Queued(id) => id,
        outcome => return Applied::admitted(&namespace, outcome).map(Json),
    };
    let queued = |FullName { name, .. }| AppliedWorkload {
        name: name.to_string(),
        revision: None,
        verdict: "queued".to_owned(),
        orchestration_id: None,
    };
    let workloads = names.into_iter().map(queued).collect();
    Ok(Json(Applied { namespace: namespace.to_string(), workloads, queue_id: Some(id.0) }))
}

pub(super) async fn show(
    caller: Caller,
    Named(name): Named,
    Params(poll): Params<Poll>,
) -> Result<Encoded<Tagged<workload::Workload>>, ApiError> {
    let view = move |state: &State| Ok(workload::Workload::new(state, find(state, &name)?));
    caller.poll(poll, view).await
}

pub(super) async fn delete(
    caller: Caller,
    Named(given): Named,
    _: Params<Nothing>,
) -> Result<Json<Deleted>, ApiError> {
    let before = caller.read(false).await?;
    let name = before.workload_name(&given);
    let queued = before.queue.of_workload(&name).into_iter().flat_map(|queued| &queued.group.specs);
    let dequeued = queued.map(|spec| spec.name.to_string()).collect();
    let orchestration_id = match caller.change(Change::Delete(given)).await?.0 {
        Outcome::Orchestrating(ids) => ids.first().map(|id| id.0),
        _ => None,
    };
    Ok(Json(Deleted {
        namespace: name.namespace.to_string(),
        name: name.name.to_string(),
        dequeued,
        orchestration_id,
    }))
}

pub(super) async fn read_group(
    caller: &Caller,
    document: serde_json::Value,
) -> Result<Group, ApiError> {
    let invalid = |error| ApiError::invalid("invalid_document", error);
    caller.share.on_body(move || berth_file::to_group(&document).map_err(invalid)).await
}

/// Makes a change to a workload. A name that is only queued or reserved is refused as that, and not
/// as unknown.
pub(super) async fn commit(
    caller: &Caller,
    name: &FullName,
    change: Change,
) -> Result<(Outcome, Box<State>), ApiError> {
    match caller.change(change).await {
        Err(error) if error.problem.code == "workload_not_found" => {
            Err(find(&*caller.read(true).await?, name).err().unwrap_or(error))
        }
        result => result,
    }
}

/// Makes a change as [`commit`] does, and answers with the workload as it then stands.
pub(super) async fn commit_and_show(
    caller: &Caller,
    name: FullName,
    change: Change,
) -> Result<Json<workload::Workload>, ApiError> {
    let (_, state) = commit(caller, &name, change).await?;
    caller
        .share
        .off_thread(move || Ok(Json(workload::Workload::new(&state, find(&state, &name)?))))
        .await
}

/// Finds a workload by its name or its id.
pub(super) fn find<'a>(
    state: &'a State,
    name: &FullName,
) -> Result<&'a berth_core::state::Workload, ApiError> {
    let missing = || {
        let mut error =
            ApiError::from(Refusal::from(WorkloadRefusal::WorkloadNotFound(name.clone())));
        if state.queue.of_workload(name).is_some() {
            error.problem.message =
                format!("{name} is only queued: `berth explain {name}` says why");
        } else if let Some(held) = state.reservations.of_workload(name) {
            error.problem.message = format!(
                "{name} is only reserved: `berth reservation promote {}` starts it",
                held.name
            );
        }
        error
    };
    state.workloads.named(&state.workload_name(name)).ok_or_else(missing)
}
