//! axum's extractors, made to refuse with the API's own errors.

use std::fmt::Display;
use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_LENGTH;
use axum::http::request::Parts;
use berth_api::error::ApiError;
use berth_core::model::FullName;
use berth_file::units::parse_duration;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::share::Share;

/// This is room for the largest workload file, whose text may grow when JSON escapes it.
pub(super) const MAX_BODY_BYTES: usize = 4 * berth_file::MAX_FILE_BYTES;
/// These are more than a workload file can have that is within its own limits.
const MAX_OBJECTS: usize = 65_536;
const MAX_VALUES: usize = 524_288;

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
    if let Some(share) = request.extensions().get::<Share>().cloned() {
        let length =
            request.headers().get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        let length = if request.body().is_end_stream() { Some(0) } else { length };
        share.take_body(length.unwrap_or(limit).min(limit)).await?;
    }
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

impl<S: Send + Sync, T: DeserializeOwned + Send + 'static> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let share = request.extensions().get::<Share>().cloned();
        let bytes = read_body(request, "a body", MAX_BODY_BYTES).await?;
        match share {
            Some(share) => share.on_body(move || parse(&bytes)).await.map(Self),
            None => parse(&bytes).map(Self),
        }
    }
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let json = if json.is_empty() { b"{}" } else { json };
    check_parts(json)?;
    let unexpected = |cause: &dyn Display| {
        ApiError::invalid_body(format!("the body is not the JSON expected: {cause}"))
    };
    let body = serde_json::from_slice(json)
        .or_else(|error| serde_json::from_slice(&with_integers(json).ok_or(error)?));
    // A list is refused, since serde would take its items for the values of the keys, in their
    // order.
    match json.trim_ascii_start().starts_with(b"{") {
        false => Err(unexpected(&"it must be an object")),
        true => body.map_err(|error| unexpected(&error)),
    }
}

/// An object of eight bytes takes eighty times that once it is parsed, so they are counted first.
fn check_parts(json: &[u8]) -> Result<(), ApiError> {
    let (mut objects, mut values, mut is_text, mut bytes) = (0, 0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match (byte, is_text) {
            (b'"', _) => is_text = !is_text,
            (b'\\', true) => _ = bytes.next(),
            (b'{', false) => objects += 1,
            (b',' | b'[', false) => values += 1,
            _ => {}
        }
    }
    let message = format!("a body may have {MAX_OBJECTS} objects and {MAX_VALUES} values at most");
    let is_within = objects <= MAX_OBJECTS && values <= MAX_VALUES;
    is_within
        .then_some(())
        .ok_or_else(|| ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message))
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
        Ok(Self(Segment::from_request_parts(parts, state).await?.0))
    }
}

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Segment<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|error| ApiError::invalid("invalid_name", error.body_text()))?.0))
    }
}
