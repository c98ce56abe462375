//! Sandboxes: workloads made by one call, which only creates, and which waits until they run.

use std::borrow::Cow;

use berth_core::name::{FullName, Name};
use berth_core::request::Change;
use berth_core::state::State;
use berth_core::workload::Group;
use berth_file::schema::{DurationText, WorkloadKeys};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep};

use super::ApiError;
use super::answer::Whether;
use super::caller::{Caller, off_thread};
use super::extract::{Body, Params, Segment};
use super::poll::{REBUILD_INTERVAL, deadline};
use super::status::{Instance, Workload};
use super::workloads::{Applied, find};
use crate::identity::{hex, sha256};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewSandbox {
    pub name: Option<Name>,
    /// The keys of a workload's table.
    #[serde(flatten)]
    pub keys: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sandbox {
    #[serde(flatten)]
    pub workload: Workload,
    pub ready: bool,
    pub urls: Vec<String>,
    /// Of its start.
    pub orchestration_id: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CreateQuery {
    /// How long to wait: at most and by default `60s`.
    #[schemars(with = "Option<DurationText>")]
    wait: Option<String>,
}

pub(super) async fn create(
    caller: Caller,
    Segment(namespace): Segment<Name>,
    Params(CreateQuery { wait }): Params<CreateQuery>,
    Body(NewSandbox { name, keys }): Body<NewSandbox>,
) -> Result<Whether<Sandbox, 201, 202>, ApiError> {
    let deadline = deadline(wait.as_deref())?;
    let name = name.unwrap_or_else(|| generated_name(&caller));
    let invalid = |error| ApiError::invalid("invalid_document", error);
    let spec = off_thread(move || berth_file::to_spec(name, &keys.into()).map_err(invalid)).await?;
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
    Ok(Whether(sandbox.ready, sandbox))
}

impl JsonSchema for NewSandbox {
    fn schema_name() -> Cow<'static, str> {
        "NewSandbox".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut table = WorkloadKeys::json_schema(generator);
        table.ensure_object()["properties"]["name"] =
            generator.subschema_for::<Option<Name>>().into();
        table
    }
}

impl Sandbox {
    pub fn new(workload: Workload, orchestration_id: Option<u64>) -> Self {
        let ready = workload.settled && workload.stopped.is_none() && workload.status == "up";
        let ports = workload.routing.iter().flat_map(|routing| &routing.ports);
        let urls = ports.flat_map(|port| port.urls.clone()).collect();
        Self { workload, ready, urls, orchestration_id }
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
    let suffix = hex(&digest[..6]);
    format!("sandbox-{suffix}").parse().expect("it is a valid name")
}
