//! The request for a sandbox, and its answer.

use std::borrow::Cow;

use berth_core::model::Name;
use berth_file::schema::WorkloadKeys;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::status::workload::Workload;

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
    /// The orchestration that starts the sandbox.
    pub orchestration_id: Option<u64>,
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
