//! What instances print, kept on the node where they ran. The keeper writes it, and the node reads
//! the same files. Their size is capped as they are written.

mod capture;
mod feed;
mod files;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use berth_core::model::{Epoch, FullName, Name, WallTime};
use serde::{Deserialize, Serialize};

pub(crate) use capture::{Capture, Pipe};
pub use feed::LogFeed;
pub(crate) use files::LogSource;
pub use reader::read;

/// A longer line is split.
const MAX_LINE_BYTES: usize = 16 << 10;

const RETENTION: Retention = Retention {
    instance_bytes: 50 << 20,
    segment_bytes: 5 << 20,
    finished_instances: 200,
    finished_bytes: 500 << 20,
    fair_share: 50,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    pub workload: FullName,
    pub filter: LogFilter,
    /// This keeps only so many of the last lines that are already written.
    pub tail: Option<usize>,
    pub follow: bool,
}

/// A line must match all that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogFilter {
    pub slot: Option<u32>,
    pub epoch: Option<Epoch>,
    pub resource: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub time: WallTime,
    pub slot: u32,
    pub epoch: Epoch,
    /// This is `None` for a command of the instance as a whole.
    pub resource: Option<Name>,
    pub stream: Stream,
    /// The text has no line ending, but may hold any other control character.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Clone, Copy)]
struct Retention {
    instance_bytes: u64,
    /// An instance's oldest lines are dropped this many bytes at a time.
    segment_bytes: u64,
    /// This and `finished_bytes` bound the logs of ended instances on the whole node. The logs that
    /// ended first are removed first.
    finished_instances: usize,
    finished_bytes: u64,
    /// A workload with more ended logs than this, such as a frequent job, loses its own before any
    /// other does.
    fair_share: usize,
}
