//! CPU in the kernel's units, which a container engine takes too. In both versions of cgroups, one
//! core has the default weight.

use berth_core::model::MilliCpu;

/// This is the kernel's default scheduling period.
pub const PERIOD_MICROS: u64 = 100_000;
const MIN_QUOTA_MICROS: u64 = 1000;

/// Returns the CPU time that the group may use in each period.
pub fn quota_micros(cpu: MilliCpu) -> u64 {
    (cpu.0 * PERIOD_MICROS / 1000).max(MIN_QUOTA_MICROS)
}

/// Returns the group's weight under cgroups v1.
pub fn shares(cpu: MilliCpu) -> u64 {
    (cpu.0 * 1024 / 1000).clamp(2, 1 << 18)
}

/// Returns the group's weight under cgroups v2.
pub fn weight(cpu: MilliCpu) -> u64 {
    (cpu.0 / 10).clamp(1, 10_000)
}
