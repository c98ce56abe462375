//! Installs each table as it comes, and answers the core in the same order.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_base::warnings::warn;
use berth_core::Input;
use berth_core::model::spec::Protocol;
use berth_core::model::{Epoch, FullName, Listeners};
use berth_core::state::routing::{DRAIN_TIME, Installed, Served, Socket};
use berth_core::wire::RouteTable;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::dns::Resolver;
use crate::listen;
use crate::overlay::OverlayDevice;
use crate::proxy::certificate::Certificates;
use crate::proxy::routes::{Backend, Choice, Route, Routes, TlsHandling};
use crate::proxy::usage::TrafficUsage;
use crate::proxy::{Proxy, accept, datagrams, stream};
use crate::setup::Setup;

const DRAIN_POLL: Duration = Duration::from_millis(5);
/// Use is reported this often, which is well within the shortest idle time-out.
const USAGE_POLL: Duration = Duration::from_millis(200);

/// The backends by epoch and address. A backend that is another node's proxy has no epoch.
type Backends = HashMap<(Option<Epoch>, SocketAddr), Arc<Backend>>;

struct Installer {
    setup: Arc<Setup>,
    proxy: Arc<Proxy>,
    backends: Backends,
    certificates: Certificates,
    listeners: HashMap<Socket, AbortOnDropHandle<()>>,
    failures: BTreeMap<FullName, String>,
    usage: BTreeMap<FullName, Arc<TrafficUsage>>,
}

pub(crate) async fn run(
    setup: Arc<Setup>,
    proxy: Arc<Proxy>,
    resolver: Arc<Resolver>,
    mut tables: UnboundedReceiver<RouteTable>,
) {
    let (answers, queued) = mpsc::unbounded_channel();
    tokio::spawn(answer(queued, setup.inputs.clone()));
    let mut overlay = OverlayDevice::new(setup.wireguard.clone(), resolver);
    let (backends, certificates, listeners, failures, usage) = Default::default();
    let mut installer =
        Installer { setup, proxy, backends, certificates, listeners, failures, usage };
    let mut usage_poll = tokio::time::interval(USAGE_POLL);
    usage_poll.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let table = tokio::select! {
            table = tables.recv() => table,
            _ = usage_poll.tick(), if !installer.usage.is_empty() => {
                installer.report_usage().await;
                continue;
            }
        };
        let Some(mut table) = table else { return };
        // Only the latest table is installed, since its answer stands for the earlier ones too.
        while let Ok(later) = tables.try_recv() {
            table = later;
        }
        let withdrawn = installer.install(&table);
        let overlay = overlay.follow(table.mesh.as_ref()).await;
        let installed =
            Installed { version: table.version, failures: installer.failures.clone(), overlay };
        installed
            .failures
            .iter()
            .for_each(|(name, cause)| warn(format!("a route of {name} is not installed: {cause}")));
        answers.send((installed, withdrawn, Instant::now() + DRAIN_TIME)).ok();
    }
}

async fn answer(
    mut queued: UnboundedReceiver<(Installed, Backends, Instant)>,
    inputs: mpsc::Sender<Input>,
) {
    while let Some((installed, withdrawn, deadline)) = queued.recv().await {
        while withdrawn.values().any(|backend| backend.is_busy()) && Instant::now() < deadline {
            sleep(DRAIN_POLL).await;
        }
        withdrawn.values().for_each(|backend| backend.pool.clear());
        inputs.send(Input::Routed(installed)).await.ok();
    }
}

impl Installer {
    async fn report_usage(&self) {
        let used = self.usage.iter().filter(|(_, usage)| usage.take());
        let names = Vec::from_iter(used.map(|(name, _)| name.clone()));
        if !names.is_empty() {
            self.setup.inputs.send(Input::Used(names)).await.ok();
        }
    }

