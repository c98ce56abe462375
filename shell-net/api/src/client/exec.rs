//! Reaching into an instance. Once a command is sent it is never sent again, so a broken
//! connection is the end of it.

use std::net::SocketAddr;
use std::time::Duration;

use axum::http::StatusCode;
use berth_core::model::FullName;
use berth_core::wire::MAX_WATCH;
use bytes::Bytes;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use reqwest::{Method, Upgraded};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::failover::Expected;
use super::transport::{Call, unsure};
use super::{Client, ClientError, NoAnswer, workload_path};
use crate::error::ApiError;
use crate::exec::{
    CHUNK_BYTES, ExecControl, ExecExit, ExecNotice, ExecQuery, HEARTBEAT, STDERR, STDIN, STDOUT,
    Tty, binary, socket_settings, text,
};
use crate::reach::{CopyQuery, ForwardQuery, RunQuery};
use crate::sandboxes::Sandbox;
use crate::top::{Top, TopQuery};

/// How long a server may take over its round of the nodes.
const MEASURING: Duration = Duration::from_secs(15);
const SILENCE: Duration = Duration::from_secs(20);
const QUEUED_MESSAGES: usize = 4;

type Socket = WebSocketStream<Upgraded>;

/// A running command, which ends when this is dropped.
pub struct Exec {
    server: SocketAddr,
    source: SplitStream<Socket>,
    input: ExecInput,
    _sender: JoinSet<()>,
}

/// The input of a running command. Each method returns false once the command is known to be gone.
#[derive(Clone)]
pub struct ExecInput(mpsc::Sender<Message>);

pub enum ExecOutput {
    Stdout(Bytes),
    Stderr(Bytes),
    /// The command has ended. Nothing follows this.
    Exit(ExecExit),
}

impl Client {
    /// Returns once the command has started.
    pub async fn exec(
        &mut self,
        workload: &FullName,
        query: &ExecQuery,
        command: Vec<String>,
        tty: Option<Tty>,
    ) -> Result<Exec, ClientError> {
        let start = ExecControl::Start { command, tty };
        self.open(Call::read(format!("{}/exec", workload_path(workload)), query), Some(start)).await
    }

    pub async fn copy(
        &mut self,
        workload: &FullName,
        query: &CopyQuery,
    ) -> Result<Exec, ClientError> {
        self.open(Call::read(format!("{}/copy", workload_path(workload)), query), None).await
    }

    pub async fn forward(
        &mut self,
        workload: &FullName,
        query: &ForwardQuery,
    ) -> Result<Exec, ClientError> {
        self.open(Call::read(format!("{}/forward", workload_path(workload)), query), None).await
    }

    /// Creates the idle workload in which a run's command is an exec.
    pub async fn prepare_run(
        &mut self,
        of: &FullName,
        query: &RunQuery,
    ) -> Result<Sandbox, ClientError> {
        let mut call =
            Call::change(Method::POST, format!("{}/run", workload_path(of))).with_query(query);
        call.wait = Expected::Work(MAX_WATCH);
        self.fetch(&call).await
    }

    pub async fn top(&mut self, query: &TopQuery) -> Result<Top, ClientError> {
        let mut call = Call::read("top", query);
        call.wait = Expected::Work(MEASURING);
        self.fetch(&call).await
    }

    async fn open(&mut self, call: Call, first: Option<ExecControl>) -> Result<Exec, ClientError> {
        let call = &call.for_websocket();
        let upgraded = self.send(call, |link| async move {
            match link.open(call).await? {
                Ok(response) => response.upgrade().await.map(Ok).map_err(|e| unsure(e.to_string())),
                Err(refusal) => Ok(Err(refusal)),
            }
        });
        let settings = Some(socket_settings());
        let (sink, source) =
            Socket::from_raw_socket(upgraded.await?, Role::Client, settings).await.split();
        let ((input, queued), mut sender) = (mpsc::channel(QUEUED_MESSAGES), JoinSet::new());
        sender.spawn(send_all(sink, queued));
        if let Some(first) = first {
            input.send(text(&first)).await.ok();
        }
        let mut exec =
            Exec { server: self.servers[0], source, input: ExecInput(input), _sender: sender };
        while exec.receive().await?.is_some() {}
        Ok(exec)
    }
}

impl Exec {
    pub fn input(&self) -> ExecInput {
        self.input.clone()
    }

    pub async fn next(&mut self) -> Result<ExecOutput, ClientError> {
        loop {
            if let Some(output) = self.receive().await? {
                return Ok(output);
            }
        }
    }

    /// Receives the next output, or `None` for the notice that the command has started.
    async fn receive(&mut self) -> Result<Option<ExecOutput>, ClientError> {
        loop {
            let message = match timeout(SILENCE, self.source.next()).await {
                Ok(Some(Ok(message))) => message,
                Ok(_) => return Err(self.broken("the connection broke")),
                Err(_) => return Err(self.broken("it went silent")),
            };
            // A kind of message that only a newer server has is skipped.
            return Ok(Some(match message {
                Message::Binary(bytes) => match bytes.first() {
                    Some(&STDOUT) => ExecOutput::Stdout(bytes.slice(1..)),
                    Some(&STDERR) => ExecOutput::Stderr(bytes.slice(1..)),
                    _ => continue,
                },
                Message::Text(json) => match serde_json::from_str(&json) {
                    Ok(ExecNotice::Started { .. }) => return Ok(None),
                    Ok(ExecNotice::Exit(exit)) => ExecOutput::Exit(exit),
                    Ok(ExecNotice::Error(problem)) if problem.code == "node_lost" => {
                        return Err(self.broken(&problem.message));
                    }
                    Ok(ExecNotice::Error(problem)) => {
                        return Err(ApiError::of(StatusCode::CONFLICT, problem).into());
                    }
                    Err(_) => continue,
                },
                _ => continue,
            }));
        }
    }

    fn broken(&self, cause: &str) -> ClientError {
        let cause = format!("{cause}, so the command is ended and may have done part of its work");
        NoAnswer { causes: [(self.server, cause)].into(), ..NoAnswer::default() }.into()
    }
}

impl ExecInput {
    /// Sends standard input. It blocks while the command does not read, so call it on a thread of
    /// its own.
    pub fn write(&self, bytes: &[u8]) -> bool {
        let send = |chunk| self.0.blocking_send(binary(STDIN, chunk)).is_ok();
        bytes.chunks(CHUNK_BYTES).all(send)
    }

    /// Ends standard input. It may block, so call it on a thread of its own.
    pub fn end(self) -> bool {
        self.0.blocking_send(text(&ExecControl::Eof)).is_ok()
    }

    /// Sends at most [`CHUNK_BYTES`] of standard input, or with no bytes its end.
    pub async fn send(&self, bytes: &[u8]) -> bool {
        let message = if bytes.is_empty() { text(&ExecControl::Eof) } else { binary(STDIN, bytes) };
        self.0.send(message).await.is_ok()
    }

    pub async fn resize(&self, rows: u16, columns: u16) -> bool {
        self.0.send(text(&ExecControl::Resize { rows, columns })).await.is_ok()
    }
}

async fn send_all(mut sink: SplitSink<Socket, Message>, mut queued: mpsc::Receiver<Message>) {
    let ping = || Some(Message::Ping(Bytes::new()));
    while let Some(message) = timeout(HEARTBEAT, queued.recv()).await.unwrap_or_else(|_| ping())
        && sink.send(message).await.is_ok()
    {}
}
