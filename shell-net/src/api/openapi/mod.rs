//! The OpenAPI document. It is made from the table of routes and from the types of their handlers.

mod errors;
mod operation;
mod signature;

use berth_api::error::ApiError;
use berth_api::headers::IDEMPOTENCY_KEY;
use berth_base::blocking::on_thread;
use berth_core::model::Role;
use bytes::Bytes;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};
use tokio::sync::OnceCell;

pub(super) use operation::Operation;
pub(super) use signature::{Describe, Parts, Signature};

use super::answer::Encoded;
use super::caller::MAX_KEY_BYTES;
use super::extract::{Nothing, Params};
use super::routes;

const INTRODUCTION: &str = "\
Every server takes every request. Verify it against the cluster's certificate authority, under the \
name `server.berth.internal`.

A read shows every change acknowledged before it, and a change answers once it is durable on a \
majority. An unknown parameter or key is refused. Answers may gain fields and words, so ignore \
those that you do not know.

`POST /v1/join` is left out: it is between nodes, and its format is private.";

/// The schemas of requests and of answers. They are made apart, since a key with a default may be
/// left out of a request but never of an answer.
struct Schemas {
    requests: SchemaGenerator,
    answers: SchemaGenerator,
}

pub(super) async fn show(_: Params<Nothing>) -> Result<Encoded<&'static Value>, ApiError> {
    // Anyone may ask, so it is encoded only once.
    static DOCUMENT: OnceCell<Bytes> = OnceCell::const_new();
    let encoded = DOCUMENT.get_or_init(|| on_thread(|| document().to_string().into()));
    Ok(Encoded::already(encoded.await.clone()))
}

fn document() -> Value {
    let (mut schemas, mut paths) = (Schemas::new(), json!({}));
    for route in routes::all() {
        let method = route.method.as_str().to_lowercase();
        paths[&route.path][method] = Operation::describe(&route, &mut schemas);
    }
    let responses = errors::responses(&mut schemas.answers);
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Berth", "version": "1", "description": INTRODUCTION },
        "paths": paths,
        "components": {
            "schemas": schemas.definitions(),
            "responses": responses,
            "parameters": { "IdempotencyKey": {
                "name": IDEMPOTENCY_KEY,
                "in": "header",
                "description": "A retry with the same key, at any server, gets the first outcome \
                                and changes nothing.",
                "schema": { "type": "string", "minLength": 1, "maxLength": MAX_KEY_BYTES },
            } },
            "securitySchemes": { "token": {
                "type": "http",
                "scheme": "bearer",
                "description": format!(
                    "An API token. Each operation names the least role that it needs: `{}`, `{}` \
                     or `{}`.",
                    Role::Reader, Role::Operator, Role::Admin,
                ),
            } },
        },
    })
}

impl Schemas {
    fn new() -> Self {
        let mut settings = SchemaSettings::draft2020_12();
        settings.definitions_path = "/components/schemas".into();
        Self {
            requests: settings.clone().for_deserialize().into_generator(),
            answers: settings.for_serialize().into_generator(),
        }
    }

    fn definitions(mut self) -> Map<String, Value> {
        let mut all = self.requests.take_definitions(false);
        for (name, schema) in self.answers.take_definitions(false) {
            let other = all.insert(name.clone(), schema);
            assert!(other.is_none_or(|other| other == all[&name]), "two schemas are named {name}");
        }
        all.values_mut().filter_map(|value| value.try_into().ok()).for_each(tidy);
        all
    }
}

/// Rewrites what a schema says in Rust's terms, such as `None`, in those of JSON.
fn tidy(schema: &mut Schema) {
    let one = |schema: &mut Schema| {
        if let Some(Value::String(text)) = schema.get_mut("description") {
            *text = text.replace("`None`", "Null").replace('\n', " ");
        }
        let most = match schema.get("format").and_then(Value::as_str) {
            Some("uint32") => Some(u32::MAX.into()),
            Some("uint" | "uint64") => Some(u64::MAX),
            _ => None,
        };
        if let Some(most) = most {
            schema.ensure_object().entry("maximum").or_insert(most.into());
        }
        if schema.get("default") == Some(&Value::Null) {
            schema.remove("default");
        }
    };
    RecursiveTransform(one).transform(schema);
}
