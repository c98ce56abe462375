//! What the derived schema of a table needs in order to say what the reader takes.

use std::borrow::Cow;
use std::marker::PhantomData;

use berth_core::model::Name;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

/// Every table has this as its transform. A key may be left out but is never null, and its
/// description is one line however its comment is wrapped.
pub(super) fn table(schema: &mut Schema) {
    let keys = schema.get_mut("properties").and_then(Value::as_object_mut);
    for key in keys.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut) {
        forbid_null(key);
        if let Some(Value::String(description)) = key.get_mut("description") {
            *description = description.replace('\n', " ");
        }
    }
}

/// The `anyOf` of a table that must have one of these keys.
pub(super) fn needs_one_of(keys: &[&str]) -> Value {
    keys.iter().map(|key| json!({ "required": [key] })).collect()
}

/// Every key of a table, in alphabetical order.
pub(super) fn keys_of<T: JsonSchema>() -> Vec<String> {
    let schema = T::json_schema(&mut SchemaGenerator::default());
    let keys = schema.get("properties").and_then(Value::as_object);
    keys.into_iter().flat_map(Map::keys).cloned().collect()
}

/// Stands, in `#[schemars(with)]`, for a table whose keys are names.
pub(super) struct Named<T>(PhantomData<T>);

impl<T: JsonSchema> JsonSchema for Named<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Named_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "propertyNames": generator.subschema_for::<Name>(),
            "additionalProperties": generator.subschema_for::<T>(),
        })
    }
}

/// Undoes each of the ways in which schemars lets an `Option` be null.
fn forbid_null(key: &mut Map<String, Value>) {
    if let Some(Value::Array(choices)) = key.get("anyOf")
        && let [Value::Object(inner), null] = &choices[..]
        && null["type"] == "null"
    {
        let inner = inner.clone();
        key.remove("anyOf");
        for (keyword, value) in inner {
            key.entry(keyword).or_insert(value);
        }
    }
    if let Some(Value::Array(words)) = key.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
    if let Some(Value::Array(types)) = key.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = &types[..] {
            key["type"] = only.clone();
        }
    }
}
