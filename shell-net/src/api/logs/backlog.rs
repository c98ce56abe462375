//! The lines that nodes already hold, merged by time with only one line of each node in memory.

use std::collections::{BTreeMap, VecDeque};

use berth_api::logs::NODE_TIMEOUT;
use berth_api::logs::cursor::Cursor;
use berth_core::model::WallTime;
use berth_core::state::Member;
use berth_host::logs::{Line, LogFeed, Query};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::{ToClient, ask_node, gap_item, line_item, silent};
use crate::handle::Handle;

pub(super) struct BacklogSource {
    node: String,
    lines: Result<LogFeed, String>,
    head: Option<Line>,
}

pub(super) async fn open(handle: &Handle, holders: &[Member], query: &Query) -> Vec<BacklogSource> {
    let open = async |member: &Member| {
        let lines = match member.live_lease() {
            Some(_) => ask_node(handle, member, query).await,
            None => Err("it is lost".to_owned()),
        };
        let mut source = BacklogSource { node: member.name.to_string(), lines, head: None };
        source.advance().await;
        source
    };
    let mut opening = Vec::new();
    for member in holders {
        opening.push(open(member));
    }
    join_all(opening).await
}

/// Sends the last `tail` of the lines that are older than `before`, and returns how far each node's
/// lines were read.
pub(super) async fn merge(
    mut sources: Vec<BacklogSource>,
    tail: Option<usize>,
    before: Option<WallTime>,
    sink: &ToClient,
) -> Option<BTreeMap<String, Cursor>> {
    let (mut last, mut cursors) = (VecDeque::new(), BTreeMap::new());
    while let Some((source, line)) = take_oldest(&mut sources)
        && before.is_none_or(|before| line.time < before)
    {
        let next = WallTime(line.time.0.saturating_add(1));
        cursors.insert(source.node.clone(), Cursor::at(next));
        let item = line_item(&source.node, line);
        match tail {
            None => sink.send(item).await.ok()?,
            Some(tail) => {
                last.push_back(item);
                last.drain(..last.len().saturating_sub(tail));
            }
        }
        source.advance().await;
    }
    last.extend(sources.into_iter().filter_map(|one| Some(gap_item(&one.node, &one.lines.err()?))));
    for item in last {
        sink.send(item).await.ok()?;
    }
    Some(cursors)
}

fn take_oldest(sources: &mut [BacklogSource]) -> Option<(&mut BacklogSource, Line)> {
    let ready = sources.iter_mut().filter(|source| source.head.is_some());
    let source =
        ready.min_by_key(|source| source.head.as_ref().map(|line| (line.time, line.epoch)))?;
    let line = source.head.take()?;
    Some((source, line))
}

impl BacklogSource {
    async fn advance(&mut self) {
        if let Ok(lines) = &mut self.lines {
            match timeout(NODE_TIMEOUT, lines.next()).await.unwrap_or_else(|_| Err(silent())) {
                Ok(line) => self.head = line,
                Err(cause) => self.lines = Err(cause),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_api::logs::LogItem;
    use berth_core::model::Epoch;
    use tokio::sync::mpsc;

    use super::*;
    use berth_host::logs::Stream;

    /// Makes a source with lines at these times. It ends when the returned sender is dropped.
    async fn source(node: &str, times: &[i64]) -> (BacklogSource, mpsc::Sender<Line>) {
        let (sender, lines) = mpsc::channel(16);
        for &time in times {
            let (time, text) = (WallTime(time), time.to_string());
            let (epoch, stream) = (Epoch(1), Stream::Stdout);
            let line = Line { time, slot: 0, epoch, resource: None, stream, text };
            sender.send(line).await.unwrap();
        }
        let mut source =
            BacklogSource { node: node.to_owned(), lines: Ok(lines.into()), head: None };
        source.advance().await;
        (source, sender)
    }

    async fn merged(
        sources: Vec<BacklogSource>,
        tail: Option<usize>,
        before: Option<i64>,
    ) -> String {
        let (sink, mut items) = mpsc::channel(16);
        merge(sources, tail, before.map(WallTime), &sink).await.unwrap();
        let words = std::iter::from_fn(|| items.try_recv().ok()).map(|item| match item {
            LogItem::Line(line) => line.node + &line.text,
            LogItem::Gap { node, .. } => node + "?",
            other => panic!("{other:?}"),
        });
        words.collect::<Vec<_>>().join(" ")
    }

    #[tokio::test]
    async fn lines_are_merged_by_time_and_the_tail_is_of_the_whole() {
        let cases = [
            (None, None, "a1 b2 b3 a4 a5"),
            (Some(3), None, "b3 a4 a5"),
            (Some(0), None, ""),
            (None, Some(4), "a1 b2 b3"),
        ];
        for (tail, before, expected) in cases {
            let (a, _) = source("a", &[1, 4, 5]).await;
            let (b, _) = source("b", &[2, 3]).await;
            assert_eq!(merged(vec![a, b], tail, before).await, expected);
        }
    }

    #[tokio::test]
    async fn a_stream_that_breaks_midway_leaves_a_gap_after_what_did_arrive() {
        let (a, _) = source("a", &[1, 4]).await;
        a.lines.as_ref().unwrap().broken.set("it broke".to_owned()).unwrap();
        assert_eq!(merged(vec![a], None, None).await, "a1 a4 a?");
    }

    #[tokio::test]
    async fn a_node_that_stalls_is_reported_and_the_rest_still_arrives() {
        let (a, _) = source("a", &[1, 4]).await;
        let (b, _stalled) = source("b", &[2]).await;
        assert_eq!(merged(vec![a, b], None, None).await, "a1 b2 a4 b?");
    }
}
