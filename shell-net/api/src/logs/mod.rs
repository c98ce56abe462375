//! The query for a workload's logs, and the items of the stream that answers it.

pub mod cursor;

use std::time::Duration;

use berth_core::model::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const MAX_TAIL: usize = 10_000;
/// How often a followed stream says that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a node may take to answer, and then for each line that it already holds.
pub const NODE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogsQuery {
    pub slot: Option<u32>,
    pub epoch: Option<u64>,
    pub resource: Option<Name>,
    /// Only this many of the last lines are sent.
    #[schemars(range(max = MAX_TAIL))]
    pub tail: Option<usize>,
    pub follow: bool,
    /// One server answers alone: it needs no quorum, and may be behind.
    pub stale: bool,
    /// A heartbeat's `resume`. It goes on following after a broken stream, with no backlog.
    pub resume: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum LogItem {
    Line(LogLine),
    /// Some of a node's lines may be missing.
    Gap {
        node: String,
        message: String,
    },
    /// The stream is alive. The first heartbeat ends the backlog.
    Heartbeat {
        resume: i64,
    },
    /// A stream that stops without this was cut short.
    End,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LogLine {
    /// When the line was written, in milliseconds since 1970 by the node's clock.
    pub time_millis: i64,
    pub node: String,
    pub slot: u32,
    pub epoch: u64,
    pub resource: Option<String>,
    pub stream: String,
    pub text: String,
}
