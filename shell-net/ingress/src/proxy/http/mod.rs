//! HTTP/1.1, HTTP/2 and WebSocket, routed by host. Instances are spoken to in HTTP/1.1.

mod bodies;
mod exchange;
mod headers;
mod pool;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use berth_core::model::spec::Protocol;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;

pub(crate) use pool::IdleConnections;

use super::Proxy;
use super::accept::Accepted;
use super::usage::Visit;
use bodies::ResponseBody;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_STREAMS: u32 = 100;
/// HTTP/2 may buffer this much of one connection's bodies.
const WINDOW_BYTES: u32 = 256 << 10;
/// A connection is looked at this often, and must have sent its first request by the first look.
const LOOK_INTERVAL: Duration = Duration::from_secs(10);
/// A connection may be idle this long between requests, a slow head included. That is longer than
/// load balancers keep a connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);

struct Connection {
    proxy: Arc<Proxy>,
    client: SocketAddr,
    /// The client's IP, as a header value.
    client_ip: HeaderValue,
    /// The name in the client's hello, if the connection came over TLS.
    server_name: Option<String>,
    /// This count grows with each request, and each piece of a body.
    progress: AtomicU64,
    open_requests: AtomicUsize,
    /// The seconds for which an open request may rightly make no progress.
    patience: AtomicU64,
    _place: OwnedSemaphorePermit,
}

/// This stands for a request until its answer has been sent.
struct OpenRequest {
    connection: Arc<Connection>,
    visit: Option<Visit>,
    _place: OwnedSemaphorePermit,
}

/// An answer that the proxy gives by itself, with no backend.
struct OwnAnswer(StatusCode, &'static str);

pub(crate) async fn serve_plain(
    proxy: Arc<Proxy>,
    Accepted { socket, address, place }: Accepted,
) -> io::Result<()> {
    serve(proxy, socket, address, None, place).await
}

pub(super) async fn serve(
    proxy: Arc<Proxy>,
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    client: SocketAddr,
    server_name: Option<String>,
    place: OwnedSemaphorePermit,
) -> io::Result<()> {
    let client_ip = client.ip().to_string().try_into().map_err(io::Error::other)?;
    let (progress, open_requests, patience) = Default::default();
    let connection = Arc::new(Connection {
        proxy,
        client,
        client_ip,
        server_name,
        progress,
        open_requests,
        patience,
        _place: place,
    });
    let own = connection.clone();
    let service = service_fn(move |request| {
        let connection = own.clone();
        async move {
            let answer = connection.clone().answer(request).await;
            let answer = answer.unwrap_or_else(OwnAnswer::into_response);
            (connection.proxy.count_answer)(answer.status().as_u16());
            Ok::<_, Infallible>(answer)
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(MAX_HEAD_BYTES).header_read_timeout(None).writev(false);
    builder
        .http2()
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .initial_connection_window_size(WINDOW_BYTES)
        .initial_stream_window_size(WINDOW_BYTES)
        .max_send_buf_size(MAX_HEAD_BYTES);
    let serving = pin!(builder.serve_connection_with_upgrades(TokioIo::new(socket), service));
    tokio::select! {
        biased;
        served = serving => served.map_err(io::Error::other),
        () = connection.stalls() => Err(io::ErrorKind::TimedOut.into()),
    }
}

impl Connection {
    async fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> Result<Response<ResponseBody>, OwnAnswer> {
        self.progress.fetch_add(1, Relaxed);
        if request.method() == Method::CONNECT {
            return Err(OwnAnswer(StatusCode::METHOD_NOT_ALLOWED, "this is not a forward proxy"));
        }
        // The parser's own limit only bounds its buffer, and lets a larger head pass if it arrives
        // in one read.
        let fields =
            request.headers().iter().map(|(name, value)| name.as_str().len() + value.len());
        if fields.sum::<usize>() > MAX_HEAD_BYTES {
            return Err(OwnAnswer(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "the limit is 64 KiB",
            ));
        }
        let routes = self.proxy.routes();
        let host = headers::host(&request)
            .ok_or(OwnAnswer(StatusCode::BAD_REQUEST, "a request names one host"))?;
        if self.server_name.as_ref().is_some_and(|name| *name != host) {
            return Err(OwnAnswer(
                StatusCode::MISDIRECTED_REQUEST,
                "this connection is for another host",
            ));
        }
        let route =
            routes.hosts.get(&*host).filter(|route| route.protocol == Protocol::Http).cloned();
        let route =
            route.ok_or(OwnAnswer(StatusCode::NOT_FOUND, "no workload has this hostname"))?;
        let relayed = request
            .headers()
            .get(headers::RELAY)
            .is_some_and(|key| routes.is_relay_key(key.as_bytes()));
        let relay_key = route.owners.as_ref().and(routes.relay_key.as_deref());
        let trusted =
            relayed || self.proxy.trusted.iter().any(|net| net.contains(&self.client.ip()));
        let upgrades = headers::forward(&mut request, &self, trusted, relay_key);
        drop(routes);
        let choice = match &route.owners {
            None => &route.backends,
            Some([owners, _]) if !relayed => owners,
            Some(_) => {
                return Err(OwnAnswer(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "this hostname's routes are moving",
                ));
            }
        };
        let place = self.proxy.requests.clone().try_acquire_owned();
        let place = place.or(Err(OwnAnswer(
            StatusCode::SERVICE_UNAVAILABLE,
            "the proxy has too many open requests",
        )))?;
        let longest = (route.terms.read_timeout + route.terms.send_timeout) * route.terms.tries;
        self.patience.fetch_max(longest.as_secs() + 1, Relaxed);
        self.open_requests.fetch_add(1, Relaxed);
        exchange::run(
            request,
            upgrades,
            choice,
            &route.terms,
            OpenRequest { connection: self, visit: route.visit(), _place: place },
        )
        .await
    }

    /// Returns once the connection has made no progress for too long. One slow timer for the
    /// connection costs less than one for each request.
    async fn stalls(&self) {
        let (mut seen, mut since) = (0, Instant::now());
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let limit = match (self.progress.load(Relaxed), self.open_requests.load(Relaxed)) {
                (0, _) => return,
                (progress, _) if progress != seen => {
                    (seen, since) = (progress, Instant::now());
                    continue;
                }
                (_, 0) => IDLE_TIMEOUT,
                _ => Duration::from_secs(self.patience.load(Relaxed)),
            };
            if since.elapsed() >= limit {
                return;
            }
        }
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.connection.open_requests.fetch_sub(1, Relaxed);
        self.connection.progress.fetch_add(1, Relaxed);
    }
}

impl OwnAnswer {
    fn into_response(self) -> Response<ResponseBody> {
        let mut response = Response::new(ResponseBody::own(format!("{}: {}\n", self.0, self.1)));
        *response.status_mut() = self.0;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        response
    }
}
