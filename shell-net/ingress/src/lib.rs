//! Carries out the core's table of routes: the proxy, service DNS, names and the overlay. It has threads
//! of its own, which make way for the node, so that no load on it delays a lease's renewal.

mod dns;
mod flows;
mod installer;
mod listen;
mod metrics;
pub mod names;
mod overlay;
mod proxy;
mod saved;
pub mod setup;
mod slice;
mod udp;
mod walls;

use std::sync::{Arc, OnceLock};

use anyhow::Context;
use berth_core::Input;
use berth_core::model::FullName;
use berth_core::wire::{Endpoints, RouteTable};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio_util::sync::{CancellationToken, DropGuard};

use installer::Installer;
use listen::Listeners;
use proxy::access_log::AccessLog;
use proxy::lanes::{Lanes, yield_to_the_node};
use proxy::{Proxy, accept, http, tls};
use setup::{Setup, TrafficOptions};

/// A node with nothing to route starts no thread for it.
pub struct Ingress {
    setup: Arc<Setup>,
    running: Option<Running>,
    closer: Closer,
}

/// Ends the proxy's work when the node is to stop.
#[derive(Clone, Default)]
pub struct Closer(Arc<OnceLock<Arc<Proxy>>>);

struct Running {
    runtime: Runtime,
    tables: mpsc::UnboundedSender<RouteTable>,
    resolver: Arc<dns::Resolver>,
    _lanes: DropGuard,
}

impl Ingress {
    /// Starts the listeners that the options name, and fails if one cannot be bound. The input, if
    /// there is one, is for the core to have first.
    pub fn start(setup: Setup) -> anyhow::Result<(Self, Option<Input>)> {
        let TrafficOptions { http, https, dns, .. } = setup.options;
        let saved = saved::load(&setup);
        let mut ingress = Self { setup: Arc::new(setup), running: None, closer: Closer::default() };
        if http.or(https).or(dns).is_some() || saved.is_some() {
            ingress.running = Some(ingress.run(saved.as_ref())?);
        }
        Ok((ingress, saved.map(|table| Input::Remembered(Box::new(table)))))
    }

    /// If no thread can be started, the table goes unanswered, and so is never reported installed.
    pub fn install(&mut self, table: RouteTable) {
        if self.running.is_none() {
            let warn =
                |error| berth_base::warnings::warn(format!("cannot serve routes: {error:#}"));
            self.running = self.run(None).map_err(warn).ok();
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

    pub fn closer(&self) -> Closer {
        self.closer.clone()
    }

    fn run(&self, saved: Option<&RouteTable>) -> anyhow::Result<Running> {
        let (setup, stop) = (&self.setup, CancellationToken::new());
        let (_lanes, lanes) = (stop.clone().drop_guard(), Lanes::start(&stop)?);
        let log = setup.options.access_log.as_deref().map(AccessLog::open).transpose()?;
        let runtime = Builder::new_multi_thread()
            .thread_name("berth-ingress")
            .on_thread_start(yield_to_the_node)
            .enable_all()
            .build()?;
        let proxy = Arc::new(Proxy::new(setup, lanes, log, saved.is_some()));
        let resolver =
            Arc::new(dns::Resolver::new(setup.look_up.clone(), Some(setup.machine.clone())));
        let (tables, queued) = mpsc::unbounded_channel();
        let mut listeners = Listeners::inherit(setup.machine.clone(), saved.is_some());
        let started = {
            let _inside = runtime.enter();
            open(&setup.options, &mut listeners, &proxy, &resolver)
        };
        if let Err(error) = started {
            runtime.shutdown_background();
            return Err(error);
        }
        self.closer.0.set(proxy.clone()).ok();
        let installer = Installer::new(setup.clone(), proxy, listeners, saved);
        runtime.spawn(installer.run(resolver.clone(), queued));
        Ok(Running { runtime, tables, resolver, _lanes })
    }
}

impl Drop for Ingress {
    fn drop(&mut self) {
        self.running.take().into_iter().for_each(|running| running.runtime.shutdown_background());
    }
}

impl Closer {
    /// Takes no more clients, and gives those that it has a moment to be answered. Others wait for
    /// the node's next process.
    pub async fn close(&self) {
        if let Some(proxy) = self.0.get() {
            proxy.close().await;
        }
    }
}

fn open(
    options: &TrafficOptions,
    listeners: &mut Listeners,
    proxy: &Arc<Proxy>,
    resolver: &Arc<dns::Resolver>,
) -> anyhow::Result<()> {
    let cannot = |address| move || format!("cannot listen on {address}");
    if let Some(address) = options.http {
        let listener = listeners.open_alone(address).with_context(cannot(address))?;
        tokio::spawn(accept::accept(listener, proxy.clone(), http::serve_plain));
    }
    if let Some(address) = options.https {
        let listener = listeners.open_alone(address).with_context(cannot(address))?;
        tokio::spawn(accept::accept(listener, proxy.clone(), tls::serve));
    }
    if let Some(address) = options.dns {
        listen::check_free(address).with_context(cannot(address))?;
        tokio::spawn(dns::serve(address, resolver.clone())?);
    }
    listeners.have_kept();
    Ok(())
}
