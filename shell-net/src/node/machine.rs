//! What a node says of its machine. This is the one place where a [`Profile`] is made.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use anyhow::Context;
use berth_core::membership::{Profile, Roles};
use berth_core::name::Name;
use berth_core::placement::{Amounts, ByteCount, MAX_BYTES, MilliCpu};
use berth_core::routing::Listeners;
use berth_core::volume::Pool;
use berth_core::workload::Kind;
use rustix::thread::CapabilitySet;

use super::{BadOptions, Options, gpus};
use crate::keeper;

/// A container's own limit, under cgroups v2 and v1.
const MEMORY_LIMITS: [&str; 2] =
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

pub(super) fn profile(
    options: &Options,
    roles: Roles,
    address: SocketAddr,
) -> anyhow::Result<Profile> {
    let capacity = Amounts {
        cpu: options.cpu.unwrap_or_else(cpu),
        memory: options.memory.unwrap_or_else(memory),
        disk: options.disk.map_or_else(|| disk(&options.dir), Ok)?,
    };
    let data_ip = options.data_ip.unwrap_or(address.ip());
    let reached =
        |at: SocketAddr| if at.ip().is_unspecified() { (data_ip, at.port()).into() } else { at };
    let ingress = Listeners {
        http: options.traffic.http.map(reached),
        https: options.traffic.https.map(reached),
    };
    if ingress != Listeners::default() && !roles.ingress {
        return Err(
            BadOptions("--ingress-http and --ingress-https need the ingress role".into()).into()
        );
    }
    let profile = Profile {
        data_ip,
        ingress,
        public_name: options.public_name.clone(),
        public_ip: options.public_ip.unwrap_or(address.ip()),
        hosts: options.hosts.clone(),
        os: std::env::consts::OS.to_owned(),
        arch: std::env::consts::ARCH.to_owned(),
        overcommit: options.overcommit,
        gpus: options.gpus.clone().unwrap_or_else(gpus::detect),
        pools: pools(options)?,
        labels: options.labels.clone(),
        weakly_fenced: !keeper::has_namespaces(),
        drivers: [Kind::Process, Kind::Script, Kind::Volume]
            .into_iter()
            .chain(can_address().then_some(Kind::Address))
            .collect(),
        limits_enforced: roles.worker && can_limit(),
        machine_actions: options.machine_actions.clone(),
        ..Profile::new(address, capacity)
    };
    profile.check().map_err(|refusal| BadOptions(refusal.to_string()))?;
    Ok(profile)
}

/// One with no path is in the node's directory. Any other must be there: it may be a mount point.
fn pools(options: &Options) -> anyhow::Result<BTreeMap<Name, Pool>> {
    let mut pools = options.pools.clone();
    for (name, pool) in &mut pools {
        let mut path = PathBuf::from(&pool.path);
        if pool.path.is_empty() {
            path = options.dir.join("pools").join(name.as_str());
            keeper::make_directories(&path, 0o755)
                .with_context(|| format!("cannot make {}", path.display()))?;
        }
        let found = path.canonicalize().ok().filter(|found| found.is_dir());
        let found = found
            .with_context(|| format!("the pool {name} has no directory {}", path.display()))?;
        pool.path =
            found.into_os_string().into_string().ok().context("a pool's path must be UTF-8")?;
    }
    Ok(pools)
}

fn can_address() -> bool {
    let needed = CapabilitySet::NET_ADMIN | CapabilitySet::NET_RAW;
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
}

fn can_limit() -> bool {
    let warn =
        |cause: &_| tracing::warn!("instances will run with no CPU or memory limit: {cause:#}");
    keeper::check_cgroups().inspect_err(warn).is_ok()
}

fn cpu() -> MilliCpu {
    MilliCpu(1000 * thread::available_parallelism().map_or(1, usize::from) as u64)
}

fn memory() -> ByteCount {
    let machine = rustix::system::sysinfo();
    let installed = machine.totalram as u64 * u64::from(machine.mem_unit);
    let limit = |path| fs::read_to_string(path).ok()?.trim().parse().ok();
    ByteCount(MEMORY_LIMITS.into_iter().filter_map(limit).fold(installed, u64::min))
}

/// The file system's size and not its free space, which would count what instances wrote twice.
fn disk(dir: &Path) -> anyhow::Result<ByteCount> {
    let space = rustix::fs::statvfs(dir)
        .with_context(|| format!("cannot measure the disk of {}: give --disk", dir.display()))?;
    let kept_for_root = space.f_bfree.saturating_sub(space.f_bavail);
    let blocks = space.f_blocks.saturating_sub(kept_for_root);
    Ok(ByteCount(blocks.saturating_mul(space.f_frsize)).min(MAX_BYTES))
}
