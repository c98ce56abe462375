//! Quantities of CPU, memory and disk. They are integers, so that every replica adds them up alike.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::MAX_GPUS;

/// The most that a node may declare or an instance ask for, so that a node's sums cannot overflow.
pub const MAX_CPU: MilliCpu = MilliCpu(100_000 * 1000);
pub const MAX_BYTES: ByteCount = ByteCount(1 << 50);

/// Thousandths of a core.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct MilliCpu(pub u64);

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ByteCount(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Amounts {
    pub cpu: MilliCpu,
    pub memory: ByteCount,
    /// Scratch space, which ends with the instance.
    pub disk: ByteCount,
}

/// What a node lacks in order to take an instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortage {
    pub amounts: Amounts,
    /// The GPU that is missing, in thousandths, on the devices that come closest.
    pub gpu_thousandths: u64,
    /// The node already has as many instances as a node may have.
    pub instances: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum InvalidAmount {
    #[error("cpu must be from 1m to {MAX_CPU}, not {0}")]
    Cpu(MilliCpu),
    #[error("memory must be from 1 B to {MAX_BYTES}, not {0}")]
    Memory(ByteCount),
    #[error("disk cannot be more than {MAX_BYTES}, and is {0}")]
    Disk(ByteCount),
    #[error("gpus must be a share of one GPU, from 0.001, or a whole number up to {}", MAX_GPUS)]
    Gpus,
    #[error("a pool or a volume must have from 1 B to {MAX_BYTES}, not {0}")]
    Storage(ByteCount),
}

impl ByteCount {
    pub(crate) fn check_storage(self) -> Result<(), InvalidAmount> {
        (ByteCount(1)..=MAX_BYTES).contains(&self).then_some(()).ok_or(InvalidAmount::Storage(self))
    }
}

impl Amounts {
    pub fn check(&self) -> Result<(), InvalidAmount> {
        if !(MilliCpu(1)..=MAX_CPU).contains(&self.cpu) {
            return Err(InvalidAmount::Cpu(self.cpu));
        }
        if !(ByteCount(1)..=MAX_BYTES).contains(&self.memory) {
            return Err(InvalidAmount::Memory(self.memory));
        }
        if self.disk > MAX_BYTES {
            return Err(InvalidAmount::Disk(self.disk));
        }
        Ok(())
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }

    /// By how much each amount is more than `other`'s.
    pub fn beyond(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        self.zip(other, |a, b| a.checked_sub(b).expect("the ledger gives back only what it took"))
    }

    pub(crate) fn each_max(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    pub(crate) fn fits_in(self, room: Self) -> bool {
        self.cpu <= room.cpu && self.memory <= room.memory && self.disk <= room.disk
    }

    /// How many instances of this size would fit in `room`.
    pub(crate) fn copies_in(self, room: Self) -> u64 {
        let copies = room.zip(self, |room, each| room.checked_div(each).unwrap_or(u64::MAX));
        copies.cpu.0.min(copies.memory.0).min(copies.disk.0)
    }

    /// The largest share of `whole` that any of these amounts takes, in millionths.
    pub(crate) fn share_of(self, whole: Self) -> u64 {
        let shares = self.zip(whole, |part, whole| {
            let share = (u128::from(part) * 1_000_000).checked_div(u128::from(whole));
            share.unwrap_or(0).try_into().unwrap_or(u64::MAX)
        });
        shares.cpu.0.max(shares.memory.0).max(shares.disk.0)
    }

    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cpu: MilliCpu(combine(self.cpu.0, other.cpu.0)),
            memory: ByteCount(combine(self.memory.0, other.memory.0)),
            disk: ByteCount(combine(self.disk.0, other.disk.0)),
        }
    }
}

impl Shortage {
    pub(crate) fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

/// A number of thousandths, as people write it: `2` or `0.25`.
pub(super) fn thousandths(count: u128) -> String {
    let text = format!("{}.{:03}", count / 1000, count % 1000);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

impl fmt::Display for MilliCpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 % 1000 {
            0 => write!(f, "{}", self.0 / 1000),
            _ => write!(f, "{}m", self.0),
        }
    }
}

impl fmt::Display for ByteCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bytesize::ByteSize(self.0).display().iec().fmt(f)
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Amounts { cpu, memory, disk } = self.amounts;
        let gpus = self.gpu_thousandths;
        let parts = [
            (cpu.0 > 0).then(|| format!("{cpu} cpu")),
            (memory.0 > 0).then(|| format!("{memory} of memory")),
            (disk.0 > 0).then(|| format!("{disk} of disk")),
            (gpus > 0).then(|| format!("{} GPU", thousandths(gpus.into()))),
            self.instances.then(|| "room for another instance".to_owned()),
        ];
        write!(f, "short of {}", parts.into_iter().flatten().collect::<Vec<_>>().join(" and "))
    }
}
