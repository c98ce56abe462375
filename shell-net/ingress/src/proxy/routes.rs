//! A table as the proxy looks things up in it, and the backends among which the core chooses.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use berth_base::clock;
use berth_base::identity::sha256;
use berth_core::edge::{self, Standing};
use berth_core::model::spec::{Protocol, ProxyTerms, RetryCase};
use berth_core::state::routing::Socket;
use rustls::ServerConfig;
use tokio::net::TcpStream;

use super::http::IdleConnections;
use super::usage::{TrafficUsage, Visit};

/// This is short, so that a machine which is gone costs little of a request's time.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Routes {
    pub hosts: HashMap<String, Arc<Route>>,
    pub sockets: HashMap<Socket, Arc<Route>>,
    /// The key by which proxies know each other, in base64.
    pub relay_key: Option<String>,
}

pub(crate) struct Route {
    pub protocol: Protocol,
    pub terms: ProxyTerms,
    pub backends: Choice,
    /// If this proxy does not have the route's backends, these are the HTTP and the TLS listeners
    /// of the proxies that do.
    pub owners: Option<[Choice; 2]>,
    pub tls: TlsHandling,
    /// This is kept only if the route's workload has an idle time-out.
    pub usage: Option<Arc<TrafficUsage>>,
}

/// What the proxy does with a route's TLS.
#[derive(Clone)]
pub(crate) enum TlsHandling {
    PassesThrough,
    Here(Arc<ServerConfig>),
    /// TLS should end here, but there is no certificate.
    Broken,
}

pub(crate) type Choice = edge::Choice<Backend>;

/// One address that traffic is passed to. It is carried over from one table to the next.
pub(crate) struct Backend {
    pub address: SocketAddr,
    pub pool: IdleConnections,
    pub standing: Standing,
    busy: AtomicUsize,
}

/// One try's use of a backend. While it lasts, the backend is not reported withdrawn.
pub(crate) struct Turn(pub Arc<Backend>);

/// The tries of one request or connection. Each is at another backend.
pub(crate) struct Tries<'a>(edge::Tries<'a, Backend>);

impl Routes {
    /// It compares digests, so the time that it takes gives nothing of the key away.
    pub fn is_relay_key(&self, given: &[u8]) -> bool {
        self.relay_key.as_ref().is_some_and(|key| sha256(key.as_bytes()) == sha256(given))
    }
}

impl Route {
    pub fn visit(&self) -> Option<Visit> {
        self.usage.as_ref().map(TrafficUsage::visit)
    }
}

impl<'a> Tries<'a> {
    pub fn new(choice: &'a Choice, terms: &'a ProxyTerms) -> Self {
        Self(choice.tries(terms, clock::monotonic()))
    }

    pub fn first(&mut self) -> Option<Turn> {
        self.0.first().map(Turn::new)
    }

    /// Picks the backend for a retry, if the terms allow one. `repeats` means that the last try
    /// sent something that must not be sent twice.
    pub fn after(&mut self, case: RetryCase, repeats: bool) -> Option<Turn> {
        self.0.after(case, repeats, clock::monotonic()).map(Turn::new)
    }
}

impl edge::Backend for Backend {
    fn standing(&self) -> &Standing {
        &self.standing
    }
}

impl Backend {
    pub fn new(address: SocketAddr) -> Self {
        let (pool, standing, busy) = Default::default();
        Self { address, pool, standing, busy }
    }

    pub fn is_busy(&self) -> bool {
        self.busy.load(Relaxed) > 0
    }

    pub async fn connect(&self, terms: &ProxyTerms) -> Result<TcpStream, RetryCase> {
        let connecting = async {
            let socket = TcpStream::connect(self.address).await?;
            socket.set_nodelay(true)?;
            rustix::net::sockopt::set_socket_keepalive(&socket, true)?;
            io::Result::Ok(socket)
        };
        let result =
            tokio::time::timeout(CONNECT_TIMEOUT.min(terms.send_timeout), connecting).await;
        let result =
            result.map_or(Err(RetryCase::Timeout), |result| result.or(Err(RetryCase::Error)));
        match result {
            Ok(_) => self.standing.connected(),
            Err(_) => self.standing.failed_to_connect(clock::monotonic()),
        }
        result
    }
}

impl Turn {
    fn new(backend: &Arc<Backend>) -> Self {
        backend.busy.fetch_add(1, Relaxed);
        Self(backend.clone())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.busy.fetch_sub(1, Relaxed);
    }
}
