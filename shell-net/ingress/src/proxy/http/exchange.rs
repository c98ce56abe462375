//! One request's tries at the backends.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use berth_core::model::spec::{ProxyTerms, RetryCase};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{EXPECT, HeaderValue, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, timeout, timeout_at};

use super::bodies::{Gauge, ResponseBody, Upload};
use super::{MAX_HEAD_BYTES, OpenRequest, OwnAnswer, headers, pool};
use crate::proxy::routes::{Backend, Choice, Tries};
use crate::proxy::usage::Visit;

/// A body of known length up to this is read first, so that it can be sent again.
const MAX_KEPT_BYTES: u64 = 64 << 10;
/// Servers close idle connections after a few seconds, and a request that meets that close cannot
/// be told from one that was carried out. So a request that must not be repeated takes only a
/// connection that was used this recently.
const RECENT: Duration = Duration::from_secs(1);
const TOO_LARGE: OwnAnswer =
    OwnAnswer(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than this route allows");

struct Exchange<'a> {
    head: Parts,
    /// A streamed body is gone once it has been sent.
    body: Option<Upload>,
    gauge: Option<Arc<Gauge>>,
    terms: &'a ProxyTerms,
    /// Whether something has been sent that must not be sent twice.
    spent: bool,
}

pub(super) async fn run(
    mut request: Request<Incoming>,
    upgrades: bool,
    choice: &Choice,
    terms: &ProxyTerms,
    mut open: OpenRequest,
) -> Result<Response<ResponseBody>, OwnAnswer> {
    let client = upgrades.then(|| upgrade::on(&mut request));
    let mut exchange = Exchange::new(request, terms, &open).await?;
    let mut tries = Tries::new(choice, terms);
    let mut turn = tries
        .first()
        .ok_or(OwnAnswer(StatusCode::SERVICE_UNAVAILABLE, "no instance is healthy"))?;
    let (mut response, sender) = loop {
        let result = exchange.attempt(&turn.0).await;
        let case = result
            .as_ref()
            .map_or_else(|case| *case, |(it, _)| RetryCase::Status(it.status().as_u16()));
        match (tries.after(case, exchange.spent), result) {
            (Some(next), _) => turn = next,
            (None, Ok(answer)) => break answer,
            _ if exchange.gauge.is_some_and(|it| it.overflowed.load(Relaxed)) => {
                return Err(TOO_LARGE);
            }
            (None, Err(RetryCase::Timeout)) => {
                return Err(OwnAnswer(StatusCode::GATEWAY_TIMEOUT, "no instance answered in time"));
            }
            (None, Err(_)) => {
                return Err(OwnAnswer(StatusCode::BAD_GATEWAY, "no instance answered"));
            }
        }
    };
    *response.version_mut() = Version::HTTP_11;
    headers::strip(response.headers_mut(), |_| false);
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let client = client
            .ok_or(OwnAnswer(StatusCode::BAD_GATEWAY, "the instance switched protocols unasked"))?;
        headers::upgrade(response.headers_mut());
        let held = (open.connection.clone(), open.visit.take());
        tokio::spawn(tunnel(client, upgrade::on(&mut response), held));
        return Ok(response.map(|_| ResponseBody::own(String::new())));
    }
    let sender = exchange.gauge.is_none_or(|it| it.ended.load(Relaxed)).then_some(sender);
    Ok(response.map(|body| ResponseBody::relayed(body, sender, turn, open, terms.read_timeout)))
}

/// Carries an upgraded connection. Until it ends, it counts as an open connection and as use of its
/// workload.
async fn tunnel(
    client: OnUpgrade,
    backend: OnUpgrade,
    _held: (Arc<super::Connection>, Option<Visit>),
) -> anyhow::Result<()> {
    let (client, backend) = tokio::try_join!(client, backend)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(backend)).await?;
    Ok(())
}

