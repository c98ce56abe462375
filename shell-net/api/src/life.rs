//! The requests that prolong or move a workload, and their answers.

use berth_core::model::NodeName;
use berth_file::value::DurationText;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Extension {
    /// A duration, which is added to the maximum age.
    #[schemars(with = "DurationText")]
    pub by: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Destination {
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(schema_with = "node_or_nodes")]
    pub to: Vec<NodeName>,
    pub slot: Option<u32>,
    pub live: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Moving {
    pub namespace: String,
    pub name: String,
    pub moves: Vec<Move>,
    pub orchestration_id: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Move {
    pub slot: u32,
    pub from: Option<String>,
    pub to: String,
}

fn node_or_nodes(generator: &mut SchemaGenerator) -> Schema {
    let one = generator.subschema_for::<NodeName>();
    json_schema!({ "anyOf": [one, generator.subschema_for::<Option<Vec<NodeName>>>()] })
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<NodeName>, D::Error> {
    let nodes = match Value::deserialize(deserializer)? {
        Value::Null => Vec::new(),
        Value::Array(nodes) => nodes,
        node => vec![node],
    };
    serde_json::from_value(nodes.into()).map_err(D::Error::custom)
}
