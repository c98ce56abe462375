//! HTTPS on a server's TCP port, and HTTP for metrics. Whoever can reach a port can connect, so the
//! number of connections is bounded, and so is every wait for a client's bytes.

mod body;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use berth_base::identity::Identity;
use berth_base::warnings::warn;
use hyper::Request;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

const MAX_CONNECTIONS: u64 = 4096;
const MAX_PLAIN_CONNECTIONS: usize = 64;
const THREADS: usize = 2;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A request's head must come within this time, which also ends a connection that is idle between
/// requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves clients on threads of their own, so that none of their work is ever in line before the
/// core's or a peer's. It serves until the future is dropped.
pub(crate) fn serve_apart(
    listener: std::net::TcpListener,
    identity: &Identity,
    router: Router,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let mut runtime = Builder::new_multi_thread();
    runtime.worker_threads(THREADS).thread_name("berth-api").enable_all();
    let runtime = Apart(Some(runtime.build()?));
    let handle = runtime.0.as_ref().expect("it was just made").handle().clone();
    let _within = handle.enter();
    let serving = handle.spawn(serve(listener, identity, router)?);
    Ok(async move {
        let _runtime = runtime;
        serving.await.ok();
    })
}

/// A runtime that can be dropped inside another.
struct Apart(Option<Runtime>);

impl Drop for Apart {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// The future serves until it is dropped.
pub(crate) fn serve(
    listener: std::net::TcpListener,
    identity: &Identity,
    router: Router,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let mut tls = identity.accept_clients()?;
    tls.alpn_protocols = vec![b"http/1.1".to_vec()];
    let (tls, listener) = (TlsAcceptor::from(Arc::new(tls)), unblocked(listener)?);
    // Clients must not be able to use up the files that the store needs.
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS.min(files / 2) as usize));
    Ok(async move {
        while let Ok(place) = room.clone().acquire_owned().await {
            let connection = converse(accept(&listener).await, Some(tls.clone()), router.clone());
            // A failed connection is its client's concern.
            tokio::spawn(async move { (connection.await.ok(), drop(place)) });
        }
    })
}

/// Every answer here takes no time, so a connection that has been open for long is idle. The oldest
/// makes way for a new one, and a health check never waits.
pub(crate) fn serve_plain(
    listener: std::net::TcpListener,
    router: Router,
) -> anyhow::Result<impl Future<Output = ()>> {
    let (listener, mut open) = (unblocked(listener)?, VecDeque::new());
    Ok(async move {
        loop {
            let connection = converse(accept(&listener).await, None, router.clone());
            open.retain(|task: &AbortOnDropHandle<_>| !task.is_finished());
            open.drain(..(open.len() + 1).saturating_sub(MAX_PLAIN_CONNECTIONS));
            open.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
        }
    })
}

fn unblocked(listener: std::net::TcpListener) -> std::io::Result<TcpListener> {
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(error) => warn(format!("cannot accept a connection: {error}")),
        }
        sleep(ACCEPT_PAUSE).await;
    }
}

async fn converse(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
) -> anyhow::Result<()> {
    socket.set_nodelay(true)?;
    // A client that vanishes while it follows a quiet log would otherwise keep its place for ever.
    rustix::net::sockopt::set_socket_keepalive(&socket, true)?;
    let stream = match tls {
        Some(tls) => Either::Left(timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await??),
        None => Either::Right(socket),
    };
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_buf_size(MAX_HEADER_BYTES);
    // The body is guarded here and not in a layer of the router, which would copy itself and all
    // within it for each request.
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |request: Request<_>| router.call(request.map(body::guarded)));
    let connection = http.serve_connection(TokioIo::new(stream), service);
    Ok(connection.with_upgrades().await?)
}
