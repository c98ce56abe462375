//! How logs lie on disk: `DIR/logs/NAMESPACE.NAME.SLOT.EPOCH/SEGMENT.log`, where each line is
//! `MILLISECONDS out|err RESOURCE|- TEXT`. Segments are numbered upwards, and only the last one
//! grows.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use berth_core::model::{Epoch, FullName, MAX_NAME_BYTES, Name, WallTime};

use super::{Line, Stream};

/// This is enough room for a line's [`LineHead`].
pub(super) const MAX_HEAD_BYTES: usize = 32 + MAX_NAME_BYTES;
const NO_RESOURCE: &str = "-";

/// The instance that a log belongs to. Its resources, hooks and restarts have the same epoch, and
/// so share one log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub(crate) struct LogSource {
    pub workload: FullName,
    pub epoch: Epoch,
    pub slot: u32,
}

/// The fields that come before a line's text.
pub(super) struct LineHead<'a> {
    pub time: WallTime,
    pub stream: Stream,
    pub resource: Option<&'a str>,
    /// The text is the start of a line whose end has not come. A later record has it again.
    pub is_unfinished: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub number: u64,
    pub bytes: u64,
}

impl LogSource {
    pub(super) fn all(node_dir: &Path) -> impl Iterator<Item = Self> {
        names_in(&root(node_dir)).filter_map(|name| {
            let mut parts = name.splitn(4, '.');
            let namespace = parts.next()?.parse().ok()?;
            let workload = FullName { namespace, name: parts.next()?.parse().ok()? };
            let slot = parts.next()?.parse().ok()?;
            Some(Self { workload, slot, epoch: Epoch(parts.next()?.parse().ok()?) })
        })
    }

    pub(super) fn dir(&self, node_dir: &Path) -> PathBuf {
        let Self { workload: FullName { namespace, name }, slot, epoch } = self;
        root(node_dir).join(format!("{namespace}.{name}.{slot}.{epoch}"))
    }

    /// Reads one stored line, and says whether it is unfinished. Returns `None` for a line that a full disk or a power cut has torn.
    pub(super) fn decode(&self, record: &[u8]) -> Option<(Line, bool)> {
        let (LineHead { time, stream, resource, is_unfinished }, text) =
            LineHead::split(record.strip_suffix(b"\n")?)?;
        let resource = resource.map(str::parse::<Name>).transpose().ok()?;
        let text = String::from_utf8_lossy(text).into_owned();
        Some((
            Line { time, slot: self.slot, epoch: self.epoch, resource, stream, text },
            is_unfinished,
        ))
    }
}

impl<'a> LineHead<'a> {
    /// Splits a stored line into its head and its text.
    pub fn split(record: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut fields = record.splitn(4, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let time = WallTime(field()?.parse().ok()?);
        let word = field()?;
        let is_unfinished = word.ends_with('~');
        let stream = match word.trim_end_matches('~') {
            "out" => Stream::Stdout,
            "err" => Stream::Stderr,
            _ => return None,
        };
        let resource = Some(field()?).filter(|&name| name != NO_RESOURCE);
        Some((Self { time, stream, resource, is_unfinished }, fields.next()?))
    }

    pub fn encode(&self, text: &[u8], records: &mut Vec<u8>) {
        let stream = match self.stream {
            Stream::Stdout => "out",
            Stream::Stderr => "err",
        };
        let (time, resource) = (self.time, self.resource.unwrap_or(NO_RESOURCE));
        let mark = if self.is_unfinished { "~" } else { "" };
        write!(records, "{time} {stream}{mark} {resource} ").expect("a Vec takes any text");
        records.extend_from_slice(text);
        records.push(b'\n');
    }
}

pub(super) fn root(node_dir: &Path) -> PathBuf {
    node_dir.join("logs")
}

pub(super) fn segment_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:06}.log"))
}

/// Lists a log's segments, oldest first.
pub(super) fn segments(dir: &Path) -> Vec<Segment> {
    let segment = |name: String| {
        let number = name.strip_suffix(".log")?.parse().ok()?;
        Some(Segment { number, bytes: fs::metadata(dir.join(name)).ok()?.len() })
    };
    let mut segments: Vec<_> = names_in(dir).filter_map(segment).collect();
    segments.sort_by_key(|segment| segment.number);
    segments
}

/// Lists a directory. One that has not been made yet, or was just pruned, is empty.
fn names_in(dir: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}
