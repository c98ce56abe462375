//! A command in a running instance, over a WebSocket. The client's first message is the command,
//! so opening the socket runs nothing and is safe to retry. The command ends with the socket.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use berth_api::error::ApiError;
use berth_api::exec::{
    ExecControl, ExecExit, ExecNotice, ExecQuery, HEARTBEAT, MAX_MESSAGE_BYTES, STDERR, STDIN,
    STDOUT, Tty, binary, socket_settings, text,
};
use berth_core::model::FullName;
use berth_core::rules::status;
use berth_core::rules::status::{ExecSite, touch_interval};
use berth_core::rules::workload::LifeChange;
use berth_core::wire::{Change, Use};
use berth_host::keeper::exec::{self, End, Input, Output, Session, Size, Target};
use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use schemars::SchemaGenerator;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{Receiver, Sender};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use tokio_tungstenite::tungstenite::protocol::Role;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::caller::Caller;
use super::extract::{Named, Params};
use super::openapi::{Describe, Operation};
use super::workloads;

/// A client that is silent for this long is taken to have gone.
const SILENCE: Duration = Duration::from_secs(60);
/// One server carries at most this many execs at once.
const MAX_SOCKETS: usize = 128;
const SIGKILL: i32 = 9;

static ROOM: Semaphore = Semaphore::const_new(MAX_SOCKETS);

pub(super) struct Opened(Response);

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub(super) async fn open(
    caller: Caller,
    Named(name): Named,
    Params(query): Params<ExecQuery>,
    mut request: Request,
) -> Result<Opened, ApiError> {
    let response = create_response_with_body(&request, Body::empty).map_err(|error| {
        ApiError::invalid("not_a_websocket", format!("this route is a WebSocket: {error}"))
    })?;
    let room = ROOM.try_acquire().map_err(|_| {
        let message = format!("this server already carries {MAX_SOCKETS} commands");
        let mut error = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message);
        error.problem.maybe_applied = Some(false);
        error
    })?;
    let state = caller.read(false).await?;
    let workload = workloads::find(&state, &name)?;
    let site = status::exec_site(&state, workload, query.slot, query.resource.as_deref())?;
    let (workload, on_host) = (site.workload.clone(), site.on_host);
    caller.change(Change::Use(Use::Exec { workload, on_host })).await?;
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        let _room = room;
        let stream = TokioIo::new(upgrade.await.ok()?);
        let socket = Socket::from_raw_socket(stream, Role::Server, Some(socket_settings())).await;
        converse(socket, &caller, &site).await
    });
    Ok(Opened(response))
}

impl Describe for Request {
    fn describe(operation: &mut Operation) {
        operation.refuses(&[400]);
    }
}

