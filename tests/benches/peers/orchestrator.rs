//! What the measures need of an orchestrator, and a running cluster of one.

use std::marker::PhantomData;
use std::path::Path;
use std::time::Duration;

use crate::http::{Call, Server};
use crate::machine::Machine;
use crate::site::Site;
use crate::waiting::until;

pub const SERVERS: usize = 3;
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// While a cluster starts, which is timed.
pub const EAGER_INTERVAL: Duration = Duration::from_millis(10);

pub struct Cluster<O> {
    pub servers: Vec<Machine>,
    /// Each server's.
    pub apis: Vec<Server>,
    pub workers: Vec<Machine>,
    /// After the machines, so that it is dropped once they are gone.
    pub site: Site,
    pub orchestrator: PhantomData<O>,
}

/// How long servers wait for a silent node.
#[derive(Clone, Copy)]
pub enum Patience {
    Default,
    AnHour,
}

/// What a workload asks for.
#[derive(Clone, Copy)]
pub struct Shape {
    pub instances: u32,
    /// A worker has 4,000, and a stand-in 16,000.
    pub cpu_millis: u32,
    pub memory_mib: u32,
}

pub trait Orchestrator: Sized {
    /// Keeps stand-in nodes alive.
    type StandIns;
    /// Without them, stand-ins only register and fall silent.
    const HAS_LIVE_STAND_INS: bool;

    /// Returns once all servers vote. The workers may still be on their way.
    async fn start(site: Site, workers: usize, patience: Patience) -> Cluster<Self>;

    /// Returns once all are ready.
    async fn add_stand_ins(cluster: &Cluster<Self>, count: usize) -> Self::StandIns;

    /// The leader's place among the servers, if all of them vote and so many workers are ready.
    async fn leader_if_whole(api: &Server, workers: usize) -> anyhow::Result<Option<usize>>;

    async fn has_settled(api: &Server, workload: &str) -> anyhow::Result<bool>;

    /// How many instances of this shape have a node, by a record that is committed.
    async fn placed(api: &Server, shape: Shape) -> anyhow::Result<u64>;

    fn submit(site: &Site, workload: &str, shape: Shape) -> Call;

    fn delete(workload: &str) -> Call;
}

impl Shape {
    pub const ONE_SMALL: Self = Self { instances: 1, cpu_millis: 50, memory_mib: 32 };
}

impl<O: Orchestrator> Cluster<O> {
    /// With three workers, once all is ready.
    pub async fn ready(binary: &Path) -> Self {
        let cluster = O::start(Site::new(binary), 3, Patience::Default).await;
        cluster.leader().await;
        cluster
    }

    /// Waits until the cluster is whole.
    pub async fn leader(&self) -> usize {
        let look = async || O::leader_if_whole(&self.apis[0], self.workers.len()).await;
        until("whole cluster", POLL_INTERVAL, look).await
    }

    pub async fn leader_api(&self) -> &Server {
        &self.apis[self.leader().await]
    }

    pub async fn run(&self, workload: &str, shape: Shape) {
        self.apis[0].send(&O::submit(&self.site, workload, shape)).await.unwrap();
        self.site.stamps(workload, shape.instances as usize).await;
        let look = async || Ok(O::has_settled(&self.apis[0], workload).await?.then_some(()));
        until("settled workload", POLL_INTERVAL, look).await;
    }
}
