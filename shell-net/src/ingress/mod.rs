//! Carries out the core's table of routes: the proxy, service DNS and the overlay. It has threads
//! of its own, at a lower priority, so that no load on it delays a lease's renewal.

mod certificate;
mod datagrams;
mod dns;
mod http;
mod installer;
mod lanes;
mod listen;
mod overlay;
mod routes;
mod stream;
mod tls;
mod usage;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, RwLock};

use anyhow::Context;
use berth_core::keys::SecretKey;
use berth_core::name::FullName;
use berth_core::routing::{Endpoints, Table};
use ipnet::IpNet;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::lanes::Lanes;
pub(crate) use self::overlay::{INTERFACE as OVERLAY_INTERFACE, MTU as OVERLAY_MTU};
use self::routes::Routes;
use crate::metrics::Metrics;
use crate::node::engine::Inbox;

const NICENESS: i32 = 5;
/// Each of connections and requests. Both are also held to an eighth of the limit on open files.
const MAX_OPEN: u64 = 16_384;

/// What an operator asks of a node's traffic.
#[derive(Clone, Debug, Default)]
pub struct TrafficOptions {
    pub http: Option<SocketAddr>,
    pub https: Option<SocketAddr>,
    /// The proxies in front of this one, whose forwarding headers are believed.
    pub trusted: Vec<IpNet>,
    pub dns: Option<SocketAddr>,
}

pub(crate) struct Setup {
    pub options: TrafficOptions,
    /// Where exposed ports are served.
    pub ip: IpAddr,
    pub sealing: SecretKey,
    pub wireguard: SecretKey,
    pub inbox: Inbox,
    pub metrics: Arc<Metrics>,
}

/// A node with nothing to route starts no thread for it.
pub(crate) struct Ingress {
    setup: Arc<Setup>,
    running: Option<Running>,
}

struct Running {
    runtime: Runtime,
    tables: mpsc::UnboundedSender<Table>,
    resolver: Arc<dns::Resolver>,
    _lanes: DropGuard,
}

/// What every connection needs.
struct Proxy {
    routes: RwLock<Arc<Routes>>,
    lanes: Lanes,
    metrics: Arc<Metrics>,
    trusted: Vec<IpNet>,
    connections: Arc<Semaphore>,
    requests: Arc<Semaphore>,
}

impl Ingress {
    /// It fails if it cannot listen where it is told to.
    pub fn start(setup: Setup) -> anyhow::Result<Self> {
        let TrafficOptions { http, https, dns, .. } = setup.options;
        let mut ingress = Self { setup: Arc::new(setup), running: None };
        if http.or(https).or(dns).is_some() {
            ingress.running = Some(Running::start(&ingress.setup)?);
        }
        Ok(ingress)
    }

    /// If no thread can be started, the table goes unanswered, and so is never reported installed.
    pub fn install(&mut self, table: Table) {
        if self.running.is_none() {
            let warn =
                |error| crate::node::journal::warn(format!("cannot serve routes: {error:#}"));
            self.running = Running::start(&self.setup).map_err(warn).ok();
        }
        if let Some(running) = &self.running {
            running.tables.send(table).ok();
        }
    }

    pub fn learn(&self, name: &FullName, endpoints: Endpoints) {
        if let Some(running) = &self.running {
            running.resolver.learn(name, endpoints);
        }
    }
}

impl Drop for Ingress {
    fn drop(&mut self) {
        self.running.take().into_iter().for_each(|running| running.runtime.shutdown_background());
    }
}

impl Running {
    fn start(setup: &Arc<Setup>) -> anyhow::Result<Self> {
        let stop = CancellationToken::new();
        let (_lanes, lanes) = (stop.clone().drop_guard(), Lanes::start(&stop)?);
        let runtime = Builder::new_multi_thread()
            .thread_name("berth-ingress")
            .on_thread_start(yield_to_the_node)
            .enable_all()
            .build()?;
        let room = || {
            Arc::new(Semaphore::new(MAX_OPEN.min(crate::open_files::raise_limit() / 8) as usize))
        };
        let proxy = Arc::new(Proxy {
            routes: RwLock::default(),
            lanes,
            metrics: setup.metrics.clone(),
            trusted: setup.options.trusted.clone(),
            connections: room(),
            requests: room(),
        });
        let resolver = Arc::new(dns::Resolver::new(setup.inbox.clone()));
        let (tables, queued) = mpsc::unbounded_channel();
        let started = {
            let _inside = runtime.enter();
            open(&setup.options, &proxy, &resolver)
        };
        if let Err(error) = started {
            runtime.shutdown_background();
            return Err(error);
        }
        runtime.spawn(installer::run(setup.clone(), proxy, resolver.clone(), queued));
        Ok(Self { runtime, tables, resolver, _lanes })
    }
}

/// On Linux each thread has a niceness of its own.
fn yield_to_the_node() {
    rustix::process::nice(NICENESS).ok();
}

fn open(
    options: &TrafficOptions,
    proxy: &Arc<Proxy>,
    resolver: &Arc<dns::Resolver>,
) -> anyhow::Result<()> {
    let bind =
        |address| listen::tcp_alone(address).with_context(|| format!("cannot listen on {address}"));
    if let Some(address) = options.http {
        tokio::spawn(listen::accept(bind(address)?, proxy.clone(), http::serve_plain));
    }
    if let Some(address) = options.https {
        tokio::spawn(listen::accept(bind(address)?, proxy.clone(), tls::serve));
    }
    if let Some(address) = options.dns {
        tokio::spawn(dns::serve(address, resolver.clone())?);
    }
    Ok(())
}

impl Proxy {
    fn routes(&self) -> Arc<Routes> {
        self.routes.read().expect("nothing panics under this lock").clone()
    }
}
