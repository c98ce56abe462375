//! Answers that are more than plain JSON with a 200. Each keeps the type of its body, which the
//! OpenAPI document reads.

use std::marker::PhantomData;

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Serialize;

/// A JSON answer that is encoded when it is made, so that this can be done off the runtime's
/// threads.
pub(super) struct Encoded<T>(Response, PhantomData<fn() -> T>);

/// JSON with the status `YES` if the flag is set, and else `NO`.
pub(super) struct Whether<T, const YES: u16, const NO: u16>(pub bool, pub T);

impl<T: Serialize> Encoded<T> {
    pub fn new(value: T) -> Self {
        Self(Json(value).into_response(), PhantomData)
    }
}

impl<T> Encoded<T> {
    pub fn already(json: Bytes) -> Self {
        Self(([(CONTENT_TYPE, "application/json")], json).into_response(), PhantomData)
    }
}

impl<T> IntoResponse for Encoded<T> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl<T: Serialize, const YES: u16, const NO: u16> IntoResponse for Whether<T, YES, NO> {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(if self.0 { YES } else { NO });
        (status.expect("it has three digits"), Json(self.1)).into_response()
    }
}
