//! One request's tries at the backends.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use berth_core::model::spec::{Protocol, ProxyTerms, RetryCase};
use bytes::Bytes;
use futures_util::future::{Either, select};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::client::conn::TrySendError;
use hyper::header::{HeaderValue, TRANSFER_ENCODING, UPGRADE};
use hyper::http::request::Parts;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::bodies::{Download, Gauge, ResponseBody, Upload};
use super::headers::{self, Client};
use super::pool::{self, Link};
use super::request::OwnAnswer::Refusal;
use super::request::{Account, OpenRequest, OwnAnswer};
use super::wire::Asides;
use crate::proxy::routes::{Backend, Route, Tries, Turn};

/// A body of known length up to this is read first, so that it can be sent again.
const MAX_KEPT_BYTES: u64 = 64 << 10;
/// Servers close idle connections after a few seconds, and a request that meets that close cannot
/// be told from one that was carried out. So a request that must not be repeated takes only a
/// connection that was used this recently.
const RECENT: Duration = Duration::from_secs(1);
const TOO_LARGE: OwnAnswer =
    Refusal(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than this route allows");

struct Exchange<'a> {
    head: Parts,
    /// A streamed body is gone once it has been sent.
    body: Option<Upload>,
    gauge: Option<Arc<Gauge>>,
    is_http2: bool,
    /// Where interim answers go, if the client can be sent any.
    asides: Option<&'a Arc<Asides>>,
    /// Whether something has been sent that must not be sent twice.
    spent: bool,
}

type Answered = (Response<Incoming>, Link, Turn);

pub(super) async fn run(
    mut request: Request<Incoming>,
    client: Client,
    mut route: Arc<Route>,
    open: OpenRequest,
    account: &mut Account,
) -> Result<Response<ResponseBody>, OwnAnswer> {
    let upgraded = client.upgrades.then(|| upgrade::on(&mut request));
    let is_forwarded = route.owners.is_some();
    let mut exchange = Exchange::new(request, client, &route, &open).await?;
    let (mut response, link, turn) = loop {
        if let Some(answered) = exchange.try_route(&route).await? {
            break answered;
        }
        // A request that was made ready for an owner must not go to an instance, nor the reverse.
        let later = Box::pin(open.visit.next_route(&route, account.began)).await;
        let later = later.filter(|it| it.owners.is_some() == is_forwarded);
        route = later.ok_or(Refusal(StatusCode::SERVICE_UNAVAILABLE, "no instance is healthy"))?;
    };
    let gauge = exchange.gauge;
    account.entry.iter_mut().for_each(|it| it.line().backend = Some(turn.0.address));
    *response.version_mut() = Version::HTTP_11;
    let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let protocol = switches.then(|| response.headers().get(UPGRADE).cloned());
    headers::strip(response.headers_mut(), |_| false);
    if let Some(protocol) = protocol {
        let (upgraded, protocol) = upgraded
            .zip(protocol)
            .ok_or(Refusal(StatusCode::BAD_GATEWAY, "the instance switched protocols unasked"))?;
        headers::upgrade(response.headers_mut(), protocol);
        tokio::spawn(tunnel(upgraded, upgrade::on(&mut response), (link, turn, open)));
        return Ok(response.map(|_| ResponseBody::own(String::new())));
    }
    let read_timeout = route.terms.read_timeout;
    Ok(response.map(|body| Download::begin(body, (link, turn, open), gauge, read_timeout)))
}

/// Carries an upgraded connection. Until it ends, it counts as an open request.
async fn tunnel(
    client: OnUpgrade,
    backend: OnUpgrade,
    _held: (Link, Turn, OpenRequest),
) -> anyhow::Result<()> {
    let (client, backend) = tokio::try_join!(client, backend)?;
    tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(backend)).await?;
    Ok(())
}

