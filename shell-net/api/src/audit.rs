//! One entry of the audit trail.

use berth_core::model::Name;
use berth_core::state::AuditRecord;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words::format_time;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Deed {
    /// The version of the change, which is the same at every server.
    pub version: u64,
    #[schemars(extend("format" = "date-time"))]
    pub at: String,
    /// Who asked: an API token's name, or `join-token:ID`.
    pub actor: String,
    pub action: String,
    pub namespace: Option<Name>,
    pub object: String,
    /// How it ended: `ok`, or a refusal's code.
    pub outcome: String,
}

impl Deed {
    pub fn new(record: &AuditRecord) -> Self {
        let AuditRecord { version, at, actor, action, namespace, object, outcome } = record.clone();
        Self { version: version.0, at: format_time(at), actor, action, namespace, object, outcome }
    }
}
