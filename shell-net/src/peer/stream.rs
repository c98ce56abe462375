//! Bytes that the core does not carry: a server asks a node for logs, on a connection of their own.

use std::path::Path;

use berth_core::format::Format;
use berth_core::node::{MAX_WORKER_FRAME_BYTES, Peer};
use quinn::Connection;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::frame::{self, FrameError};
use super::link::refuse;
use super::transport::HANDSHAKE_TIMEOUT;
use crate::logs::{self, Feed, Line, Query};

const MAX_OPENING_BYTES: usize = 4096;
const QUEUED_LINES: usize = 64;

#[derive(Serialize, Deserialize)]
enum Opening {
    Logs(Query),
}

#[derive(Serialize, Deserialize)]
enum Item {
    /// Comes first, so that a refusal is not taken for an empty log.
    Accepted,
    Line(Line),
    /// A stream that stops without this was cut short.
    End,
}

impl Format for Opening {
    const NAME: &'static str = "request for a stream";
    const VERSION: u8 = 1;
}

impl Format for Item {
    const NAME: &'static str = "item of a stream";
    const VERSION: u8 = 1;
}

pub(super) async fn ask_for_logs(connection: Connection, query: Query) -> anyhow::Result<Feed> {
    let (mut request, mut items) = connection.open_bi().await?;
    frame::write(&mut request, Opening::Logs(query)).await?;
    let first = frame::read::<Item>(&mut items, MAX_OPENING_BYTES);
    if let Err(error) = timeout(HANDSHAKE_TIMEOUT, first).await? {
        return Err(connection.close_reason().map_or(error.into(), anyhow::Error::from));
    }
    let (lines, receiver) = mpsc::channel(QUEUED_LINES);
    let feed = Feed::from(receiver);
    let broken = feed.broken.clone();
    tokio::spawn(async move {
        let relay = async {
            loop {
                match frame::read(&mut items, MAX_WORKER_FRAME_BYTES).await {
                    Ok(Item::Line(line)) => _ = lines.send(line).await,
                    Ok(Item::End) => return,
                    Ok(Item::Accepted) | Err(_) => break,
                }
            }
            broken.get_or_init(|| "the connection to it broke".to_owned());
        };
        tokio::select! {
            biased;
            () = lines.closed() => {}
            () = relay => {}
        }
    });
    Ok(feed)
}

pub(super) async fn serve(connection: Connection, peer: Peer, dir: &Path) {
    if !peer.is_server {
        return refuse(&connection, peer, "only a server may open a stream");
    }
    // Closing first would discard what the asker has yet to read, so it is left to the asker.
    tokio::select! {
        _ = connection.closed() => {}
        Err(_) = answer(&connection, peer, dir) => {}
    }
}

async fn answer(connection: &Connection, peer: Peer, dir: &Path) -> anyhow::Result<()> {
    let (mut items, mut request) = connection.accept_bi().await?;
    let opening = frame::read(&mut request, MAX_OPENING_BYTES).await;
    let Opening::Logs(query) = opening.inspect_err(|error| {
        if !matches!(error, FrameError::Ended) {
            refuse(connection, peer, &error.to_string());
        }
    })?;
    frame::write(&mut items, Item::Accepted).await?;
    let mut lines = logs::read(dir.to_owned(), query);
    while let Some(line) = lines.recv().await {
        frame::write(&mut items, Item::Line(line)).await?;
    }
    frame::write(&mut items, Item::End).await?;
    Ok(items.finish()?)
}
