//! How logs lie on disk: `DIR/logs/NAMESPACE.NAME.SLOT.EPOCH/SEGMENT.log`, where each line is
//! `MILLISECONDS out|err TEXT`. Segments are numbered upwards, and only the last one grows.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use berth_core::monitor::Epoch;
use berth_core::name::FullName;
use berth_core::time::WallTime;

use super::{Line, Stream};

/// Whose log it is. Restarts in place keep their epoch, and so share one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source {
    pub workload: FullName,
    pub epoch: Epoch,
    pub slot: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub number: u64,
    pub bytes: u64,
}

impl Source {
    pub(super) fn all(node_dir: &Path) -> impl Iterator<Item = Self> {
        names_in(&node_dir.join("logs")).filter_map(|name| {
            let mut parts = name.splitn(4, '.');
            let namespace = parts.next()?.parse().ok()?;
            let workload = FullName { namespace, name: parts.next()?.parse().ok()? };
            let slot = parts.next()?.parse().ok()?;
            Some(Self { workload, slot, epoch: Epoch(parts.next()?.parse().ok()?) })
        })
    }

    pub(super) fn dir(&self, node_dir: &Path) -> PathBuf {
        let Self { workload: FullName { namespace, name }, slot, epoch } = self;
        node_dir.join(format!("logs/{namespace}.{name}.{slot}.{epoch}"))
    }

    /// `None` for what a full disk or a power cut has left of a line.
    pub(super) fn decode(&self, record: &[u8]) -> Option<Line> {
        let record = String::from_utf8_lossy(record);
        let (time, rest) = record.strip_suffix('\n')?.split_once(' ')?;
        let (stream, text) = match rest.split_once(' ')? {
            ("out", text) => (Stream::Stdout, text.to_owned()),
            ("err", text) => (Stream::Stderr, text.to_owned()),
            _ => return None,
        };
        let time = WallTime(time.parse().ok()?);
        Some(Line { time, slot: self.slot, epoch: self.epoch, stream, text })
    }
}

pub(super) fn encode(time: WallTime, stream: Stream, text: &[u8], records: &mut Vec<u8>) {
    let stream = match stream {
        Stream::Stdout => "out",
        Stream::Stderr => "err",
    };
    write!(records, "{time} {stream} ").expect("a Vec takes any text");
    records.extend_from_slice(text);
    records.push(b'\n');
}

pub(super) fn segment_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:06}.log"))
}

/// Oldest first.
pub(super) fn segments(dir: &Path) -> Vec<Segment> {
    let segment = |name: String| {
        let number = name.strip_suffix(".log")?.parse().ok()?;
        Some(Segment { number, bytes: fs::metadata(dir.join(name)).ok()?.len() })
    };
    let mut segments: Vec<_> = names_in(dir).filter_map(segment).collect();
    segments.sort_by_key(|segment| segment.number);
    segments
}

/// A directory that has not been made yet, or was just pruned, has none.
fn names_in(dir: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}
