//! Carries out the core's table of routes: the proxy, service DNS and the overlay. It has threads
//! of its own, at a lower priority, so that no load on it delays a lease's renewal.

mod dns;
mod installer;
mod listen;
mod overlay;
mod proxy;
pub mod setup;

use std::sync::{Arc, RwLock};

use anyhow::Context;
use berth_core::model::FullName;
use berth_core::wire::{Endpoints, RouteTable};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};

use proxy::lanes::{Lanes, yield_to_the_node};
use proxy::{Proxy, accept, http, tls};
use setup::{Setup, TrafficOptions};

/// At most this many connections, and this many requests, are open. Each is also kept to an eighth
/// of the limit on open files.
const MAX_OPEN: u64 = 16_384;

/// A node with nothing to route starts no thread for it.
pub struct Ingress {
    setup: Arc<Setup>,
    running: Option<Running>,
}

struct Running {
    runtime: Runtime,
    tables: mpsc::UnboundedSender<RouteTable>,
    resolver: Arc<dns::Resolver>,
    _lanes: DropGuard,
}

impl Ingress {
    /// Starts the listeners that the options name, and fails if one cannot be bound.
    pub fn start(setup: Setup) -> anyhow::Result<Self> {
        let TrafficOptions { http, https, dns, .. } = setup.options;
        let mut ingress = Self { setup: Arc::new(setup), running: None };
        if http.or(https).or(dns).is_some() {
            ingress.running = Some(Running::start(&ingress.setup)?);
        }
        Ok(ingress)
    }

    /// If no thread can be started, the table goes unanswered, and so is never reported installed.
    pub fn install(&mut self, table: RouteTable) {
        if self.running.is_none() {
            let warn =
                |error| berth_base::warnings::warn(format!("cannot serve routes: {error:#}"));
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
            Arc::new(Semaphore::new(
                MAX_OPEN.min(berth_base::open_files::raise_limit() / 8) as usize
            ))
        };
        let proxy = Arc::new(Proxy {
            routes: RwLock::default(),
            lanes,
            count_answer: setup.count_answer.clone(),
            trusted: setup.options.trusted.clone(),
            connections: room(),
            requests: room(),
        });
        let resolver = Arc::new(dns::Resolver::new(setup.look_up.clone()));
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

fn open(
    options: &TrafficOptions,
    proxy: &Arc<Proxy>,
    resolver: &Arc<dns::Resolver>,
) -> anyhow::Result<()> {
    let bind =
        |address| listen::tcp_alone(address).with_context(|| format!("cannot listen on {address}"));
    if let Some(address) = options.http {
        tokio::spawn(accept::accept(bind(address)?, proxy.clone(), http::serve_plain));
    }
    if let Some(address) = options.https {
        tokio::spawn(accept::accept(bind(address)?, proxy.clone(), tls::serve));
    }
    if let Some(address) = options.dns {
        tokio::spawn(dns::serve(address, resolver.clone())?);
    }
    Ok(())
}
