//! The document's JSON Schema, in two forms: as a file is written, for editors, and as it is sent,
//! for the API's description. It knows each key and the shape of its value. Which keys go
//! together, only the conversion to a spec knows.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::document::{Document, FileTable, WorkloadTable};

/// A file as it is written, with its variables. It is in draft 7, which editors know best.
pub fn schema() -> Value {
    let mut generator = SchemaSettings::draft07().into_generator();
    let mut root = Document::json_schema(&mut generator).to_value();
    let mut definitions = generator.take_definitions(false);
    let known = definitions.clone();
    let tables = definitions.values_mut().filter(|schema| is_table(schema));
    tables.chain([&mut root]).for_each(|table| allow_variables(table, &known));
    let variable = json!({ "type": "string", "pattern": r"\$\{var\.[-_a-zA-Z0-9]+\}" });
    definitions.insert("Variable".to_owned(), variable);

    root["$schema"] = json!(generator.settings().meta_schema);
    root["title"] = "Berth workload file".into();
    root["definitions"] = definitions.into();
    let mut root = Schema::try_from(root).expect("it is a table");
    generator.transforms_mut().for_each(|transform| transform.transform(&mut root));
    root.into()
}

/// Stands, in `#[schemars(with)]`, for a document as it is sent.
pub enum FileJson {}

/// Stands, in `#[schemars(with)]`, for the keys of one workload as they are sent.
pub enum WorkloadKeys {}

impl JsonSchema for FileJson {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "FileJson".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        as_sent(generator.subschema_for::<Document>(), generator)
    }
}

impl JsonSchema for WorkloadKeys {
    fn schema_name() -> Cow<'static, str> {
        "WorkloadKeys".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        as_sent(WorkloadTable::json_schema(generator), generator)
    }
}

/// A file's `source` is for the client, and never reaches a server.
fn as_sent(schema: Schema, generator: &mut SchemaGenerator) -> Schema {
    let file = &mut generator.definitions_mut()[&*FileTable::schema_name()];
    file["properties"].as_object_mut().expect("it has keys").remove("source");
    let choices = file["anyOf"].as_array_mut().expect("it needs one of several keys");
    choices.retain(|choice| choice["required"][0] != "source");
    schema
}

fn is_table(schema: &Value) -> bool {
    schema.get("properties").is_some()
}

/// Lets a variable stand for each value that cannot be just any text.
fn allow_variables(schema: &mut Value, definitions: &Map<String, Value>) {
    let Value::Object(keywords) = schema else { return };
    let target = keywords.get("$ref").and_then(|path| path.as_str()?.rsplit('/').next());
    if target.is_some_and(|name| !is_table(&definitions[name]))
        || keywords.contains_key("enum")
        || keywords.contains_key("pattern")
    {
        let description = keywords.remove_entry("description");
        let either = json!([keywords, { "$ref": "#/definitions/Variable" }]);
        *keywords = description.into_iter().chain([("anyOf".to_owned(), either)]).collect();
        return;
    }
    for (keyword, inner) in keywords {
        let parts = match (keyword.as_str(), inner) {
            ("properties", Value::Object(keys)) => keys.values_mut().collect(),
            ("anyOf", Value::Array(choices)) => choices.iter_mut().collect(),
            ("items" | "additionalProperties", inner) => vec![inner],
            _ => Vec::new(),
        };
        parts.into_iter().for_each(|part| allow_variables(part, definitions));
    }
}
