//! A workload's logs, as one JSON object a line: what the nodes already hold, merged by time, and
//! then, when following, new lines as they come. No node can hang the answer.

mod backlog;
mod cursor;
mod follow;

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use berth_core::membership::Member;
use berth_core::monitor::Epoch;
use berth_core::name::Name;
use berth_core::time::WallTime;
use futures_util::{StreamExt, stream};
use schemars::{JsonSchema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub(crate) use cursor::Cursor;

use super::caller::Caller;
use super::extract::{Named, Params};
use super::openapi::{Describe, Operation};
use super::{ApiError, workloads};
use crate::handle::Handle;
use crate::logs;

pub const MAX_TAIL: usize = 10_000;
/// How often a followed stream says that it is alive.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a node may take to answer, and then for each line that it already holds.
pub(crate) const NODE_TIMEOUT: Duration = Duration::from_secs(3);
const MEDIA_TYPE: &str = "application/x-ndjson";
const BUFFERED_ITEMS: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogsQuery {
    pub slot: Option<u32>,
    pub epoch: Option<u64>,
    pub resource: Option<Name>,
    /// Only this many of the last lines.
    #[schemars(range(max = MAX_TAIL))]
    pub tail: Option<usize>,
    pub follow: bool,
    /// One server answers alone: it needs no quorum, and may be behind.
    pub stale: bool,
    /// From a heartbeat: go on following after a broken stream, with no backlog.
    pub resume: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "LogItem")]
pub enum Item {
    Line(Line),
    /// Lines may be missing.
    Gap {
        node: String,
        message: String,
    },
    /// The first one ends the backlog.
    Heartbeat {
        resume: i64,
    },
    /// A stream that stops without this was cut short.
    End,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "LogLine")]
pub struct Line {
    /// Since 1970, by the node's clock.
    pub time_millis: i64,
    pub node: String,
    pub slot: u32,
    pub epoch: u64,
    pub resource: Option<String>,
    pub stream: String,
    pub text: String,
}

/// Sending fails once the client has gone.
type Sink = mpsc::Sender<Item>;

pub(super) struct Lines(mpsc::Receiver<Item>);

pub(super) async fn stream(
    caller: Caller,
    Named(workload): Named,
    Params(query): Params<LogsQuery>,
) -> Result<Lines, ApiError> {
    if query.tail.is_some_and(|tail| tail > MAX_TAIL) {
        let message = format!("`tail` is at most {MAX_TAIL}: leave it out to get every line");
        return Err(ApiError::invalid_query(message));
    }
    let state = caller.read(query.stale).await?;
    let found = workloads::find(&state, &workload)?;
    let workload = found.revision.full_name();
    let holders = Vec::from_iter(state.log_holders(found).into_iter().cloned());
    let (sink, items) = mpsc::channel(BUFFERED_ITEMS);
    tokio::spawn(async move {
        let start = WallTime(query.resume.unwrap_or(jiff::Timestamp::now().as_millisecond()));
        let (slot, epoch, resource) = (query.slot, query.epoch.map(Epoch), query.resource);
        let filter = logs::Filter { slot, epoch, resource };
        let mut ask = logs::Query { workload, filter, tail: query.tail, follow: false };
        let mut cursors = Default::default();
        if query.resume.is_none() {
            let sources = backlog::open(&caller.handle, &holders, &ask).await;
            let before = query.follow.then_some(start);
            cursors = backlog::merge(sources, query.tail, before, &sink).await?;
        }
        if query.follow {
            // A backlog of any length may have taken any time to send, so then nothing is skipped.
            let bounded = query.tail.is_some() || query.resume.is_some();
            (ask.tail, ask.follow) = (bounded.then_some(MAX_TAIL), true);
            follow::run(&caller, state, &ask, start, cursors, &sink).await?;
        }
        sink.send(Item::End).await.ok()
    });
    Ok(Lines(items))
}

impl IntoResponse for Lines {
    fn into_response(mut self) -> Response {
        let chunks = stream::poll_fn(move |context| self.0.poll_recv(context))
            .ready_chunks(BUFFERED_ITEMS)
            .map(|items| Ok::<_, Infallible>(items.iter().map(Item::encode).collect::<String>()));
        ([(header::CONTENT_TYPE, MEDIA_TYPE)], Body::from_stream(chunks)).into_response()
    }
}

impl Describe for Lines {
    fn describe(operation: &mut Operation) {
        operation.answers(200, MEDIA_TYPE, SchemaGenerator::subschema_for::<Item>);
    }
}

impl Item {
    fn line(node: &str, line: logs::Line) -> Self {
        let stream = match line.stream {
            logs::Stream::Stdout => "stdout",
            logs::Stream::Stderr => "stderr",
        };
        Self::Line(Line {
            time_millis: line.time.0,
            node: node.to_owned(),
            slot: line.slot,
            epoch: line.epoch.0,
            resource: line.resource.map(|name| name.to_string()),
            stream: stream.to_owned(),
            text: line.text,
        })
    }

    fn gap(node: &str, cause: &str) -> Self {
        let message = format!("lines from {node} may be missing: {cause}");
        Self::Gap { node: node.to_owned(), message }
    }

    fn encode(&self) -> String {
        serde_json::to_string(self).expect("an item has only text and numbers") + "\n"
    }
}

async fn ask_node(
    handle: &Handle,
    node: &Member,
    query: &logs::Query,
) -> Result<logs::Feed, String> {
    let lines = tokio::time::timeout(NODE_TIMEOUT, handle.logs(node, query.clone())).await;
    lines.map_err(|_| silent())?.map_err(|error| format!("{error:#}"))
}

fn silent() -> String {
    format!("it did not answer within {NODE_TIMEOUT:?}")
}
