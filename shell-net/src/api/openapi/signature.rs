//! What each type in a handler's signature says of its route. A handler with a type that says
//! nothing, such as a bare `Response`, cannot join the table.

use axum::Json;
use axum::extract::State;
use berth_api::error::ApiError;
use berth_core::model::FullName;
use schemars::{JsonSchema, SchemaGenerator, json_schema};

use super::Operation;
use crate::api::answer::{Encoded, Whether};
use crate::api::caller::Caller;
use crate::api::extract::{Body, Named, Params, Segment};
use crate::api::probes::Exposition;

const JSON: &str = "application/json";

/// A function that describes each of a handler's arguments, and then one for its answer.
pub(in crate::api) type Parts = &'static [fn(&mut Operation)];

pub(in crate::api) trait Describe {
    fn describe(operation: &mut Operation);
}

pub(in crate::api) trait Signature<Arguments> {
    const PARTS: Parts;
}

macro_rules! signatures {
    ($(($($argument:ident),*))*) => {$(
        impl<F, Answer, $($argument: Describe),*> Signature<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> Answer,
            Answer: Future<Output: Describe>,
        {
            const PARTS: Parts =
                &[$($argument::describe,)* Answer::Output::describe];
        }
    )*};
}

signatures! { () (A) (A, B) (A, B, C) (A, B, C, D) }

impl Describe for Caller {
    fn describe(operation: &mut Operation) {
        operation.needs_token();
    }
}

impl<T> Describe for State<T> {
    fn describe(_: &mut Operation) {}
}

impl Describe for Named {
    fn describe(operation: &mut Operation) {
        operation.path(FullName::json_schema);
    }
}

impl<T: JsonSchema> Describe for Segment<T> {
    fn describe(operation: &mut Operation) {
        operation.path(T::json_schema);
    }
}

impl<T: JsonSchema> Describe for Params<T> {
    fn describe(operation: &mut Operation) {
        operation.query(T::json_schema);
    }
}

impl<T: JsonSchema> Describe for Body<T> {
    fn describe(operation: &mut Operation) {
        operation.json_body(T::json_schema, SchemaGenerator::subschema_for::<T>);
    }
}

impl<T: Describe> Describe for Result<T, ApiError> {
    fn describe(operation: &mut Operation) {
        operation.refuses(&[500]);
        T::describe(operation);
    }
}

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.answers(200, JSON, SchemaGenerator::subschema_for::<T>);
    }
}

impl<T: JsonSchema> Describe for Encoded<T> {
    fn describe(operation: &mut Operation) {
        Json::<T>::describe(operation);
    }
}

impl<T: JsonSchema, const YES: u16, const NO: u16> Describe for Whether<T, YES, NO> {
    fn describe(operation: &mut Operation) {
        operation.answers(YES, JSON, SchemaGenerator::subschema_for::<T>);
        operation.answers(NO, JSON, SchemaGenerator::subschema_for::<T>);
    }
}

impl Describe for String {
    fn describe(operation: &mut Operation) {
        operation.answers(200, "text/plain", Self::json_schema);
    }
}

impl Describe for Exposition {
    fn describe(operation: &mut Operation) {
        String::describe(operation);
    }
}

impl Describe for Vec<u8> {
    fn describe(operation: &mut Operation) {
        let bytes = |_: &mut _| json_schema!({ "type": "string", "format": "binary" });
        operation.answers(200, "application/octet-stream", bytes);
    }
}
