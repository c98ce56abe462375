//! What a node says of its machine. This is the one place where a [`Profile`] is made.

use std::net::SocketAddr;
use std::{fs, thread};

use berth_core::membership::Profile;
use berth_core::placement::{Amounts, ByteCount, MilliCpu};

use super::Options;
use crate::keeper;

/// A container's own limit, under cgroups v2 and v1.
const MEMORY_LIMITS: [&str; 2] =
    ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];

pub(super) fn profile(options: &Options, address: SocketAddr) -> Profile {
    let capacity = Amounts {
        cpu: options.cpu.unwrap_or_else(cpu),
        memory: options.memory.unwrap_or_else(memory),
        disk: ByteCount(0),
    };
    Profile {
        os: std::env::consts::OS.to_owned(),
        arch: std::env::consts::ARCH.to_owned(),
        labels: options.labels.clone(),
        weakly_fenced: !keeper::has_namespaces(),
        ..Profile::new(address, capacity)
    }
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
