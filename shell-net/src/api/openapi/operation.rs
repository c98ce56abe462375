//! One route's entry in the document, to which each of its handler's types adds its part.

use axum::http::Method;
use berth_core::model::Role;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::{Schemas, errors, tidy};
use crate::api::routes::Route;

/// A function such as `T::json_schema`. It is a pointer, so that little is compiled for each `T`.
pub(in crate::api) type MakeSchema = fn(&mut SchemaGenerator) -> Schema;

pub(in crate::api) struct Operation<'a> {
    route: &'a Route,
    schemas: &'a mut Schemas,
    parameters: Vec<Value>,
    entry: Value,
}

impl<'a> Operation<'a> {
    pub(super) fn describe(route: &'a Route, schemas: &'a mut Schemas) -> Value {
        let (summary, more) = route.about.text.split_once('\n').unwrap_or((route.about.text, ""));
        let mut entry = json!({
            "operationId": route.about.id,
            "tags": [route.about.tag],
            "summary": summary.trim(),
            "security": [],
        });
        if !more.is_empty() {
            entry["description"] = Vec::from_iter(more.split_whitespace()).join(" ").into();
        }
        let mut operation = Self { route, schemas, parameters: Vec::new(), entry };
        operation.refuses(route.about.refusals);
        route.parts.iter().for_each(|describe| describe(&mut operation));
        operation.entry["parameters"] = operation.parameters.into();
        operation.entry
    }

    pub fn needs_token(&mut self) {
        let role = self.route.access.expect("a route that takes a token has a role").role;
        self.entry["security"] = json!([{ "token": [role] }]);
        self.refuses(&[400, 401, 403, 503]);
        // Any change may be refused with 404 or 409, since the core may find something missing or
        // in the way.
        if self.route.method != Method::GET && role > Role::Reader {
            self.parameters.push(json!({ "$ref": "#/components/parameters/IdempotencyKey" }));
            self.refuses(&[404, 409]);
        }
    }

    /// Describes the path's variables. An object's schema has a key for each of them, and any other
    /// schema is that of the only one.
    pub fn path(&mut self, own: MakeSchema) {
        let schema = self.request(own);
        let segments = self.route.path.split('/');
        for name in segments.filter_map(|one| one.strip_prefix('{')?.strip_suffix('}')) {
            let schema = schema.get("properties").map_or(&schema, |each| &each[name]);
            self.parameters.push(parameter(name, "path", true, schema.clone()));
        }
        self.refuses(&[400, 404]);
    }

    pub fn query(&mut self, own: MakeSchema) {
        let table = self.request(own);
        for (name, schema) in table["properties"].as_object().into_iter().flatten() {
            let required =
                table["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            self.parameters.push(parameter(name, "query", required, schema.clone()));
        }
        self.refuses(&[400]);
    }

    /// Describes a JSON body, which may be left out if `{}` would do.
    pub fn json_body(&mut self, own: MakeSchema, reference: MakeSchema) {
        let own = self.request(own);
        let required =
            ["required", "anyOf", "oneOf", "$ref"].iter().any(|key| own.get(key).is_some());
        self.body("application/json", required, reference);
    }

    pub fn body(&mut self, media_type: &str, required: bool, schema: MakeSchema) {
        let content = json!({ media_type: { "schema": self.request(schema) } });
        self.entry["requestBody"] = json!({ "required": required, "content": content });
        self.refuses(&[400, 413]);
    }

    pub fn answers(&mut self, status: u16, media_type: &str, schema: MakeSchema) {
        let mut schema = schema(&mut self.schemas.answers);
        tidy(&mut schema);
        self.answers_empty(status);
        self.entry["responses"][status.to_string()]["content"][media_type]["schema"] =
            schema.into();
    }

    pub fn answers_empty(&mut self, status: u16) {
        self.entry["responses"][status.to_string()] =
            json!({ "description": errors::reason(status) });
    }

    pub fn refuses(&mut self, statuses: &[u16]) {
        for &status in statuses {
            self.entry["responses"][status.to_string()] = errors::reference(status);
        }
    }

    /// Describes a WebSocket's messages in an extension, since OpenAPI has no word for them.
    pub fn websocket(&mut self, sent: MakeSchema, received: MakeSchema) {
        let received = received(&mut self.schemas.answers);
        self.entry["x-websocket"] = json!({ "client": self.request(sent), "server": received });
    }

    fn request(&mut self, schema: MakeSchema) -> Value {
        let mut schema = schema(&mut self.schemas.requests);
        tidy(&mut schema);
        schema.into()
    }
}

/// Describes one parameter. An optional one is left out and is never null, so null is taken out of
/// its schema.
fn parameter(name: &str, place: &str, required: bool, mut schema: Value) -> Value {
    let keys = schema.as_object_mut().expect("each variable has a type");
    let description = keys.remove("description");
    if let Some(Value::Array(types)) = keys.get("type") {
        keys.insert("type".to_owned(), types[0].clone());
    }
    if let Some(Value::Array(choices)) = keys.remove("anyOf") {
        keys.extend(choices[0].as_object().cloned().unwrap_or_default());
    }
    let mut parameter =
        json!({ "name": name, "in": place, "required": required, "schema": schema });
    if let Some(description) = description {
        parameter["description"] = description;
    }
    parameter
}