impl IntoResponse for Opened {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Describe for Opened {
    fn describe(operation: &mut Operation) {
        operation.answers_empty(101);
        operation.websocket(
            SchemaGenerator::subschema_for::<ExecControl>,
            SchemaGenerator::subschema_for::<ExecNotice>,
        );
    }
}

async fn converse(socket: Socket, caller: &Caller, site: &ExecSite) -> Option<()> {
    let (mut sink, mut source) = socket.split();
    let last = match run(&mut sink, &mut source, caller, site).await {
        Ok(exit) => ExecNotice::Exit(exit?),
        Err(error) => ExecNotice::Error(error.problem),
    };
    // Closing with input unread would reset the connection, and could lose the last output.
    let drain = async { while let Ok(Some(Ok(_))) = timeout(SILENCE, source.next()).await {} };
    let mut drain = std::pin::pin!(drain);
    let farewell = async { sink.send(text(&last)).await.and(sink.close().await) };
    tokio::select! {
        biased;
        _ = farewell => drain.await,
        () = &mut drain => {}
    }
    Some(())
}

/// Runs the command, and returns how it ended, or `None` if the client has gone.
async fn run(
    sink: &mut SplitSink<Socket, Message>,
    source: &mut SplitStream<Socket>,
    caller: &Caller,
    site: &ExecSite,
) -> Result<Option<ExecExit>, ApiError> {
    let Some(first) = receive(source).await? else { return Ok(None) };
    let request = request(&first, Target { tree: site.tree })?;
    let session = caller.handle.exec(&site.member, request).await;
    let Session { input, output } = session.map_err(|error| not_started(format!("{error:#}")))?;
    let ended = tokio::select! {
        gone = pass_input(source, input) => gone.map(|()| None),
        ended = pass_output(sink, output, site) => ended,
        denied = caller.until_denied() => Err(denied),
        () = keep_active(caller, &site.workload) => Ok(None),
    };
    let (caller, workload) = (caller.clone(), site.workload.clone());
    tokio::spawn(async move { touch(&caller, &workload).await });
    ended
}

fn request(first: &Message, target: Target) -> Result<exec::Request, ApiError> {
    let ExecControl::Start { command, tty } = control(first)? else {
        return Err(invalid("the first message must be `start`"));
    };
    let terminal = tty.map(|Tty { rows, columns, term }| exec::Terminal {
        kind: term.unwrap_or_else(|| "xterm".to_owned()),
        size: Size { rows, columns },
    });
    Ok(exec::Request { target, command, terminal })
}

async fn pass_input(
    source: &mut SplitStream<Socket>,
    input: Sender<Input>,
) -> Result<(), ApiError> {
    while let Some(message) = receive(source).await? {
        let inputs = match &message {
            Message::Binary(bytes) if bytes.first() == Some(&STDIN) => {
                let chunks = bytes[1..].chunks(exec::CHUNK_BYTES);
                chunks.map(|chunk| Input::Stdin(bytes.slice_ref(chunk))).collect()
            }
            other => vec![match control(other)? {
                ExecControl::Start { .. } => return Err(invalid("a socket runs only one command")),
                ExecControl::Resize { rows, columns } => Input::Resize(Size { rows, columns }),
                ExecControl::Eof => Input::EndOfStdin,
            }],
        };
        for one in inputs {
            // A failure means that the command has ended, which its output will tell.
            input.send(one).await.ok();
        }
    }
    Ok(())
}

async fn pass_output(
    sink: &mut SplitSink<Socket, Message>,
    mut output: Receiver<Output>,
    ExecSite { member, slot, tree, .. }: &ExecSite,
) -> Result<Option<ExecExit>, ApiError> {
    loop {
        let message = match timeout(HEARTBEAT, output.recv()).await {
            // This also finds a client that went while its input was held back.
            Err(_) => Message::Ping(Bytes::new()),
            Ok(Some(Output::Started)) => {
                let (node, epoch) = (member.name.to_string(), tree.epoch.0);
                text(&ExecNotice::Started { node, slot: *slot, epoch })
            }
            Ok(Some(Output::Stdout(bytes))) => binary(STDOUT, &bytes),
            Ok(Some(Output::Stderr(bytes))) => binary(STDERR, &bytes),
            Ok(Some(Output::Ended(end))) => return exit(end).map(Some),
            Ok(None) => {
                let message = format!("the connection to {} broke", member.name);
                return Err(ApiError::new(StatusCode::BAD_GATEWAY, "node_lost", message));
            }
        };
        if sink.send(message).await.is_err() {
            return Ok(None);
        }
    }
}

fn exit(end: End) -> Result<ExecExit, ApiError> {
    let killed = |signal, message| ExecExit { code: 128 + signal, signal: Some(signal), message };
    Ok(match end {
        End::Code(code) => ExecExit { code, signal: None, message: None },
        End::Signal(signal) => killed(signal, None),
        End::WithTree => killed(SIGKILL, Some("the command ended with its instance".to_owned())),
        End::NotStarted(cause) => return Err(not_started(cause)),
    })
}

/// Keeps putting off the workload's idle time-out, since an open exec counts as use. It never
/// returns.
async fn keep_active(caller: &Caller, workload: &FullName) {
    loop {
        sleep(touch_interval(touch(caller, workload).await)).await;
    }
}

/// Restarts the workload's idle time-out, and returns its length. A workload that has none is not
/// worth a write.
async fn touch(caller: &Caller, workload: &FullName) -> Option<Duration> {
    let caller = caller.anew().await.ok()?;
    let idle_timeout =
        caller.read(true).await.ok()?.workloads.named(workload)?.spec().expiry.idle_timeout?;
    caller.change(Change::Life(workload.clone(), LifeChange::Touch)).await.ok();
    Some(idle_timeout)
}

/// Receives the next text or binary message, unless the client has gone.
async fn receive(source: &mut SplitStream<Socket>) -> Result<Option<Message>, ApiError> {
    loop {
        return match timeout(SILENCE, source.next()).await {
            Ok(Some(Ok(message @ (Message::Text(_) | Message::Binary(_))))) => Ok(Some(message)),
            Ok(Some(Ok(_))) => continue,
            Ok(Some(Err(Error::Capacity(_)))) => {
                Err(invalid(format!("a message may have at most {MAX_MESSAGE_BYTES} bytes")))
            }
            Ok(Some(Err(_)) | None) | Err(_) => Ok(None),
        };
    }
}

fn control(message: &Message) -> Result<ExecControl, ApiError> {
    let Message::Text(text) = message else {
        return Err(invalid("a binary message comes after `start`, and begins with the byte 0"));
    };
    serde_json::from_str(text).map_err(|error| invalid(format!("not the JSON expected: {error}")))
}

fn invalid(message: impl ToString) -> ApiError {
    ApiError::invalid("invalid_message", message)
}

fn not_started(cause: String) -> ApiError {
    ApiError::new(StatusCode::CONFLICT, "not_started", format!("cannot run the command: {cause}"))
}
