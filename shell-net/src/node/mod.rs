//! The production node: the core, wired to the disk, the keeper, its peers and the API. If any of
//! these fails or panics the whole node ends, and the keeper enforces its lease.

mod chores;
mod containers;
mod data_dir;
mod effects;
pub(crate) mod engine;
mod enrol;
mod fence;
mod gpus;
pub(crate) mod journal;
mod machine;
mod options;
mod prepare;
mod probe;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use crate::engine::{DEFAULT_SOCKET, Site};
use crate::keeper::Equipment;
use anyhow::{Context, anyhow};
use berth_core::consensus::Tuning;
use berth_core::membership::Profile;
use berth_core::node::Config;
use berth_core::workload::Kind;
use berth_core::{Input, Node};
use tokio::task::JoinSet;

pub use crate::join::NoServerAnswered;
pub use data_dir::{ADMIN_FILE, is_member, running_pid};
pub use options::{BadOptions, Enrolment, Options};

use data_dir::Membership;
use effects::Effects;
use engine::Engine;
use enrol::Enrolled;
use prepare::Preparer;

use crate::handle::Handle;
use crate::identity::random;
use crate::peer::Peers;
use crate::{api, clock, https, join};

const FAREWELL: &str = "stopping the node. Its keeper and workloads run on: start it again before \
    its lease ends, or the fenced ones are stopped. To stop them all now, send SIGTERM to the \
    process in keeper.pid";

/// Runs a node until `stop`, and leaves its keeper and workloads running. Among its errors are
/// [`BadOptions`] and [`NoServerAnswered`].
pub async fn run(options: &Options, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    let mut stop = std::pin::pin!(stop);
    let equipment = equipment(options)?;
    let enrolled = tokio::select! {
        enrolled = enrol::enrol(options) => enrolled?,
        () = &mut stop => return Ok(()),
    };
    let mut tasks = JoinSet::new();
    let peers = start(enrolled, equipment, &mut tasks).await?;
    let result = tokio::select! {
        () = stop => {
            tracing::info!("{FAREWELL}");
            Ok(())
        }
        ended = tasks.join_next() => Err(match ended {
            Some(Err(panic)) => anyhow!("the node failed: {panic}"),
            _ => anyhow!("the node failed: one of its tasks ended"),
        }),
    };
    tasks.shutdown().await;
    peers.close().await;
    result
}

fn equipment(options: &Options) -> anyhow::Result<Equipment> {
    let engine = options.container_socket.clone().unwrap_or_else(|| DEFAULT_SOCKET.into());
    // It is not opened, which would arm it.
    let watchdog = options.watchdog.as_ref().map(|path| {
        path.canonicalize().with_context(|| format!("there is no watchdog at {}", path.display()))
    });
    Ok(Equipment { engine: std::path::absolute(engine)?, watchdog: watchdog.transpose()? })
}

async fn start(
    enrolled: Enrolled,
    equipment: Equipment,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<Peers> {
    let Enrolled { dir, member, mut profile, directory, udp, tcp, store } = enrolled;
    let site = Site { socket: equipment.engine.clone(), node_dir: dir.path.clone() };
    let has_engine = member.roles.worker && containers::answers(&site).await;
    profile.drivers.extend(has_engine.then_some(Kind::Container));
    let (store, stored) = store.unzip();
    let config = Config {
        id: member.id,
        name: member.name.clone(),
        profile: profile.clone(),
        directory: directory.clone(),
        stored,
        tuning: Tuning::default(),
        seed: u64::from_le_bytes(random()),
    };
    let node = Node::new(config, clock::now().monotonic);
    let node = node.with_context(|| format!("cannot read the store in {}", dir.path.display()))?;
    let (engine, inbox) = Engine::new(node);
    let peers = Peers::new(udp, &member.identity, inbox.clone(), dir.path.clone())?;
    peers.learn(&directory);

    if let Some(tcp) = tcp {
        let handle = Handle {
            id: member.id,
            dir: dir.path.clone(),
            peers: peers.clone(),
            inbox: inbox.clone(),
            leader: engine.leader(),
            ca_fingerprint: member.identity.ca_fingerprint()?,
        };
        let authority = member.identity.authority().context("this server lacks the CA's key")?;
        let router = api::router(handle.clone()).merge(join::router(handle, authority));
        tasks.spawn(https::serve(tcp, &member.identity, router)?);
    }
    introduce(&member, &profile);
    if member.roles.worker {
        tasks.spawn(containers::watch(site.clone(), has_engine, inbox.local.clone()));
    }
    let (preparer, earlier) = Preparer::resume(site);
    // The core releases each epoch that it hears of and is not assigned. It hears of these before
    // it can ask for any, so it takes none of them for an answer.
    let unasked = |epoch| Input::Prepared { epoch, result: Err("nothing asked for it".into()) };
    let first = earlier.into_iter().map(unasked).collect();
    let mut effects = Effects::start(
        Arc::new(dir),
        store,
        peers.clone(),
        preparer,
        equipment,
        inbox.local,
        tasks,
    )?;
    tasks.spawn(engine.run(first, move |effect| effects.carry_out(effect)));
    tasks.spawn(peers.clone().listen());
    Ok(peers)
}

fn introduce(member: &Membership, profile: &Profile) {
    let (name, id, roles) = (&member.name, member.id, options::spell(member.roles));
    let (address, capacity) = (profile.address, profile.capacity);
    tracing::info!(
        "{name} is node {id} at {address}, with roles {roles}, {} cpu, {} of memory and {} of \
         disk",
        capacity.cpu,
        capacity.memory,
        capacity.disk
    );
    for (number, gpu) in profile.gpus.iter().enumerate() {
        tracing::info!("GPU {number} is {:?}, with {}", gpu.model, gpu.memory);
    }
    if profile.weakly_fenced {
        tracing::warn!("this machine allows no PID namespaces, so its instances are weakly fenced");
    }
}
