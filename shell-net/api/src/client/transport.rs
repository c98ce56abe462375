//! One HTTPS request to one server, and what its failure says about the change that it carried.

use std::error::Error;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use berth_base::identity::{SERVER_NAME, new_secret};
use berth_core::wire::CALL_TIMEOUT;
use bytes::Bytes;
use reqwest::{Method, RequestBuilder, Response, StatusCode, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;

use super::ClientConfig;
use super::failover::{Expected, Miss};
use crate::error::{ApiError, ErrorBody};
use crate::headers::IDEMPOTENCY_KEY;

/// This bounds TCP's and TLS's handshakes together. A frozen server's kernel still accepts a
/// connection, so such a server fails here.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a server that has taken a request may stay silent.
pub(super) const SILENCE: Duration = CALL_TIMEOUT.saturating_add(Duration::from_secs(2));

/// A request that can be sent any number of times.
pub(super) struct Call {
    pub method: Method,
    path: String,
    query: serde_json::Value,
    body: Option<Bytes>,
    /// A file that is sent as the body, from its start each time.
    pub upload: Option<PathBuf>,
    /// Only a change has a key.
    pub idempotency_key: Option<String>,
    pub wait: Expected,
    websocket: bool,
}

/// The pool of connections to one server.
#[derive(Clone)]
pub(super) struct ServerLink {
    http: reqwest::Client,
    port: u16,
}

/// A refusal is an answer too, and no other server is asked after it.
pub(super) type ServerAnswer<T> = Result<Result<T, ApiError>, Miss>;

impl Call {
    pub fn read(path: impl Into<String>, query: &impl Serialize) -> Self {
        let mut query = serde_json::json!(query);
        if let Some(fields) = query.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        let (method, path) = (Method::GET, path.into());
        let (wait, websocket) = (Expected::Work(Duration::ZERO), false);
        Self {
            method,
            path,
            query,
            body: None,
            upload: None,
            idempotency_key: None,
            wait,
            websocket,
        }
    }

    pub fn change(method: Method, path: impl Into<String>) -> Self {
        let read = Self::read(path, &serde_json::Map::new());
        Self { method, idempotency_key: Some(new_secret()), ..read }
    }

    pub fn for_websocket(self) -> Self {
        Self { websocket: true, ..self }
    }

    pub fn with_query(self, query: &impl Serialize) -> Self {
        Self { query: Self::read("", query).query, ..self }
    }

    pub fn with_body(self, body: &impl Serialize) -> Self {
        self.with_bytes(serde_json::json!(body).to_string().into())
    }

    pub fn with_bytes(self, body: Bytes) -> Self {
        Self { body: Some(body), ..self }
    }
}

impl ServerLink {
    pub fn new(config: &ClientConfig, server: SocketAddr) -> anyhow::Result<Self> {
        let authorities = reqwest::Certificate::from_pem_bundle(config.ca.as_bytes())?;
        anyhow::ensure!(!authorities.is_empty(), "`ca` holds no PEM certificate");
        let bearer = reqwest::header::HeaderValue::try_from(format!("Bearer {}", config.token));
        let mut bearer = bearer.map_err(|_| anyhow::anyhow!("`token` has a control character"))?;
        bearer.set_sensitive(true);
        let builder = reqwest::Client::builder()
            .default_headers([(reqwest::header::AUTHORIZATION, bearer)].into_iter().collect())
            .resolve(SERVER_NAME, server)
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(redirect::Policy::none())
            .no_proxy();
        let builder = authorities.into_iter().fold(builder, |b, ca| b.add_root_certificate(ca));
        Ok(Self { http: builder.build()?, port: server.port() })
    }

    pub async fn fetch<T: DeserializeOwned>(&self, call: &Call) -> ServerAnswer<T> {
        match self.open(call).await? {
            Ok(response) => decode(response).await.map(Ok),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    pub async fn fetch_bytes(&self, call: &Call) -> ServerAnswer<Bytes> {
        match self.open(call).await? {
            Ok(mut response) => Ok(Ok(whole(&mut response).await?.into())),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    /// Sends the request, and returns a successful response with its body still to read.
    pub async fn open(&self, call: &Call) -> ServerAnswer<Response> {
        let mut request = self.request(call);
        if let Some(path) = &call.upload {
            let file = tokio::fs::File::open(path).await;
            let file =
                file.map_err(|error| unsure(format!("cannot read {}: {error}", path.display())))?;
            request = request.header("content-type", "application/x-tar").body(file);
        }
        let response = within(call.wait.span() + SILENCE, request.send()).await?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(Ok(response));
        }
        let ErrorBody { error: problem } = decode(response).await?;
        if status != StatusCode::SERVICE_UNAVAILABLE {
            return Ok(Err(ApiError::of(status, problem)));
        }
        let maybe_applied = problem.maybe_applied.unwrap_or(true);
        Err(Miss { cause: problem.message, reached_a_server: true, maybe_applied })
    }

    fn request(&self, call: &Call) -> RequestBuilder {
        let url = format!("https://{SERVER_NAME}:{}/v1/{}", self.port, call.path);
        let mut request = self.http.request(call.method.clone(), url).query(&call.query);
        if let Some(key) = &call.idempotency_key {
            request = request.header(IDEMPOTENCY_KEY, key);
        }
        if call.websocket {
            request = request.header("connection", "upgrade").header("upgrade", "websocket");
            request = request.header("sec-websocket-version", "13");
            request = request.header("sec-websocket-key", generate_key());
        }
        if let Some(body) = &call.body {
            request = request.header("content-type", "application/json").body(body.clone());
        }
        request
    }
}

/// Reads the next part of a body.
pub(super) async fn chunk(
    response: &mut Response,
    silence: Duration,
) -> Result<Option<Bytes>, Miss> {
    within(silence, response.chunk()).await
}

async fn whole(response: &mut Response) -> Result<Vec<u8>, Miss> {
    let mut body = Vec::new();
    while let Some(part) = chunk(response, SILENCE).await? {
        body.extend_from_slice(&part);
    }
    Ok(body)
}

async fn decode<T: DeserializeOwned>(mut response: Response) -> Result<T, Miss> {
    let (status, body) = (response.status(), whole(&mut response).await?);
    serde_json::from_slice(&body)
        .map_err(|error| unsure(format!("its answer ({status}) is not understood: {error}")))
}

async fn within<T>(
    limit: Duration,
    step: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, Miss> {
    let result = timeout(limit, step).await.map_err(|_| unsure("it went silent".to_owned()))?;
    result.map_err(|error| {
        let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        let cause = match chain.last().map(ToString::to_string) {
            Some(cause) if !error.is_timeout() => cause,
            _ => "connecting timed out".to_owned(),
        };
        Miss { maybe_applied: !error.is_connect(), ..unsure(cause) }
    })
}

pub(super) fn unsure(cause: String) -> Miss {
    Miss { cause, reached_a_server: false, maybe_applied: true }
}
