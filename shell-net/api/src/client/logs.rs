//! Reading a log stream. When following, it carries on at another server and repeats no line.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::model::WallTime;
use bytes::BytesMut;
use reqwest::Response;

use super::failover::Miss;
use super::transport::{self, Call, SILENCE, unsure};
use super::{Client, ClientError, NoAnswer};
use crate::logs::cursor::Cursor;
use crate::logs::{HEARTBEAT, LogItem, LogsQuery, NODE_TIMEOUT};

/// This pause keeps a server that breaks the stream again and again from being asked in a tight
/// loop.
const RESUME_PAUSE: Duration = Duration::from_millis(100);

pub struct Logs<'a> {
    client: &'a mut Client,
    path: String,
    query: LogsQuery,
    response: Response,
    unread: BytesMut,
    /// How far each node's lines have been read, once the backlog is over.
    cursors: BTreeMap<String, Cursor>,
}

impl<'a> Logs<'a> {
    pub(super) async fn open(
        client: &'a mut Client,
        path: String,
        query: LogsQuery,
    ) -> Result<Self, ClientError> {
        let response = request(client, &path, &query).await?;
        let (unread, cursors) = Default::default();
        Ok(Self { client, path, query, response, unread, cursors })
    }

    /// Returns the next line, gap or heartbeat, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<LogItem>, ClientError> {
        loop {
            let item = match self.read_item().await {
                Ok(item) => item,
                Err(miss) => {
                    self.resume(miss).await?;
                    continue;
                }
            };
            match &item {
                LogItem::End => return Ok(None),
                LogItem::Heartbeat { resume } => self.query.resume = Some(*resume),
                LogItem::Line(line) if !self.is_new(&line.node, WallTime(line.time_millis)) => {
                    continue;
                }
                LogItem::Line(_) | LogItem::Gap { .. } => {}
            }
            return Ok(Some(item));
        }
    }

    /// Whether more has already arrived, so that output need not be flushed yet.
    pub fn has_more(&self) -> bool {
        self.unread.contains(&b'\n')
    }

    fn is_new(&mut self, node: &str, time: WallTime) -> bool {
        self.query.resume.is_none_or(|start| {
            let first = || Cursor::at(WallTime(start));
            self.cursors.entry(node.to_owned()).or_insert_with(first).is_new(time)
        })
    }

    async fn read_item(&mut self) -> Result<LogItem, Miss> {
        let silence = match self.query.resume {
            Some(_) => 3 * HEARTBEAT,
            None => 2 * NODE_TIMEOUT + SILENCE,
        };
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                match serde_json::from_slice(&self.unread.split_to(end + 1)) {
                    Ok(item) => return Ok(item),
                    // A kind of item that only a newer server has is skipped.
                    Err(_) => continue,
                }
            }
            let part = transport::chunk(&mut self.response, silence).await?;
            self.unread
                .extend_from_slice(&part.ok_or_else(|| unsure("it ended the stream".to_owned()))?);
        }
    }

    async fn resume(&mut self, miss: Miss) -> Result<(), ClientError> {
        if self.query.resume.is_none() {
            let cause = format!("the logs were cut short: {}", miss.cause);
            let causes = [(self.client.servers[0], cause)].into();
            return Err(NoAnswer { causes, ..NoAnswer::default() }.into());
        }
        tokio::time::sleep(RESUME_PAUSE).await;
        self.client.servers.rotate_left(1);
        self.query.stale = true;
        self.response = request(self.client, &self.path, &self.query).await?;
        self.unread.clear();
        self.cursors.values_mut().for_each(Cursor::rewind);
        Ok(())
    }
}

async fn request(
    client: &mut Client,
    path: &str,
    query: &LogsQuery,
) -> Result<Response, ClientError> {
    let call = &Call::read(path, query);
    client.send(call, |link| async move { link.open(call).await }).await
}
