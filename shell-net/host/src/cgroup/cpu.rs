//! CPU in the kernel's units, which a container engine takes too. In both versions of cgroups, one
//! core has the default weight.

use berth_core::model::MilliCpu;

/// The kernel's default.
pub const PERIOD_MICROS: u64 = 100_000;
const MIN_QUOTA_MICROS: u64 = 1000;

/// In each period.
pub fn quota_micros(cpu: MilliCpu) -> u64 {
    (cpu.0 * PERIOD_MICROS / 1000).max(MIN_QUOTA_MICROS)
}

/// Under v1.
pub fn shares(cpu: MilliCpu) -> u64 {
    (cpu.0 * 1024 / 1000).clamp(2, 1 << 18)
}

/// Under v2.
pub fn weight(cpu: MilliCpu) -> u64 {
    (cpu.0 / 10).clamp(1, 10_000)
}
