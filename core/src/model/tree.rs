//! Trees: what a keeper runs for an instance, and the ways in which one can end.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Epoch;
use super::spec::Hook;

/// Reasons go into the log, so they are cut to this length.
const MAX_REASON_CHARS: usize = 300;

/// Names one thing that the keeper runs: a resource that is up, or a command that is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TreeId {
    /// The epoch of the placement, errand or leased address that the tree belongs to.
    pub epoch: Epoch,
    pub part: Part,
}

/// Which of an epoch's trees this is. The numbers are indexes into the template's resources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Part {
    Resource(u8),
    Check(u8),
    Hook(u8, Hook),
    PreMonitorAction,
    /// The command of a `reboot` or a `crash`.
    MachineAction,
    Errand,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    NotStarted(String),
    /// The tree's lease ended, or its keeper died.
    Fenced,
    OutOfMemory,
    /// The tree was stopped as unhealthy. The string says why its last check failed.
    Unhealthy(String),
    TimedOut(Duration),
    /// The tree was stopped with the instance or the errand that it was part of.
    Interrupted,
    /// The tree's driver has lost track of it, for this reason.
    Vanished(String),
    /// What was to be taken over is not there.
    Absent,
    LetGo,
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
            Self::NotStarted(cause) => write!(f, "could not start: {cause}"),
            Self::Fenced => f.write_str("was stopped with its node's lease"),
            Self::OutOfMemory => f.write_str("was killed for going over its memory limit"),
            Self::Unhealthy(cause) => write!(f, "failed its health check: {cause}"),
            Self::TimedOut(limit) => write!(f, "timed out after {limit:?}"),
            Self::Vanished(cause) => write!(f, "was lost: {cause}"),
            Self::Absent => f.write_str("had ended before it was taken over"),
            Self::LetGo => f.write_str("was handed back"),
            Self::Interrupted => f.write_str("was interrupted"),
        }
    }
}

pub(crate) fn cut(reason: &str) -> String {
    reason.chars().take(MAX_REASON_CHARS).collect()
}
