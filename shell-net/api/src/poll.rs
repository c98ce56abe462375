//! The envelope of a long poll's answer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An answer, with the tag that a long poll passes as `seen` to wait for a different one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Tagged{T}")]
pub struct Tagged<T> {
    #[serde(flatten)]
    pub value: T,
    pub tag: String,
}