impl<'a> Exchange<'a> {
    async fn new(
        request: Request<Incoming>,
        client: Client,
        route: &Route,
        open: &'a OpenRequest,
    ) -> Result<Self, OwnAnswer> {
        let ((mut head, body), terms) = (request.into_parts(), &route.terms);
        let is_http2 = route.protocol == Protocol::Http2 && !client.upgrades;
        let (body, gauge) = match body.size_hint().exact() {
            _ if body.is_end_stream() => (Upload::Whole(Bytes::new()), None),
            Some(length) if length > terms.max_body.0 => return Err(TOO_LARGE),
            // Over HTTP/2, trailers may follow a body of known length.
            Some(..=MAX_KEPT_BYTES) if !is_http2 => {
                let read = Box::pin(timeout(terms.send_timeout, body.collect())).await;
                let read = read.or(Err(Refusal(
                    StatusCode::REQUEST_TIMEOUT,
                    "the body did not come in time",
                )))?;
                let read = read.or(Err(Refusal(StatusCode::BAD_REQUEST, "the body is broken")))?;
                open.connection.asides.expect_body(false);
                (Upload::Whole(read.to_bytes()), None)
            }
            length => {
                // Without this header, the body of a GET would be dropped.
                let chunked = (TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
                head.headers.extend((length.is_none() && !is_http2).then_some(chunked));
                let gauge = Arc::new(Gauge::new(open.connection.clone(), terms.max_body.0));
                (Upload::Streamed(body, gauge.clone()), Some(gauge))
            }
        };
        if is_http2 {
            headers::for_http2(&mut head)
                .ok_or(Refusal(StatusCode::BAD_REQUEST, "the host is broken"))?;
        }
        let asides = (client.version == Version::HTTP_11).then_some(&open.connection.asides);
        Ok(Self { head, body: Some(body), gauge, is_http2, asides, spent: false })
    }

    /// Returns `None` if the route has no backend to try.
    async fn try_route(&mut self, route: &Route) -> Result<Option<Answered>, OwnAnswer> {
        let choice = route.owners.as_ref().map_or(&route.backends, |[http, _]| http);
        let mut tries = Tries::new(choice, &route.terms);
        let Some(mut turn) = tries.first() else { return Ok(None) };
        loop {
            let result = self.attempt(&turn.0, &route.terms).await;
            let case = result
                .as_ref()
                .map_or_else(|case| *case, |(it, _)| RetryCase::Status(it.status().as_u16()));
            match (tries.after(case, self.spent), result) {
                (Some(next), _) => turn = next,
                (None, Ok((response, link))) => return Ok(Some((response, link, turn))),
                _ if self.gauge.as_ref().is_some_and(|it| it.overflowed.load(Relaxed)) => {
                    return Err(TOO_LARGE);
                }
                (None, Err(RetryCase::Timeout)) => {
                    return Err(Refusal(
                        StatusCode::GATEWAY_TIMEOUT,
                        "no instance answered in time",
                    ));
                }
                (None, Err(_)) => {
                    return Err(Refusal(StatusCode::BAD_GATEWAY, "no instance answered"));
                }
            }
        }
    }

    /// A connection from the pool that turns out to be closed costs no try.
    async fn attempt(
        &mut self,
        backend: &Backend,
        terms: &ProxyTerms,
    ) -> Result<(Response<Incoming>, Link), RetryCase> {
        let most = if self.is_repeatable() { pool::IDLE_TIMEOUT } else { RECENT };
        if let Some(mut link) = backend.pool.take(self.is_http2, most)
            && is_ready(&mut link).await
        {
            let case = match self.send(&mut link, terms).await {
                Ok(response) => return Ok((response, link)),
                Err(case) => case,
            };
            backend.pool.discard(&link);
            if self.spent || case != RetryCase::Error {
                return Err(case);
            }
        }
        let mut link = Box::pin(pool::connect(backend, terms, self.is_http2)).await?;
        Box::pin(self.send(&mut link, terms)).await.map(|response| (response, link))
    }

    fn is_repeatable(&self) -> bool {
        self.gauge.is_none() && self.head.method.is_idempotent()
    }

    async fn send(
        &mut self,
        link: &mut Link,
        terms: &ProxyTerms,
    ) -> Result<Response<Incoming>, RetryCase> {
        let body = match &self.body {
            Some(Upload::Whole(bytes)) => Upload::Whole(bytes.clone()),
            _ => self.body.take().ok_or(RetryCase::Error)?,
        };
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut(), *request.version_mut()) =
            (self.head.method.clone(), self.head.uri.clone(), self.head.version);
        *request.headers_mut() = self.head.headers.clone();
        self.spent = !self.is_repeatable();
        self.gauge.iter().for_each(|gauge| gauge.stir());
        match link {
            Link::Own(link) => {
                self.asides
                    .into_iter()
                    .for_each(|asides| pass_interim_on(&mut request, asides.clone()));
                let answer = link.sender.try_send_request(request);
                self.await_answer(answer, link.timer.as_mut(), terms).await
            }
            Link::Shared(link) => {
                let answer = link.sender.clone().try_send_request(request);
                let mut timer = Box::pin(sleep(terms.read_timeout));
                Box::pin(self.await_answer(answer, timer.as_mut(), terms)).await
            }
        }
    }

    async fn await_answer(
        &mut self,
        answer: impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Upload>>>>,
        mut timer: Pin<&mut Sleep>,
        terms: &ProxyTerms,
    ) -> Result<Response<Incoming>, RetryCase> {
        let (mut answer, sent) = (pin!(answer), Instant::now());
        let answered = loop {
            timer.as_mut().reset(self.deadline(sent, terms));
            match select(answer.as_mut(), timer.as_mut()).await {
                Either::Left((answered, _)) => break answered,
                _ if self.deadline(sent, terms) <= Instant::now() => {
                    return Err(RetryCase::Timeout);
                }
                _ => {}
            }
        };
        answered.map_err(|mut error| {
            if let Some(unsent) = error.take_message() {
                (self.body, self.spent) = (Some(unsent.into_body()), false);
            }
            RetryCase::Error
        })
    }

    /// Returns when the try times out. Each piece of an upload moves that on.
    fn deadline(&self, sent: Instant, terms: &ProxyTerms) -> Instant {
        match &self.gauge {
            None => sent + terms.read_timeout,
            // A stream of HTTP/2 may be silent for as long in either direction.
            Some(gauge) if self.is_http2 || gauge.ended.load(Relaxed) => {
                gauge.last_piece_at() + terms.read_timeout
            }
            Some(gauge) => gauge.last_piece_at() + terms.send_timeout,
        }
    }
}

async fn is_ready(link: &mut Link) -> bool {
    let Link::Own(link) = link else { return true };
    link.sender.is_ready()
        || Box::pin(timeout(RECENT, link.sender.ready())).await.is_ok_and(|ready| ready.is_ok())
}

/// hyper's server sends 100 by itself, when the body is first read.
fn pass_interim_on(request: &mut Request<Upload>, asides: Arc<Asides>) {
    hyper::ext::on_informational(request, move |interim| {
        if interim.status() != StatusCode::CONTINUE {
            asides.add_interim(interim.status(), interim.headers());
        }
    });
}
