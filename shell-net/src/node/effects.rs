//! Carries out the core's effects without ever making it wait. What is slow is handed to a task or
//! a thread, which answers with an input.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use berth_base::blocking::on_thread;
use berth_base::identity::Boxes;
use berth_base::warnings;
use berth_core::consensus::Write;
use berth_core::model::{Directory, NodeId, SecretKey, Signed};
use berth_core::state::KeyHolder;
use berth_core::{Effect, Input};
use berth_host::engine::EngineSite;
use berth_host::fence_agent;
use berth_host::keeper::{Equipment, KeeperLink};
use berth_host::prepare::{Preparation, Preparer};
use berth_host::probe::Prober;
use berth_ingress::Ingress;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, spawn_blocking};

use super::chores::Chores;
use super::data_dir::DataDir;
use super::journal;
use super::renewal::CertificateRenewer;
use crate::peer::Peers;
use crate::store::Store;

/// How often the rules for private ports are looked at, since a firewall's reload removes them.
const FIREWALL_INTERVAL: Duration = Duration::from_secs(5);

/// The queues here need no bounds, because the core bounds what it has under way: one write, few
/// jobs, and one chore for each preparation, health check and lost node.
pub(super) struct Effects {
    peers: Peers,
    keeper: KeeperLink,
    writes: mpsc::UnboundedSender<Write>,
    chores: Chores,
    preparer: Arc<Preparer>,
    prober: Prober,
    ingress: Ingress,
    directory: watch::Sender<Directory>,
    admitted: watch::Sender<Option<BTreeSet<IpAddr>>>,
    renewal: Arc<CertificateRenewer>,
    holder: (NodeId, SecretKey),
    census: (EngineSite, SecretKey),
    ending: watch::Sender<Option<Shutdown>>,
    vacated: watch::Sender<()>,
}

/// What the core has said of the node's end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shutdown {
    MayStop,
    Removed,
}

/// What effects are carried out with.
pub(super) struct Means {
    pub renewal: CertificateRenewer,
    pub holder: (NodeId, SecretKey),
    /// Where a census looks for containers, and the key that signs what it finds.
    pub census: (EngineSite, SecretKey),
    pub store: Option<Store>,
    pub peers: Peers,
    pub preparer: Preparer,
    pub equipment: Equipment,
    pub ingress: Ingress,
}

