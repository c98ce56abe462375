//! What this machine has, and what it lets a node do.

pub mod gpus;
pub mod load;
pub mod needs;

use std::path::Path;
use std::{fs, thread};

use anyhow::Context;
use berth_core::model::{ByteCount, MAX_BYTES, MilliCpu};
use rustix::thread::CapabilitySet;

use crate::{cgroup, systemd};

/// These files give the limit of a container that the node runs in, under cgroups v2 and v1.
const MEMORY_LIMITS: [&str; 2] =
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

pub fn can_address() -> bool {
    let needed = CapabilitySet::NET_ADMIN | CapabilitySet::NET_RAW;
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
}

pub fn can_limit() -> bool {
    let warn =
        |cause: &_| tracing::warn!("instances will run with no CPU or memory limit: {cause:#}");
    cgroup::check_cgroups(systemd::is_service()).inspect_err(warn).is_ok()
}

pub fn cpu() -> MilliCpu {
    MilliCpu(1000 * thread::available_parallelism().map_or(1, usize::from) as u64)
}

pub fn memory() -> ByteCount {
    let machine = rustix::system::sysinfo();
    let installed = machine.totalram as u64 * u64::from(machine.mem_unit);
    let limit = |path| fs::read_to_string(path).ok()?.trim().parse().ok();
    ByteCount(MEMORY_LIMITS.into_iter().filter_map(limit).fold(installed, u64::min))
}

/// Returns the file system's size and not its free space, which would count what instances wrote
/// twice.
pub fn disk(dir: &Path) -> anyhow::Result<ByteCount> {
    let space = rustix::fs::statvfs(dir)
        .with_context(|| format!("cannot measure the disk of {}: give --disk", dir.display()))?;
    let kept_for_root = space.f_bfree.saturating_sub(space.f_bavail);
    let blocks = space.f_blocks.saturating_sub(kept_for_root);
    Ok(ByteCount(blocks.saturating_mul(space.f_frsize)).min(MAX_BYTES))
}
