//! axum's extractors, made to refuse with the API's own errors.

use std::fmt::Display;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use berth_api::error::ApiError;
use berth_core::model::FullName;
use berth_file::units::parse_duration;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// This is room for the largest workload file, whose text may grow when JSON escapes it.
pub(super) const MAX_BODY_BYTES: usize = 4 * berth_file::MAX_FILE_BYTES;

/// A JSON body, whatever its `Content-Type` says. An empty one stands for `{}`.
pub(super) struct Body<T>(pub T);

/// The query string. `T` denies unknown fields, so that no option is silently ignored.
pub(super) struct Params<T>(pub T);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Freshness {
    /// One server answers alone: it needs no quorum, and may be behind.
    #[serde(default)]
    pub stale: bool,
}

/// The `{namespace}` and `{name}` of the path.
pub(super) struct Named(pub FullName);

/// The path's only variable.
pub(super) struct Segment<T>(pub T);

/// Reads a duration that a body gives.
pub(super) fn duration(text: &str) -> Result<Duration, ApiError> {
    parse_duration(text).map_err(ApiError::invalid_body)
}

pub(super) async fn read_body(
    mut request: Request,
    what: &str,
    limit: usize,
) -> Result<Bytes, ApiError> {
    DefaultBodyLimit::max(limit).apply(&mut request);
    Bytes::from_request(request, &()).await.map_err(|error| {
        if error.status() != StatusCode::PAYLOAD_TOO_LARGE {
            return ApiError::invalid_body(error.body_text());
        }
        let message = format!("{what} may have at most {limit} bytes");
        ApiError::new(error.status(), "body_too_large", message)
    })
}

/// Rewrites values such as `3.0`, which is an integer to JSON but not to serde. Returns `None` if
/// no key has such a value.
fn with_integers(json: &[u8]) -> Option<Vec<u8>> {
    let mut body: Value = serde_json::from_slice(json).ok()?;
    let mut found = false;
    for value in body.as_object_mut()?.values_mut().filter(|value| value.is_f64()) {
        if let Some(whole) = value.as_f64().filter(|&number| f64::from(number as u32) == number) {
            (*value, found) = ((whole as u32).into(), true);
        }
    }
    found.then(|| body.to_string().into_bytes())
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let bytes = read_body(request, "a body", MAX_BODY_BYTES).await?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let json = if json.is_empty() { b"{}" } else { json };
        let unexpected = |cause: &dyn Display| {
            ApiError::invalid_body(format!("the body is not the JSON expected: {cause}"))
        };
        let body = serde_json::from_slice(json)
            .or_else(|error| serde_json::from_slice(&with_integers(json).ok_or(error)?));
        let body = body.map_err(|error| unexpected(&error))?;
        // A list is refused, since serde would take its items for the values of the keys, in their
        // order.
        match json.trim_ascii_start().starts_with(b"{") {
            true => Ok(Self(body)),
            false => Err(unexpected(&"it must be an object")),
        }
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let query = Query::try_from_uri(&parts.uri);
        Ok(Self(query.map_err(|error| ApiError::invalid_query(error.body_text()))?.0))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|error| ApiError::invalid("invalid_name", error.body_text()))?.0))
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Segment<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|error| ApiError::invalid("invalid_name", error.body_text()))?.0))
    }
}
