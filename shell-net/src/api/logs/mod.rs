//! A workload's logs, as one JSON object a line: what the nodes already hold, merged by time, and
//! then, when following, new lines as they come. No node can hang the answer.

mod backlog;
mod follow;

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use berth_api::error::ApiError;
use berth_api::logs::{LogItem, LogLine, LogsQuery, MAX_TAIL, NODE_TIMEOUT};
use berth_core::model::{Epoch, WallTime};
use berth_core::rules::status;
use berth_core::state::Member;
use berth_host::logs;
use futures_util::{StreamExt, stream};
use schemars::SchemaGenerator;
use tokio::sync::mpsc;

use super::caller::Caller;
use super::extract::{Named, Params};
use super::openapi::{Describe, Operation};
use super::workloads;
use crate::handle::Handle;

const MEDIA_TYPE: &str = "application/x-ndjson";
const BUFFERED_ITEMS: usize = 256;

/// The way to the client. Sending fails once the client has gone.
type ToClient = mpsc::Sender<LogItem>;

pub(super) struct Lines(mpsc::Receiver<LogItem>);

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
    let holders = Vec::from_iter(status::log_holders(&state, found).into_iter().cloned());
    let (sink, items) = mpsc::channel(BUFFERED_ITEMS);
    tokio::spawn(async move {
        let start = WallTime(query.resume.unwrap_or(jiff::Timestamp::now().as_millisecond()));
        let (slot, epoch, resource) = (query.slot, query.epoch.map(Epoch), query.resource);
        let filter = logs::LogFilter { slot, epoch, resource };
        let mut ask = logs::Query { workload, filter, tail: query.tail, follow: false };
        let mut cursors = Default::default();
        if query.resume.is_none() {
            let sources = backlog::open(&caller.handle, &holders, &ask).await;
            let before = query.follow.then_some(start);
            cursors = backlog::merge(sources, query.tail, before, &sink).await?;
        }
        if query.follow {
            // Sending a backlog with no `tail` may have taken any time, so then following starts
            // from all the nodes' lines, and the cursors skip what was sent.
            let bounded = query.tail.is_some() || query.resume.is_some();
            (ask.tail, ask.follow) = (bounded.then_some(MAX_TAIL), true);
            follow::run(&caller, state, &ask, start, cursors, &sink).await?;
        }
        sink.send(LogItem::End).await.ok()
    });
    Ok(Lines(items))
}

impl IntoResponse for Lines {
    fn into_response(mut self) -> Response {
        let chunks = stream::poll_fn(move |context| self.0.poll_recv(context))
            .ready_chunks(BUFFERED_ITEMS)
            .map(|items| Ok::<_, Infallible>(items.iter().map(encode).collect::<String>()));
        ([(header::CONTENT_TYPE, MEDIA_TYPE)], Body::from_stream(chunks)).into_response()
    }
}

impl Describe for Lines {
    fn describe(operation: &mut Operation) {
        operation.answers(200, MEDIA_TYPE, SchemaGenerator::subschema_for::<LogItem>);
    }
}

fn line_item(node: &str, line: logs::Line) -> LogItem {
    let stream = match line.stream {
        logs::Stream::Stdout => "stdout",
        logs::Stream::Stderr => "stderr",
    };
    LogItem::Line(LogLine {
        time_millis: line.time.0,
        node: node.to_owned(),
        slot: line.slot,
        epoch: line.epoch.0,
        resource: line.resource.map(|name| name.to_string()),
        stream: stream.to_owned(),
        text: line.text,
    })
}

fn gap_item(node: &str, cause: &str) -> LogItem {
    let message = format!("lines from {node} may be missing: {cause}");
    LogItem::Gap { node: node.to_owned(), message }
}

fn encode(item: &LogItem) -> String {
    serde_json::to_string(item).expect("an item has only text and numbers") + "\n"
}

async fn ask_node(
    handle: &Handle,
    node: &Member,
    query: &logs::Query,
) -> Result<logs::LogFeed, String> {
    let lines = tokio::time::timeout(NODE_TIMEOUT, handle.logs(node, query.clone())).await;
    lines.map_err(|_| silent())?.map_err(|error| format!("{error:#}"))
}

fn silent() -> String {
    format!("it did not answer within {NODE_TIMEOUT:?}")
}
