//! Bytes that the core does not carry: a server asks a node for logs or for an exec, each on a
//! connection of its own. The node learns nothing of the client.

use std::path::Path;

use berth_base::warnings;
use berth_core::edge::HANDSHAKE_TIMEOUT;
use berth_core::format::{Format, Level};
use berth_core::model::Peer;
use berth_core::wire::MAX_WORKER_FRAME_BYTES;
use berth_host::keeper::exec::{self, Session};
use berth_host::logs::{self, Line, LogFeed, Query};
use quinn::{Connection, RecvStream, SendStream};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::time::timeout;

use super::frame::{self, FrameError};
use super::link::refuse;

/// This is room for any command that the API takes.
const MAX_OPENING_BYTES: usize = 2 * berth_api::exec::MAX_MESSAGE_BYTES;
const MAX_CHUNK_FRAME_BYTES: usize = 2 * exec::CHUNK_BYTES;
const QUEUED_LINES: usize = 64;

#[derive(Serialize, Deserialize)]
enum Opening {
    Logs(Query),
    /// After `StreamItem::Accepted`, the command's input and output follow.
    Exec(exec::Request),
}

#[derive(Serialize, Deserialize)]
enum StreamItem {
    /// This comes first, so that a refusal is not taken for an empty log.
    Accepted,
    Line(Line),
    /// A stream that stops without this was cut short.
    End,
}

impl Format for Opening {
    const NAME: &'static str = "request for a stream";
}

impl Format for StreamItem {
    const NAME: &'static str = "item of a stream";
}

pub(super) async fn ask_for_logs(
    connection: Connection,
    query: Query,
    floor: Level,
) -> anyhow::Result<LogFeed> {
    let (_, mut items) = open(&connection, Opening::Logs(query), floor).await?;
    let (lines, receiver) = mpsc::channel(QUEUED_LINES);
    let feed = LogFeed::from(receiver);
    let broken = feed.broken.clone();
    tokio::spawn(async move {
        let relay = async {
            loop {
                match frame::read(&mut items, MAX_WORKER_FRAME_BYTES).await {
                    Ok(StreamItem::Line(line)) => _ = lines.send(line).await,
                    Ok(StreamItem::End) => return,
                    Ok(StreamItem::Accepted) | Err(_) => break,
                }
            }
            broken
                .get_or_init(|| "it could not read them, or the connection to it broke".to_owned());
        };
        tokio::select! {
            biased;
            () = lines.closed() => {}
            () = relay => {}
        }
    });
    Ok(feed)
}

pub(super) async fn ask_to_exec(
    connection: Connection,
    request: exec::Request,
    floor: Level,
) -> anyhow::Result<Session> {
    let (sending, receiving) = open(&connection, Opening::Exec(request), floor).await?;
    let (session, inputs, outputs) = Session::new();
    tokio::spawn(async move {
        let send_input = async {
            send_all(inputs, sending, floor).await.ok();
            std::future::pending().await
        };
        tokio::select! {
            () = send_input => {}
            () = outputs.closed() => {}
            () = receive_all(receiving, &outputs) => {}
        }
        // The connection is closed at once, and not after the input that the command has yet to
        // read.
        connection.close(0u8.into(), b"");
    });
    Ok(session)
}

pub(super) async fn serve(connection: Connection, peer: Peer, dir: &Path, floor: Level) {
    if !peer.is_server {
        return refuse(&connection, peer, "only a server may open a stream");
    }
    // Closing first would discard what the asker has yet to read, so it is left to the asker.
    tokio::select! {
        _ = connection.closed() => {}
        Err(_) = answer(&connection, peer, dir, floor) => {}
    }
}

async fn open(
    connection: &Connection,
    opening: Opening,
    floor: Level,
) -> anyhow::Result<(SendStream, RecvStream)> {
    let (mut sending, mut receiving) = connection.open_bi().await?;
    frame::write(&mut sending, opening, floor).await?;
    let first = frame::read::<StreamItem>(&mut receiving, MAX_OPENING_BYTES);
    if let Err(error) = timeout(HANDSHAKE_TIMEOUT, first).await? {
        return Err(connection.close_reason().map_or(error.into(), anyhow::Error::from));
    }
    Ok((sending, receiving))
}

async fn answer(
    connection: &Connection,
    peer: Peer,
    dir: &Path,
    floor: Level,
) -> anyhow::Result<()> {
    let (mut sending, mut receiving) = connection.accept_bi().await?;
    let opening = frame::read(&mut receiving, MAX_OPENING_BYTES).await.inspect_err(|error| {
        if !matches!(error, FrameError::Ended) {
            refuse(connection, peer, &error.to_string());
        }
    })?;
    frame::write(&mut sending, StreamItem::Accepted, floor).await?;
    match opening {
        Opening::Logs(query) => {
            let mut lines = logs::read(dir.to_owned(), query);
            // A stream with no `End` is taken for broken.
            while let Some(line) = lines
                .next()
                .await
                .inspect_err(|cause| warnings::warn(format!("logs are missing: {cause}")))
                .map_err(anyhow::Error::msg)?
            {
                frame::write(&mut sending, StreamItem::Line(line), floor).await?;
            }
            frame::write(&mut sending, StreamItem::End, floor).await?;
            Ok(sending.finish()?)
        }
        Opening::Exec(request) => {
            let Session { input, output } = exec::start(dir.to_owned(), request);
            tokio::join!(send_all(output, sending, floor), receive_all(receiving, &input)).0
        }
    }
}

async fn send_all(
    mut queue: Receiver<impl Format>,
    mut stream: SendStream,
    floor: Level,
) -> anyhow::Result<()> {
    while let Some(next) = queue.recv().await {
        frame::write(&mut stream, next, floor).await?;
    }
    Ok(stream.finish()?)
}

async fn receive_all(mut stream: RecvStream, queue: &Sender<impl Format>) {
    while let Ok(next) = frame::read(&mut stream, MAX_CHUNK_FRAME_BYTES).await
        && queue.send(next).await.is_ok()
    {}
}

#[test]
fn what_a_stream_carries_extends_its_released_format() {
    use berth_core::format::fixtures::check;

    check::<Opening>();
    check::<StreamItem>();
}
