//! Quantities of CPU and memory. They are integers, so that every replica adds them up alike.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The most that a node may declare or an instance ask for. Sums of these cannot overflow.
pub const MAX_CPU: MilliCpu = MilliCpu(100_000 * 1000);
pub const MAX_MEMORY: Memory = Memory(1 << 50);

/// Thousandths of a core.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct MilliCpu(pub u64);

/// Bytes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Memory(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amounts {
    pub cpu: MilliCpu,
    pub memory: Memory,
}

/// What a node lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortage {
    pub amounts: Amounts,
    /// It has as many instances as a node may have.
    pub instances: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum InvalidAmount {
    #[error("cpu must be from 1m to {MAX_CPU}, not {0}")]
    Cpu(MilliCpu),
    #[error("memory must be from 1 B to {MAX_MEMORY}, not {0}")]
    Memory(Memory),
}

impl Amounts {
    pub fn check(&self) -> Result<(), InvalidAmount> {
        if !(MilliCpu(1)..=MAX_CPU).contains(&self.cpu) {
            return Err(InvalidAmount::Cpu(self.cpu));
        }
        if !(Memory(1)..=MAX_MEMORY).contains(&self.memory) {
            return Err(InvalidAmount::Memory(self.memory));
        }
        Ok(())
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip(other, |a, b| a + b)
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

    /// The largest share of `whole` that any amount takes, in millionths.
    pub(crate) fn share_of(self, whole: Self) -> u64 {
        let share = |part: u64, whole: u64| {
            (u128::from(part) * 1_000_000 / u128::from(whole.max(1))).try_into().unwrap_or(u64::MAX)
        };
        let shares = self.zip(whole, share);
        shares.cpu.0.max(shares.memory.0)
    }

    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cpu: MilliCpu(combine(self.cpu.0, other.cpu.0)),
            memory: Memory(combine(self.memory.0, other.memory.0)),
        }
    }
}

impl Shortage {
    pub(crate) fn is_none(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for MilliCpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 % 1000 {
            0 => write!(f, "{}", self.0 / 1000),
            _ => write!(f, "{}m", self.0),
        }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        bytesize::ByteSize(self.0).display().iec().fmt(f)
    }
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Amounts { cpu, memory } = self.amounts;
        let parts = [
            (cpu.0 > 0).then(|| format!("{cpu} cpu")),
            (memory.0 > 0).then(|| format!("{memory} of memory")),
            self.instances.then(|| "room for another instance".to_owned()),
        ];
        write!(f, "short of {}", parts.into_iter().flatten().collect::<Vec<_>>().join(" and "))
    }
}
