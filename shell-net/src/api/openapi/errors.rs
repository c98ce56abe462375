//! The error answers that operations share.

use axum::http::StatusCode;
use berth_api::error::ErrorBody;
use schemars::SchemaGenerator;
use serde_json::{Map, Value, json};

const MEANINGS: [(u16, &str); 9] = [
    (
        400,
        "The request is wrong as it stands. Codes include `invalid_name`, `invalid_query`, \
           `invalid_body` and `invalid_document`.",
    ),
    (401, "`unauthorized`: the token is missing, unknown, revoked or expired."),
    (
        403,
        "The token may not do this. Codes include `role_needed`, `outside_namespace` and \
           `host_needed`.",
    ),
    (
        404,
        "Something that the request names is not there. The code says what, as in \
           `workload_not_found`.",
    ),
    (
        409,
        "The cluster's state does not allow it. Codes include `busy`, `revision_changed`, \
           `never_fits`, `full` and `no_worker`.",
    ),
    (410, "`version_gone`: the changes since that version are no longer kept, so list again."),
    (413, "`body_too_large`."),
    (500, "`internal`: a fault in the server."),
    (
        503,
        "Ask again, here or at another server, with the same idempotency key. The codes are \
           `no_leader`, `timed_out`, `disk_failing`, `overloaded`, `state_differs` and \
           `not_a_server`; and of a probe, `unhealthy` and `not_ready`.",
    ),
];

pub(super) fn responses(answers: &mut SchemaGenerator) -> Map<String, Value> {
    let content = json!({ "application/json": { "schema": answers.subschema_for::<ErrorBody>() } });
    let describe = |(status, meaning)| {
        let mut response = json!({ "description": meaning, "content": content });
        if status == StatusCode::UNAUTHORIZED {
            let challenge = json!({ "required": true, "schema": { "type": "string" } });
            response["headers"]["WWW-Authenticate"] = challenge;
        }
        (name(status), response)
    };
    MEANINGS.into_iter().map(describe).collect()
}

pub(super) fn reference(status: u16) -> Value {
    json!({ "$ref": format!("#/components/responses/{}", name(status)) })
}

pub(super) fn reason(status: u16) -> &'static str {
    let status = StatusCode::from_u16(status).ok();
    status.and_then(|status| status.canonical_reason()).expect("it is a usual status")
}

fn name(status: u16) -> String {
    reason(status).replace(' ', "")
}
