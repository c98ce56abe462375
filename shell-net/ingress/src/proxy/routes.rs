//! A table as the proxy looks things up in it, and the choice of a backend for each try.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use berth_base::identity::sha256;
use berth_core::model::spec::{Protocol, ProxyTerms, RetryCase};
use berth_core::state::routing::Socket;
use rustls::ServerConfig;
use tokio::net::TcpStream;

use super::http::IdleConnections;
use super::usage::{TrafficUsage, Visit};

/// This is short, so that a machine which is gone costs little of a request's time.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A backend that took no connection is tried last for this long.
const SHUNNED_FOR: Duration = Duration::from_secs(1);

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

pub(crate) struct Choice {
    backends: Vec<Arc<Backend>>,
    next: AtomicUsize,
}

/// One address that traffic is passed to. It is carried over from one table to the next.
pub(crate) struct Backend {
    pub address: SocketAddr,
    pub pool: IdleConnections,
    pub withdrawn: AtomicBool,
    busy: AtomicUsize,
    shunned: AtomicBool,
    shunned_until: Mutex<Instant>,
}

/// One try's use of a backend. While it lasts, the backend is not reported withdrawn.
pub(crate) struct Turn(pub Arc<Backend>);

/// The tries of one request or connection. Each is at another backend.
pub(crate) struct Tries<'a> {
    choice: &'a Choice,
    terms: &'a ProxyTerms,
    first: usize,
    made: Vec<usize>,
    began: Instant,
}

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

impl Choice {
    pub fn new(backends: Vec<Arc<Backend>>) -> Self {
        Self { backends, next: AtomicUsize::new(0) }
    }

    pub fn tries<'a>(&'a self, terms: &'a ProxyTerms) -> Tries<'a> {
        Tries {
            choice: self,
            terms,
            first: self.next.fetch_add(1, Relaxed),
            made: Vec::new(),
            began: Instant::now(),
        }
    }
}

impl Tries<'_> {
    pub fn first(&mut self) -> Option<Turn> {
        let backends = &self.choice.backends;
        let order = (0..backends.len()).map(|step| self.first.wrapping_add(step) % backends.len());
        let mut left =
            order.filter(|at| !self.made.contains(at) && !backends[*at].withdrawn.load(Relaxed));
        let at = left.clone().find(|&at| !backends[at].is_shunned()).or_else(|| left.next())?;
        self.made.push(at);
        backends[at].busy.fetch_add(1, Relaxed);
        Some(Turn(backends[at].clone()))
    }

    /// Picks the backend for a retry, if the terms allow one. `repeats` means that the last try
    /// sent something that must not be sent twice.
    pub fn after(&mut self, case: RetryCase, repeats: bool) -> Option<Turn> {
        self.terms
            .allows_retry(case, self.made.len() as u32, self.began.elapsed(), repeats)
            .then(|| self.first())?
    }
}

impl Backend {
    pub fn new(address: SocketAddr) -> Self {
        let (withdrawn, busy, shunned) = Default::default();
        Self {
            address,
            pool: IdleConnections::default(),
            withdrawn,
            busy,
            shunned,
            shunned_until: Mutex::new(Instant::now()),
        }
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
        if result.is_err() {
            *self.shunned_until.lock().expect("nothing panics under this lock") =
                Instant::now() + SHUNNED_FOR;
        }
        self.shunned.store(result.is_err(), Relaxed);
        result
    }

    fn is_shunned(&self) -> bool {
        let lasts =
            || Instant::now() < *self.shunned_until.lock().expect("nothing panics under this lock");
        self.shunned.load(Relaxed) && (lasts() || !self.shunned.swap(false, Relaxed))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.busy.fetch_sub(1, Relaxed);
    }
}
