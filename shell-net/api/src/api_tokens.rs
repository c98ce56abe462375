//! API tokens, and the terms on which one is made.

use berth_core::model::{Name, Rights, Role};
use berth_core::state;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words::format_time;

/// The `ttl` of a token that does not expire.
pub const NEVER: &str = "never";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenTerms {
    pub name: Option<Name>,
    pub role: Role,
    pub namespace: Option<Name>,
    #[serde(default)]
    pub host: bool,
    /// How long the token lasts: a duration, or `never`. The default is 30 days.
    pub ttl: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApiToken {
    pub name: String,
    pub role: String,
    pub namespace: Option<Name>,
    pub host: bool,
    #[schemars(extend("format" = "date-time"))]
    pub created_at: String,
    #[schemars(extend("format" = "date-time"))]
    pub expires_at: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewApiToken {
    pub token: String,
    #[serde(flatten)]
    pub about: ApiToken,
}

impl From<&state::ApiToken> for ApiToken {
    fn from(token: &state::ApiToken) -> Self {
        let Rights { role, namespace, host } = token.rights.clone();
        Self {
            name: token.name.to_string(),
            role: role.to_string(),
            namespace,
            host,
            created_at: format_time(token.created_at),
            expires_at: token.expires_at.map(format_time),
        }
    }
}
