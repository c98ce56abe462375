//! Applying, reading and deleting workloads.

use axum::Json;
use berth_core::backfill::BackfillChange;
use berth_core::name::{FullName, Name};
use berth_core::request::Change;
use berth_core::state::{Outcome, Refusal, State};
use berth_core::workload::{Admitted, Group, Terms, WorkloadRefusal};
use berth_file::schema::FileJson;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::answer::Encoded;
use super::caller::{Caller, off_thread};
use super::extract::{Body, Named, Nothing, Params};
use super::poll::{Poll, Tagged};
use super::{ApiError, status};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    pub namespace: String,
    pub workloads: Vec<AppliedWorkload>,
    /// If it waits for room: its `id` in the status's `queue`.
    pub queue_id: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AppliedWorkload {
    pub name: String,
    /// `None` while it is queued.
    pub revision: Option<u32>,
    /// `created`, `updated`, `unchanged`, `queued`, or `deleted` if it was pruned.
    pub verdict: String,
    /// `None` if there is nothing to wait for.
    pub orchestration_id: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    pub namespace: String,
    pub name: String,
    /// The workloads of the group, if any, that waited in the queue with it when this call began.
    pub dequeued: Vec<String>,
    /// `None` if it was only queued.
    pub orchestration_id: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApplyQuery {
    /// Wait for room, if there is none. It goes with no other option.
    pub queue: bool,
    /// Refuse unless each workload that changes is at this revision. 0 means that it is new.
    pub if_revision: Option<u32>,
    /// Also delete the workloads that the file lacks: of its apps, or else of its namespace.
    pub prune: bool,
    /// Only record the workloads, for a backfill to adopt. It goes with no other option.
    pub unclaimed: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub(super) struct Document(#[schemars(with = "FileJson")] serde_json::Value);

pub(super) async fn apply(
    caller: Caller,
    Params(ApplyQuery { queue, if_revision, prune, unclaimed }): Params<ApplyQuery>,
    Body(Document(document)): Body<Document>,
) -> Result<Json<Applied>, ApiError> {
    let group = read_group(document).await?;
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
) -> Result<Encoded<Tagged<status::Workload>>, ApiError> {
    let view = move |state: &State| Ok(status::Workload::new(state, find(state, &name)?));
    caller.poll(poll, view).await
}

pub(super) async fn delete(
    caller: Caller,
    Named(given): Named,
    _: Params<Nothing>,
) -> Result<Json<Deleted>, ApiError> {
    let before = caller.read(false).await?;
    let name = before.workload_name(&given);
    let queued = before.queued(&name).into_iter().flat_map(|queued| &queued.group.specs);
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

pub(super) async fn read_group(document: serde_json::Value) -> Result<Group, ApiError> {
    let invalid = |error| ApiError::invalid("invalid_document", error);
    off_thread(move || berth_file::to_group(&document).map_err(invalid)).await
}

/// A name that is only queued or reserved is refused as that, and not as unknown.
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

/// As [`commit`], and answers with the workload as it then stands.
pub(super) async fn commit_and_show(
    caller: &Caller,
    name: FullName,
    change: Change,
) -> Result<Json<status::Workload>, ApiError> {
    let (_, state) = commit(caller, &name, change).await?;
    off_thread(move || Ok(Json(status::Workload::new(&state, find(&state, &name)?)))).await
}

/// By its name or its id.
pub(super) fn find<'a>(
    state: &'a State,
    name: &FullName,
) -> Result<&'a berth_core::workload::Workload, ApiError> {
    let missing = || {
        let mut error =
            ApiError::from(Refusal::from(WorkloadRefusal::WorkloadNotFound(name.clone())));
        if state.queued(name).is_some() {
            error.problem.message =
                format!("{name} is only queued: `berth explain {name}` says why");
        } else if let Some(held) = state.reservation_of(name) {
            error.problem.message = format!(
                "{name} is only reserved: `berth reservation promote {}` starts it",
                held.name
            );
        }
        error
    };
    state.workload(&state.workload_name(name)).ok_or_else(missing)
}

impl Applied {
    pub(super) fn admitted(namespace: &Name, outcome: Outcome) -> Result<Self, ApiError> {
        let Outcome::Admitted(admitted) = outcome else {
            return Err(ApiError::wrong_outcome());
        };
        let describe = |one: Admitted| AppliedWorkload {
            name: one.name.to_string(),
            revision: Some(one.revision),
            verdict: status::word(one.verdict),
            orchestration_id: one.orchestration.map(|id| id.0),
        };
        let workloads = admitted.into_iter().map(describe).collect();
        Ok(Self { namespace: namespace.to_string(), workloads, queue_id: None })
    }
}
