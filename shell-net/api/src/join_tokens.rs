//! Join tokens, and the terms on which one is made.

use berth_file::value::DurationText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JoinTerms {
    #[schemars(with = "Option<DurationText>")]
    pub ttl: Option<String>,
    /// Whether the token may admit a server. The default is true.
    pub server: Option<bool>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewJoinToken {
    pub token: String,
    pub id: String,
    #[schemars(extend("format" = "date-time"))]
    pub expires_at: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OpenJoinToken {
    pub id: String,
    #[schemars(extend("format" = "date-time"))]
    pub expires_at: String,
    pub server: bool,
    pub used_by: Option<String>,
}
