//! One kept-alive HTTP connection. It is lean, because the load shares its cores with the servers.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::ensure;
use bytes::Bytes;
use futures_util::future::{join_all, try_join_all};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, HOST, HeaderValue};
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;

/// In the certificate of each of Berth's servers.
const SERVER_NAME: &str = "server.berth.internal";
const SUBMITTERS: usize = 32;

#[derive(Clone)]
pub struct Server {
    pub address: SocketAddr,
    /// With the `Authorization` of every request.
    pub tls: Option<(TlsConnector, HeaderValue)>,
}

pub struct Call {
    method: Method,
    path: String,
    body: Bytes,
}

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    authorization: Option<HeaderValue>,
}

/// Clients that each send the next call as soon as they have an answer.
pub struct Submitters(Vec<Connection>);

#[expect(deprecated, reason = "the servers use ring too")]
pub fn trusting(ca: &str) -> TlsConnector {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.as_bytes()).unwrap()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    );
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    Arc::new(config.with_no_client_auth()).into()
}

pub async fn dial(address: SocketAddr) -> anyhow::Result<TcpStream> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

impl Call {
    pub fn new(method: Method, path: impl Into<String>, body: &Value) -> Self {
        Self { method, path: path.into(), body: body.to_string().into() }
    }

    pub fn bare(method: Method, path: impl Into<String>) -> Self {
        Self { method, path: path.into(), body: Bytes::new() }
    }
}

impl Server {
    pub async fn connect(&self) -> anyhow::Result<Connection> {
        let (socket, (tls, authorization)) = (dial(self.address).await?, self.tls.clone().unzip());
        let stream = match tls {
            Some(tls) => Either::Left(tls.connect(SERVER_NAME.try_into()?, socket).await?),
            None => Either::Right(socket),
        };
        let (sender, traffic) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(traffic);
        Ok(Connection { sender, authorization })
    }

    /// On a connection of its own.
    pub async fn send(&self, call: &Call) -> anyhow::Result<Bytes> {
        self.connect().await?.send(call).await
    }

    pub async fn json(&self, call: &Call) -> anyhow::Result<Value> {
        Ok(serde_json::from_slice(&self.send(call).await?)?)
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.json(&Call::bare(Method::GET, path)).await
    }
}

impl Connection {
    /// The body of a success.
    pub async fn send(&mut self, call: &Call) -> anyhow::Result<Bytes> {
        let mut request = Request::builder().method(&call.method).uri(&call.path);
        request = request.header(HOST, HeaderValue::from_static(SERVER_NAME));
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        self.sender.ready().await?;
        let response = self.sender.send_request(request.body(call.body.clone().into())?).await?;
        let (status, body) = (response.status(), response.collect().await?.to_bytes());
        ensure!(status.is_success(), "{}: {status} {}", call.path, String::from_utf8_lossy(&body));
        Ok(body)
    }
}

impl Submitters {
    pub async fn connect(server: &Server) -> Self {
        Self(try_join_all((0..SUBMITTERS).map(|_| server.connect())).await.unwrap())
    }

    pub async fn send_all(&mut self, calls: Vec<Call>) {
        let left = RefCell::new(calls.into_iter());
        let submit = async |connection: &mut Connection| {
            while let Some(call) = { left.borrow_mut().next() } {
                connection.send(&call).await.unwrap();
            }
        };
        join_all(self.0.iter_mut().map(submit)).await;
    }
}
