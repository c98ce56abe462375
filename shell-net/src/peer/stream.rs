//! Bytes that the core does not carry: a server asks a node for logs, use, an exec, an image or a volume,
//! each on a connection of its own. The node learns nothing of the client.

use anyhow::Context;
use berth_base::warnings;
use berth_core::edge::HANDSHAKE_TIMEOUT;
use berth_core::format::{Format, Level};
use berth_core::model::Peer;
use berth_core::wire::MAX_WORKER_FRAME_BYTES;
use berth_host::keeper::exec::{self, Session};
use berth_host::logs::{self, Line, LogFeed, Query};
use berth_host::storage::Ticket;
use berth_host::{reach, usage};
use quinn::{Connection, RecvStream, SendStream};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::time::timeout;

use super::Peers;
use super::frame::{self, FrameError};
use super::images::ImageRequest;
use super::link::refuse;

/// This is room for any command that the API takes.
const MAX_OPENING_BYTES: usize = 2 * berth_api::exec::MAX_MESSAGE_BYTES;
const MAX_CHUNK_FRAME_BYTES: usize = 2 * exec::CHUNK_BYTES;
const MAX_REPORT_BYTES: usize = 8 << 20;
const QUEUED_LINES: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) enum Opening {
    Logs(Query),
    /// After `StreamItem::Accepted`, the command's input and output follow.
    Exec(exec::Request),
    Image(ImageRequest),
    /// Parts of the transfer follow, both ways.
    Volume(Ticket),
    /// The same, from the source of a move to its target, which asks.
    Relay(Ticket),
    /// What follows is as for an exec.
    Reach(reach::Request),
    /// One report follows.
    Usage(usage::Query),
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

pub(super) async fn ask_for_usage(
    connection: Connection,
    query: usage::Query,
    floor: Level,
) -> anyhow::Result<usage::Report> {
    let (_, mut answer) = open(&connection, Opening::Usage(query), floor).await?;
    Ok(frame::read(&mut answer, MAX_REPORT_BYTES).await?)
}

pub(super) async fn ask_for_session(
    connection: Connection,
    opening: Opening,
    floor: Level,
) -> anyhow::Result<Session> {
    let (session, inputs, outputs) = Session::new();
    converse(connection, opening, floor, (inputs, outputs), MAX_CHUNK_FRAME_BYTES)
        .await
        .map(|()| session)
}

/// Opens a stream, and leaves a task to carry the two queues over it for as long as there are answers and
/// something takes them.
pub(super) async fn converse<In: Format + Send + 'static, Out: Format + Send + 'static>(
    connection: Connection,
    opening: Opening,
    floor: Level,
    (inputs, outputs): (Receiver<In>, Sender<Out>),
    limit: usize,
) -> anyhow::Result<()> {
    let (sending, receiving) = open(&connection, opening, floor).await?;
    tokio::spawn(async move {
        let send_input = async {
            send_all(inputs, sending, floor).await.ok();
            std::future::pending().await
        };
        tokio::select! {
            () = send_input => {}
            () = outputs.closed() => {}
            () = receive_all(receiving, &outputs, limit) => {}
        }
        // The connection is closed at once, and not after the input that the other end has yet to read.
        connection.close(0u8.into(), b"");
    });
    Ok(())
}

pub(super) async fn serve(connection: Connection, peer: Peer, peers: &Peers) {
    // Closing first would discard what the asker has yet to read, so it is left to the asker.
    tokio::select! {
        _ = connection.closed() => {}
        Err(_) = answer(&connection, peer, peers) => {}
    }
}

pub(super) async fn open(
    connection: &Connection,
    opening: Opening,
    floor: Level,
) -> anyhow::Result<(SendStream, RecvStream)> {
    let (mut sending, mut receiving) = connection.open_bi().await?;
    frame::write(&mut sending, opening, floor).await?;
    let first = frame::read::<StreamItem>(&mut receiving, MAX_OPENING_BYTES);
    let late =
        || format!("the node took the connection, and gave no answer in {HANDSHAKE_TIMEOUT:?}");
    if let Err(error) = timeout(HANDSHAKE_TIMEOUT, first).await.ok().with_context(late)? {
        return Err(connection.close_reason().map_or(error.into(), anyhow::Error::from));
    }
    Ok((sending, receiving))
}

async fn answer(connection: &Connection, peer: Peer, peers: &Peers) -> anyhow::Result<()> {
    let (dir, floor) = (&peers.0.site.node_dir, peers.floor());
    let (mut sending, mut receiving) = timeout(HANDSHAKE_TIMEOUT, connection.accept_bi()).await??;
    let opening = frame::read(&mut receiving, MAX_OPENING_BYTES).await.inspect_err(|error| {
        if !matches!(error, FrameError::Ended) {
            refuse(connection, peer, &error.to_string());
        }
    })?;
    let serves = peer.is_server && !peers.connections().directory.witnesses.contains(&peer.id);
    if !serves && !matches!(opening, Opening::Image(ImageRequest::Find(_)) | Opening::Relay(_)) {
        let cause = "only a server may open a stream";
        refuse(connection, peer, cause);
        anyhow::bail!(cause);
    }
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
        Opening::Image(request) => peers.answer_for_image(peer, request, sending, receiving).await,
        Opening::Volume(ticket) => {
            peers.carry_line(peers.serve_here(ticket), sending, receiving).await
        }
        Opening::Relay(ticket) => {
            peers.carry_line(peers.relay(peer, ticket).await, sending, receiving).await
        }
        Opening::Exec(request) => {
            attend(exec::start(dir.to_owned(), request), sending, receiving, floor).await
        }
        Opening::Reach(request) => {
            attend(reach::start(&peers.meter().programs, request), sending, receiving, floor).await
        }
        Opening::Usage(query) => {
            frame::write(&mut sending, peers.meter().report(query).await, floor).await?;
            Ok(sending.finish()?)
        }
    }
}

async fn attend(
    Session { input, output }: Session,
    sending: SendStream,
    receiving: RecvStream,
    floor: Level,
) -> anyhow::Result<()> {
    tokio::join!(
        send_all(output, sending, floor),
        receive_all(receiving, &input, MAX_CHUNK_FRAME_BYTES)
    )
    .0
}

pub(super) async fn send_all(
    mut queue: Receiver<impl Format>,
    mut stream: SendStream,
    floor: Level,
) -> anyhow::Result<()> {
    while let Some(next) = queue.recv().await {
        frame::write(&mut stream, next, floor).await?;
    }
    Ok(stream.finish()?)
}

pub(super) async fn receive_all(mut stream: RecvStream, queue: &Sender<impl Format>, limit: usize) {
    while let Ok(next) = frame::read(&mut stream, limit).await
        && queue.send(next).await.is_ok()
    {}
}

#[test]
fn what_a_stream_carries_extends_its_released_format() {
    use berth_core::format::fixtures::check;

    check::<Opening>();
    check::<StreamItem>();
}
