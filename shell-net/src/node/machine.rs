//! What a node says of its machine. Its start adds what a worker can do: containers, names, mirrors
//! and sandboxes.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Context;
use berth_core::model::spec::DriverKind;
use berth_core::model::{Amounts, ByteCount, LOCAL_POOL, Listeners, Name, Pool, Profile, Roles};
use berth_host::machine::{can_address, can_limit, cpu, disk, gpus, memory};
use berth_host::os::directories::make_directories;
use berth_host::os::isolation;
use berth_host::prepare::own_pool;

use super::{BadOptions, Options};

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
        pools: pools(options, roles, capacity.disk)?,
        labels: options.labels.clone(),
        weakly_fenced: !isolation::has_namespaces(),
        drivers: [DriverKind::Process, DriverKind::Script, DriverKind::Volume]
            .into_iter()
            .chain(can_address().then_some(DriverKind::Address))
            .collect(),
        limits_enforced: roles.worker && can_limit(),
        machine_actions: options.machine_actions.clone(),
        ..Profile::new(address, capacity)
    };
    profile.check().map_err(|refusal| BadOptions(refusal.to_string()))?;
    Ok(profile)
}

/// Finds each pool's directory. A pool with no path gets one in the node's directory. Any other
/// must exist already, since it may be a mount point.
fn pools(options: &Options, roles: Roles, disk: ByteCount) -> anyhow::Result<BTreeMap<Name, Pool>> {
    let (mut pools, local) = (options.pools.clone(), LOCAL_POOL.parse::<Name>()?);
    // No pool may lie within another.
    let own = own_pool(&options.dir.canonicalize()?, LOCAL_POOL);
    let overlaps = |pool: &Pool| {
        Path::new(&pool.path)
            .canonicalize()
            .is_ok_and(|it| own.starts_with(&it) || it.starts_with(&own))
    };
    if roles.worker && !pools.values().any(overlaps) {
        let size = disk.max(ByteCount(1));
        pools.entry(local.clone()).or_insert(Pool { class: local, size, path: String::new() });
    }
    for (name, pool) in &mut pools {
        let mut path = PathBuf::from(&pool.path);
        if pool.path.is_empty() {
            path = own_pool(&options.dir, name.as_str());
            make_directories(&path, 0o755)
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
