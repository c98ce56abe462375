//! Sandboxes: workloads made by one call, which only creates, and which waits until they run.

use axum::Json;

use axum::http::StatusCode;
use berth_core::name::{FullName, Name};
use berth_core::request::Change;
use berth_core::state::State;
use berth_core::workload::Group;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep};

use super::ApiError;
use super::caller::{Caller, REBUILD_INTERVAL, deadline, off_thread};
use super::extract::{Body, Params, Segment};
use super::status::{Instance, Workload};
use super::workloads::{Applied, find};
use crate::file;
use crate::identity::sha256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewSandbox {
    pub name: Option<Name>,
    /// The keys of a workload's table.
    #[serde(flatten)]
    pub keys: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sandbox {
    #[serde(flatten)]
    pub workload: Workload,
    pub ready: bool,
    pub urls: Vec<String>,
    /// Of its start.
    pub orchestration_id: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CreateQuery {
    wait: Option<String>,
}

pub(super) async fn create(
    caller: Caller,
    Segment(namespace): Segment<Name>,
    Params(CreateQuery { wait }): Params<CreateQuery>,
    Body(NewSandbox { name, keys }): Body<NewSandbox>,
) -> Result<(StatusCode, Json<Sandbox>), ApiError> {
    let deadline = deadline(wait.as_deref())?;
    let name = name.unwrap_or_else(|| generated_name(&caller));
    let invalid = |error| ApiError::invalid("invalid_document", error);
    let spec = off_thread(move || file::to_spec(name, &keys.into()).map_err(invalid)).await?;
    let name = spec.full_name(&namespace);
    let (outcome, state) =
        caller.change(Change::Create(Group { namespace, specs: vec![spec] })).await?;
    let orchestration_id =
        Applied::admitted(&name.namespace, outcome)?.workloads[0].orchestration_id;
    let waited = until_ready(&caller, state.into(), name, deadline).await;
    let workload = waited.map_err(|mut error| {
        error.problem.maybe_applied = Some(true);
        error
    })?;
    let sandbox = Sandbox::new(workload, orchestration_id);
    Ok((if sandbox.ready { StatusCode::CREATED } else { StatusCode::ACCEPTED }, Json(sandbox)))
}

impl Sandbox {
    pub fn new(workload: Workload, orchestration_id: Option<u64>) -> Self {
        let ready = workload.settled && workload.stopped.is_none() && workload.status == "up";
        // No workload has a hostname to reach it by.
        Self { workload, ready, urls: Vec::new(), orchestration_id }
    }
}

/// It gives up early on a sandbox that is seen to fail, or that only an operator can help.
async fn until_ready(
    caller: &Caller,
    mut state: std::sync::Arc<State>,
    name: FullName,
    deadline: Instant,
) -> Result<Workload, ApiError> {
    loop {
        let (version, name) = (state.version(), name.clone());
        let workload = off_thread(move || Ok(Workload::new(&state, find(&state, &name)?))).await?;
        let stuck =
            workload.failure.is_some() || workload.instances.iter().any(Instance::needs_operator);
        if workload.settled || stuck || Instant::now() >= deadline {
            return Ok(workload);
        }
        sleep(REBUILD_INTERVAL).await;
        state = caller.watch(version, deadline.saturating_duration_since(Instant::now())).await?;
    }
}

/// The same for every retry of the call.
fn generated_name(caller: &Caller) -> Name {
    let digest = sha256(caller.secret("sandbox name").as_bytes());
    let suffix: String = digest[..6].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sandbox-{suffix}").parse().expect("it is a valid name")
}
