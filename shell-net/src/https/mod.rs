//! HTTPS on a server's TCP port, and HTTP for metrics. Whoever can reach a port can connect, so the
//! number of connections is bounded, and so is every wait for a client's bytes.

mod body;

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
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

const MAX_CONNECTIONS: u64 = 4096;
const MAX_PLAIN_CONNECTIONS: u64 = 64;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// A request's head must come within this time, which also ends a connection that is idle between
/// requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The future serves until it is dropped.
pub(crate) fn serve(
    listener: std::net::TcpListener,
    identity: &Identity,
    router: Router,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let mut tls = identity.accept_clients()?;
    tls.alpn_protocols = vec![b"http/1.1".to_vec()];
    listen(listener, Some(TlsAcceptor::from(Arc::new(tls))), router, MAX_CONNECTIONS)
}

pub(crate) fn serve_plain(
    listener: std::net::TcpListener,
    router: Router,
) -> anyhow::Result<impl Future<Output = ()>> {
    listen(listener, None, router, MAX_PLAIN_CONNECTIONS)
}

fn listen(
    listener: std::net::TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    most: u64,
) -> anyhow::Result<impl Future<Output = ()>> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    // Clients must not be able to use up the files that the store needs.
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let room = Arc::new(Semaphore::new(most.min(files / 2) as usize));
    Ok(async move {
        while let Ok(place) = room.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((socket, _)) => {
                    let connection = converse(socket, tls.clone(), router.clone());
                    tokio::spawn(async move {
                        // A failed connection is its client's concern.
                        let _ = connection.await;
                        drop(place);
                    });
                }
                Err(error) => {
                    warn(format!("cannot accept an HTTPS connection: {error}"));
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    })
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