impl<'a> Exchange<'a> {
    async fn new(
        request: Request<Incoming>,
        terms: &'a ProxyTerms,
        open: &OpenRequest,
    ) -> Result<Self, OwnAnswer> {
        let (mut head, body) = request.into_parts();
        let (body, gauge) = match body.size_hint().exact() {
            _ if body.is_end_stream() => (Upload::Whole(Bytes::new()), None),
            Some(length) if length > terms.max_body.0 => return Err(TOO_LARGE),
            Some(..=MAX_KEPT_BYTES) => {
                let read = timeout(terms.send_timeout, body.collect()).await;
                let read = read.or(Err(OwnAnswer(
                    StatusCode::REQUEST_TIMEOUT,
                    "the body did not come in time",
                )))?;
                head.headers.remove(EXPECT);
                (
                    Upload::Whole(
                        read.or(Err(OwnAnswer(StatusCode::BAD_REQUEST, "the body is broken")))?
                            .to_bytes(),
                    ),
                    None,
                )
            }
            length => {
                // Without this header, the body of a GET would be dropped.
                head.headers.extend(
                    length
                        .is_none()
                        .then(|| (TRANSFER_ENCODING, HeaderValue::from_static("chunked"))),
                );
                let gauge = Arc::new(Gauge::new(open.connection.clone(), terms.max_body.0));
                (Upload::Streamed(body, gauge.clone()), Some(gauge))
            }
        };
        Ok(Self { head, body: Some(body), gauge, terms, spent: false })
    }

    /// A connection from the pool that turns out to be closed costs no try.
    async fn attempt(
        &mut self,
        backend: &Backend,
    ) -> Result<(Response<Incoming>, SendRequest<Upload>), RetryCase> {
        let most = if self.is_repeatable() { pool::IDLE_TIMEOUT } else { RECENT };
        if let Some(mut sender) = backend.pool.take(most)
            && (sender.is_ready()
                || timeout(RECENT, sender.ready()).await.is_ok_and(|ready| ready.is_ok()))
        {
            match self.send(&mut sender).await {
                Err(RetryCase::Error) if !self.spent => {}
                result => return result.map(|response| (response, sender)),
            }
        }
        let mut sender = Box::pin(connect(backend, self.terms)).await?;
        self.send(&mut sender).await.map(|response| (response, sender))
    }

    fn is_repeatable(&self) -> bool {
        self.gauge.is_none() && self.head.method.is_idempotent()
    }

    async fn send(
        &mut self,
        sender: &mut SendRequest<Upload>,
    ) -> Result<Response<Incoming>, RetryCase> {
        let body = match &self.body {
            Some(Upload::Whole(bytes)) => Upload::Whole(bytes.clone()),
            _ => self.body.take().ok_or(RetryCase::Error)?,
        };
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut()) =
            (self.head.method.clone(), self.head.uri.clone());
        *request.headers_mut() = self.head.headers.clone();
        self.spent = !self.is_repeatable();
        self.gauge.iter().for_each(|gauge| gauge.stir());
        let (mut answer, sent) = (pin!(sender.try_send_request(request)), Instant::now());
        loop {
            match timeout_at(self.deadline(sent), answer.as_mut()).await {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(mut error)) => {
                    if let Some(unsent) = error.take_message() {
                        (self.body, self.spent) = (Some(unsent.into_body()), false);
                    }
                    return Err(RetryCase::Error);
                }
                Err(_) if self.deadline(sent) <= Instant::now() => return Err(RetryCase::Timeout),
                Err(_) => {}
            }
        }
    }

    /// Returns when the try times out. Each piece of an upload moves that on.
    fn deadline(&self, sent: Instant) -> Instant {
        let ProxyTerms { read_timeout, send_timeout, .. } = *self.terms;
        match &self.gauge {
            None => sent + read_timeout,
            Some(gauge) => {
                gauge.last_piece_at()
                    + if gauge.ended.load(Relaxed) { read_timeout } else { send_timeout }
            }
        }
    }
}

async fn connect(backend: &Backend, terms: &ProxyTerms) -> Result<SendRequest<Upload>, RetryCase> {
    let socket = TokioIo::new(backend.connect(terms).await?);
    let (sender, connection) = Builder::new()
        .max_buf_size(MAX_HEAD_BYTES)
        .handshake(socket)
        .await
        .or(Err(RetryCase::Error))?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}
