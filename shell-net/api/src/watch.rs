//! The query of a watch, and the batches of changes that answer it.

use berth_core::model::Name;
use berth_core::state::MAX_PAGE;
use berth_file::value::DurationText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::VariantNames;

use crate::list;

pub const KINDS: &[&str] = WatchKind::VARIANTS;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WatchQuery {
    /// The `version` of a list, or of the batch before. Without it, the watch starts now.
    pub version: Option<u64>,
    /// How long to wait: at most and by default `60s`.
    #[schemars(with = "Option<DurationText>")]
    pub wait: Option<String>,
    /// The kinds to watch: any of `workload`, `node`, `volume`, `reservation`, `queued`,
    /// `namespace`, `hostname` and `ip_lease`, with commas between them.
    pub kind: Option<String>,
    pub namespace: Option<Name>,
    /// Tests of labels, as a list takes them.
    pub label: Option<String>,
    #[schemars(pattern(list::SHARD_PATTERN))]
    pub shard: Option<String>,
    #[schemars(range(min = 1, max = MAX_PAGE))]
    pub limit: Option<usize>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub enum WatchKind {
    Workload,
    Node,
    Volume,
    Reservation,
    Queued,
    Namespace,
    Hostname,
    IpLease,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Batch")]
pub struct WatchBatch {
    /// The changes, oldest first.
    pub changes: Vec<Changed>,
    /// The version to resume from. It is never less than the one that was asked for.
    pub version: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    pub version: u64,
    /// The event is `put`, `deleted`, or `unmatched` for an object that does not pass the label
    /// filter.
    pub event: String,
    pub kind: String,
    pub id: Option<u64>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    /// For a `put`, the object as it now stands.
    pub object: Option<Value>,
}