    /// Installs a table, and returns the backends that the table no longer has.
    fn install(&mut self, table: &RouteTable) -> Backends {
        let mut old = std::mem::take(&mut self.backends);
        let mut routes = Routes {
            relay_key: table.relay_key.map(|key| BASE64_STANDARD.encode(key)),
            ..Routes::default()
        };
        self.failures.clear();
        self.certificates.keep_for(table);
        let idling = table.services().filter(|it| it.idle_timeout.is_some()).map(|it| &it.workload);
        let usage = idling.map(|name| (name.clone(), self.usage.remove(name).unwrap_or_default()));
        self.usage = usage.collect();
        let mut wanted = Vec::new();
        for shard in table.shards.values() {
            for (name, served) in shard
                .services
                .iter()
                .flat_map(|it| it.routes.iter().map(move |route| (&it.workload, route)))
            {
                let route = Arc::new(self.route(table, name, served, &shard.owners, &mut old));
                routes
                    .hosts
                    .extend(served.hostnames.iter().map(|it| (it.to_string(), route.clone())));
                routes.sockets.extend(served.sockets.iter().map(|&socket| (socket, route.clone())));
                wanted.extend(served.sockets.iter().map(|&socket| (name, socket)));
            }
        }
        // A proxy that listened where an instance is expected would be taken for it, by itself or by
        // another, and they would forward to each other without end.
        let mut expected = HashMap::<_, Vec<_>>::new();
        for served in table.services().flat_map(|it| &it.routes) {
            for address in served.backends.iter().map(|it| it.address) {
                expected
                    .entry((address.port(), served.protocol == Protocol::Udp))
                    .or_default()
                    .push(address);
            }
        }
        wanted.retain(|&(name, socket)| {
            let mut expected = expected.get(&(socket.port, socket.udp)).into_iter().flatten();
            let Some(taken) = expected.find(|&&to| listen::reaches(to, self.address_of(socket)))
            else {
                return true;
            };
            self.failures.insert(
                name.clone(),
                format!(
                    "an instance is to listen at {taken}, so the proxy cannot: expose another port"
                ),
            );
            routes.sockets.remove(&socket);
            false
        });
        self.listeners.retain(|socket, _| routes.sockets.contains_key(socket));
        *self.proxy.routes.write().expect("nothing panics under this lock") = Arc::new(routes);
        for (name, socket) in wanted {
            if let Err(cause) = self.listen(socket) {
                self.failures.insert(name.clone(), cause);
            }
        }
        old.values().for_each(|backend| backend.standing.withdraw());
        old
    }

    fn route(
        &mut self,
        table: &RouteTable,
        name: &FullName,
        served: &Served,
        owners: &[Listeners],
        old: &mut Backends,
    ) -> Route {
        let own = [self.setup.options.http, self.setup.options.https];
        let mut addresses = served
            .backends
            .iter()
            .map(|it| it.address)
            .filter(|_| served.protocol != Protocol::Udp);
        let taken = addresses.find(|&to| own.iter().flatten().any(|&at| listen::reaches(to, at)));
        let failure = taken.map(|at| {
            format!("the proxy listens at {at}, so an instance cannot: give it another port")
        });
        self.failures.extend(failure.map(|cause| (name.clone(), cause)));
        let reached = served
            .backends
            .iter()
            .filter(|it| taken.is_none_or(|at| at.port() != it.address.port()));
        let mut choice = |keys: Vec<(Option<Epoch>, SocketAddr)>| {
            let backend = |key| {
                self.backends
                    .entry(key)
                    .or_insert_with(|| {
                        old.remove(&key).unwrap_or_else(|| Arc::new(Backend::new(key.1)))
                    })
                    .clone()
            };
            Choice::new(keys.into_iter().map(backend).collect())
        };
        let backends = choice(reached.map(|it| (Some(it.epoch), it.address)).collect());
        let listeners: [fn(&Listeners) -> _; 2] = [|it| it.http, |it| it.https];
        let owners = (!owners.is_empty()).then(|| {
            listeners.map(|of| choice(owners.iter().filter_map(of).map(|at| (None, at)).collect()))
        });
        let secret = served.certificate.as_ref().filter(|_| self.setup.options.https.is_some());
        let tls = secret.map_or(TlsHandling::PassesThrough, |(secret, _)| {
            let (config, failure) = self.certificates.get(
                table,
                &name.sibling(secret),
                served.protocol,
                &self.setup.sealing,
            );
            self.failures.extend(failure.map(|cause| (name.clone(), cause)));
            config.map_or(TlsHandling::Broken, TlsHandling::Here)
        });
        let (terms, usage) = (served.terms.clone(), self.usage.get(name).cloned());
        Route { protocol: served.protocol, terms, backends, owners, tls, usage }
    }

    fn address_of(&self, socket: Socket) -> SocketAddr {
        SocketAddr::new(socket.ip.unwrap_or(self.setup.ip), socket.port)
    }

    fn listen(&mut self, socket: Socket) -> Result<(), String> {
        if self.listeners.contains_key(&socket) {
            return Ok(());
        }
        let (address, proxy) = (self.address_of(socket), self.proxy.clone());
        let task = match socket.udp {
            true => listen::udp(address)
                .map(|bound| tokio::spawn(datagrams::serve(bound, proxy, socket))),
            false => listen::tcp(address).map(|bound| {
                tokio::spawn(accept::accept(bound, proxy, move |proxy, client| {
                    stream::serve(proxy, client, socket)
                }))
            }),
        };
        let task = task.map_err(|error| format!("cannot listen on {address}: {error}"))?;
        self.listeners.insert(socket, AbortOnDropHandle::new(task));
        Ok(())
    }
}