impl Effects {
    /// Adds its tasks to `tasks`. They end when this value is dropped.
    pub fn start(
        Means { renewal, holder, census, store, peers, preparer, equipment, ingress }: Means,
        inputs: mpsc::Sender<Input>,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<Self> {
        let (dir, renewal) = (renewal.dir.clone(), Arc::new(renewal));
        let (preparer, prober) = (Arc::new(preparer), Prober::new()?);
        let keeper = KeeperLink::spawn(dir.path.clone(), equipment, inputs.clone());
        let (writes, queued_writes) = mpsc::unbounded_channel();
        if let Some(store) = store {
            let (inputs, dir) = (inputs.clone(), dir.clone());
            tasks.spawn_blocking(move || {
                write_all(store, queued_writes, &inputs);
                // The directory stays locked until the store is closed.
                drop(dir);
            });
        }
        let chores = Chores::start(inputs, tasks);
        let (directory, newest) = watch::channel(Directory::default());
        tasks.spawn(keep_directory(dir, newest));
        let (admitted, members) = watch::channel(None);
        tasks.spawn(keep_ports_private(preparer.clone(), members));
        let ending = watch::Sender::new(None);
        Ok(Self {
            peers,
            keeper,
            writes,
            chores,
            preparer,
            prober,
            ingress,
            directory,
            admitted,
            renewal,
            holder,
            census,
            ending,
            vacated: watch::Sender::new(()),
        })
    }

    /// Tell when the node may end, and when its instances have left for the machine's shutdown.
    pub fn ending(&self) -> (watch::Receiver<Option<Shutdown>>, watch::Receiver<()>) {
        (self.ending.subscribe(), self.vacated.subscribe())
    }

    /// Starts one effect. A failed send is ignored: it means that a task has ended, which ends the
    /// node.
    pub fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Send { to, message } => self.peers.send(to, message),
            Effect::Connect(server) => self.peers.connect(server),
            Effect::Write(write) => drop(self.writes.send(write)),
            Effect::Compute(job) => self.chores.run(on_thread(|| Input::Computed(job.run()))),
            Effect::Keys(job) => {
                let (id, key) = self.holder.clone();
                self.chores.on_thread(move || {
                    Some(Input::Keys(job.run(&mut Boxes, KeyHolder::Server(id, &key))))
                });
            }
            Effect::Certificate(certificate) => {
                let renewal = self.renewal.clone();
                self.chores.on_thread(move || renewal.install(&certificate));
            }
            Effect::Census(inquiry) => {
                let (site, key) = self.census.clone();
                self.chores.run(async move {
                    Input::Census(Arc::new(Signed::new(
                        berth_host::census::take(inquiry, site).await,
                        &key,
                    )))
                });
            }
            Effect::Route(table) => self.ingress.install(table),
            Effect::Endpoints(name, endpoints) => self.ingress.learn(&name, endpoints),
            Effect::Expel(node) => self.peers.expel(node),
            Effect::Retire => _ = self.ending.send_replace(Some(Shutdown::Removed)),
            Effect::Vacated => self.vacated.send_replace(()),
            Effect::MayStop => {
                self.ending.send_modify(|end| _ = end.get_or_insert(Shutdown::MayStop))
            }
            Effect::Admit(members) => _ = self.admitted.send_replace(Some(members)),
            Effect::Prepare { epoch, revision, volumes, secrets, declares, image_volume } => {
                let preparer = self.preparer.clone();
                self.chores.in_turn(epoch, move || {
                    let (revision, volumes, secrets) = (&*revision, &volumes, &secrets);
                    let image_volume = image_volume.as_ref();
                    let asked =
                        Preparation { epoch, revision, volumes, secrets, declares, image_volume };
                    let (result, declared) = match preparer.prepare(&asked) {
                        Ok((ports, declared)) => (Ok(ports), declared),
                        Err(error) => (Err(cause(error)), None),
                    };
                    Some(Input::Prepared { epoch, result, declared })
                });
            }
            Effect::Release(epoch) => {
                let preparer = self.preparer.clone();
                self.chores.in_turn(epoch, move || {
                    preparer.release(epoch);
                    None
                });
            }
            Effect::Erase { id, directory } => {
                let preparer = self.preparer.clone();
                self.chores.on_thread(move || {
                    Some(Input::Erased { id, result: preparer.erase(&directory).map_err(cause) })
                });
            }
            Effect::Probe(probe) => {
                let prober = self.prober.clone();
                self.chores.run(async move {
                    Input::Probed { id: probe.id, result: prober.probe(probe).await }
                });
            }
            Effect::PowerFence { id, node, agent, timeout } => self.chores.run(async move {
                let result =
                    fence_agent::power_off(&node, &agent.command, &agent.options, timeout).await;
                Input::PowerFenced { id, result: result.map_err(cause) }
            }),
            Effect::Keeper(order) => self.keeper.send(order),
            Effect::Directory(directory) => {
                self.peers.learn(&directory);
                self.directory.send_replace(directory);
            }
            Effect::Event(event) => journal::record(&event),
            Effect::Mark(_) => {}
            Effect::Reply(..) => unreachable!("the core's loop delivers replies"),
        }
    }
}

fn cause(error: anyhow::Error) -> String {
    format!("{error:#}")
}

fn write_all(
    mut store: Store,
    mut writes: mpsc::UnboundedReceiver<Write>,
    inputs: &mpsc::Sender<Input>,
) {
    while let Some(write) = writes.blocking_recv() {
        let result = store.write(&write).map_err(cause);
        let _ = inputs.blocking_send(Input::Written(result));
    }
}

async fn keep_directory(dir: Arc<DataDir>, mut newest: watch::Receiver<Directory>) {
    while newest.changed().await.is_ok() {
        let (dir, directory) = (dir.clone(), newest.borrow_and_update().clone());
        if let Ok(Err(error)) = spawn_blocking(move || dir.save_directory(&directory)).await {
            warnings::warn(format!("the next start will use older server addresses: {error:#}"));
        }
    }
}

async fn keep_ports_private(
    preparer: Arc<Preparer>,
    mut members: watch::Receiver<Option<BTreeSet<IpAddr>>>,
) {
    loop {
        let (preparer, newest) = (preparer.clone(), members.borrow_and_update().clone());
        on_thread(move || preparer.admit(newest)).await;
        if let Ok(Err(_)) = tokio::time::timeout(FIREWALL_INTERVAL, members.changed()).await {
            return;
        }
    }
}
