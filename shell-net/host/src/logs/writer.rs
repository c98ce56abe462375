//! Appends to the instances' logs and holds them within their [`Retention`]. What the disk refuses
//! is dropped, so that an instance runs on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::PathBuf;

use super::Retention;
use super::files::{self, LogSource, Segment};

pub(super) struct LogWriter {
    node_dir: PathBuf,
    limits: Retention,
    live: BTreeMap<LogSource, OpenLog>,
    /// The logs of ended instances, oldest first, each with its size in bytes.
    finished: VecDeque<(LogSource, u64)>,
}

struct OpenLog {
    dir: PathBuf,
    users: usize,
    /// This is `None` before the first write and after a failed one, when only the disk knows the
    /// state.
    open: Option<Open>,
}

struct Open {
    older: VecDeque<Segment>,
    last: Segment,
    file: File,
}

impl LogWriter {
    /// Treats every log on disk as finished, except those in `open`. The caller must retain each of
    /// those.
    pub fn new(node_dir: PathBuf, limits: Retention, open: &BTreeSet<LogSource>) -> Self {
        let mut found: Vec<_> = LogSource::all(&node_dir).filter(|it| !open.contains(it)).collect();
        found.sort_by_key(|source| source.epoch);
        let mut writer =
            Self { node_dir, limits, live: BTreeMap::new(), finished: VecDeque::new() };
        found.into_iter().for_each(|source| writer.finish(source));
        writer
    }

    /// The log is live until there has been a `release` for every `retain`.
    pub fn retain(&mut self, source: &LogSource) {
        self.finished.retain(|(finished, _)| finished != source);
        let new = || OpenLog { dir: source.dir(&self.node_dir), users: 0, open: None };
        self.live.entry(source.clone()).or_insert_with(new).users += 1;
    }

    pub fn release(&mut self, source: LogSource) {
        let log = self.live.get_mut(&source).expect("it was retained");
        log.users -= 1;
        if log.users == 0 {
            self.live.remove(&source);
            self.finish(source);
        }
    }

    pub fn append(&mut self, source: &LogSource, records: &[u8]) {
        let log = self.live.get_mut(source).expect("it was retained");
        if !records.is_empty() {
            log.open = log.append(records, self.limits).ok();
        }
    }

    fn finish(&mut self, source: LogSource) {
        let dir = source.dir(&self.node_dir);
        if dir.exists() {
            let bytes = files::segments(&dir).iter().map(|segment| segment.bytes).sum();
            self.finished.push_back((source, bytes));
        }
        while self.finished.len() > self.limits.finished_instances
            || self.finished.iter().map(|(_, bytes)| bytes).sum::<u64>()
                > self.limits.finished_bytes
        {
            let oldest = self.finished.remove(self.oldest_of_a_crowd().unwrap_or(0));
            let (oldest, _) = oldest.expect("an empty list is within limits");
            fs::remove_dir_all(oldest.dir(&self.node_dir)).ok();
        }
    }

    fn oldest_of_a_crowd(&self) -> Option<usize> {
        let workloads = || self.finished.iter().map(|(source, _)| &source.workload);
        let mut counts = BTreeMap::new();
        workloads().for_each(|workload| *counts.entry(workload).or_insert(0) += 1);
        workloads().position(|workload| counts[workload] > self.limits.fair_share)
    }
}

impl OpenLog {
    fn append(&mut self, records: &[u8], limits: Retention) -> io::Result<Open> {
        let mut open = self.open.take().map_or_else(|| self.resume(), Ok)?;
        if open.last.bytes >= limits.segment_bytes {
            open.older.push_back(open.last);
            open.last = Segment { number: open.last.number + 1, bytes: 0 };
            open.file = self.open_segment(open.last.number)?;
        }
        open.last.bytes += records.len() as u64;
        while open.older.iter().map(|segment| segment.bytes).sum::<u64>() + open.last.bytes
            > limits.instance_bytes
            && let Some(oldest) = open.older.pop_front()
        {
            fs::remove_file(files::segment_path(&self.dir, oldest.number))?;
        }
        open.file.write_all(records)?;
        Ok(open)
    }

    fn resume(&self) -> io::Result<Open> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let mut older = VecDeque::from(files::segments(&self.dir));
        let mut last = older.pop_back().unwrap_or(Segment { number: 1, bytes: 0 });
        let mut file = self.open_segment(last.number)?;
        let mut ending = *b"\n";
        if let Some(offset) = last.bytes.checked_sub(1) {
            file.read_exact_at(&mut ending, offset)?;
        }
        if ending != *b"\n" {
            file.write_all(b"\n")?;
            last.bytes += 1;
        }
        Ok(Open { older, last, file })
    }

    fn open_segment(&self, number: u64) -> io::Result<File> {
        let path = files::segment_path(&self.dir, number);
        File::options().read(true).append(true).create(true).open(path)
    }
}
