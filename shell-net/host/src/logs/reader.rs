//! Merges the logs of a workload's instances by time, in bounded memory and with one file open at a
//! time. A segment that is dropped while it is being read is skipped, and one that cannot be read breaks
//! the feed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use berth_core::model::Name;
use tokio::sync::mpsc::{self, Sender};

use super::files::{self, LineHead, LogSource, MAX_HEAD_BYTES, Segment};
use super::{Line, LogFeed, LogFilter, Query};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
const QUEUED_LINES: usize = 256;
const BATCH_BYTES: u64 = 8 << 10;
/// How far the end of an unfinished line is looked for, before the line is given as it is.
const LOOK_AHEAD_BATCHES: u64 = 32;

/// Reads this node's lines for a workload, oldest first. `dir` is the node's directory. When
/// following, it goes on until the receiver is dropped.
pub fn read(dir: PathBuf, query: Query) -> LogFeed {
    let (lines, receiver) = mpsc::channel(QUEUED_LINES);
    let feed = LogFeed::from(receiver);
    let broken = feed.broken.clone();
    let work = move || {
        if let Err(cause) = serve(&dir, query, &lines) {
            broken.get_or_init(|| cause);
        }
    };
    if let Err(error) = thread::Builder::new().name("log reader".into()).spawn(work) {
        feed.broken.get_or_init(|| format!("it cannot read its logs: {error}"));
    }
    feed
}

/// Logs are made and pruned at any time, so it is no failure that one is not there.
fn failure(path: &Path, error: &io::Error) -> Option<String> {
    (error.kind() != ErrorKind::NotFound)
        .then(|| format!("it cannot read {}: {error}", path.display()))
}

fn failure_to_list(dir: &Path) -> Option<String> {
    failure(dir, &fs::read_dir(dir).err()?)
}

fn serve(node_dir: &Path, mut query: Query, lines: &Sender<Line>) -> Result<(), String> {
    let (mut positions, LogFilter { slot, epoch, resource }) = (BTreeMap::new(), &query.filter);
    loop {
        let sources = LogSource::all(node_dir).filter(|source| {
            source.workload == query.workload
                && slot.is_none_or(|slot| slot == source.slot)
                && epoch.is_none_or(|epoch| epoch == source.epoch)
        });
        let cursor = |source| {
            let position = positions.get(&source).copied().unwrap_or_default();
            LogReader::new(node_dir, source, resource.clone(), position)
        };
        let mut cursors: Vec<_> = sources.map(cursor).collect();
        cursors.sort_by_key(|cursor| cursor.source.epoch);
        let surplus = query.tail.take().map_or(0, |tail| {
            let found = cursors.iter_mut().map(|cursor| cursor.rewind_from_end(tail));
            found.sum::<usize>().saturating_sub(tail)
        });
        let sent = merge(&mut cursors).skip(surplus).try_for_each(|line| lines.blocking_send(line));
        let failure = cursors.iter_mut().find_map(|cursor| cursor.failure.take());
        failure.or_else(|| failure_to_list(&files::root(node_dir))).map_or(Ok(()), Err)?;
        if sent.is_err() || !query.follow || lines.is_closed() {
            return Ok(());
        }
        positions = cursors.into_iter().map(|cursor| (cursor.source, cursor.position)).collect();
        thread::sleep(FOLLOW_INTERVAL);
    }
}

fn merge(cursors: &mut [LogReader]) -> impl Iterator<Item = Line> {
    let head = |index, cursor: &mut LogReader| Some(Reverse((cursor.peek()?.time, index)));
    let heads = cursors.iter_mut().enumerate().filter_map(|(index, cursor)| head(index, cursor));
    let mut heads: BinaryHeap<_> = heads.collect();
    std::iter::from_fn(move || {
        let Reverse((_, index)) = heads.pop()?;
        let line = cursors[index].batch.pop_front();
        heads.extend(head(index, &mut cursors[index]));
        line
    })
}

#[derive(Clone, Copy, Default)]
struct Position {
    segment: u64,
    offset: u64,
}

/// Reads one instance's log as far as it went when the cursor was made.
struct LogReader {
    source: LogSource,
    /// If this is given, only that resource's lines are wanted.
    resource: Option<Name>,
    dir: PathBuf,
    unread: VecDeque<Segment>,
    position: Position,
    batch: VecDeque<Line>,
    failure: Option<String>,
}

impl LogReader {
    fn new(node_dir: &Path, source: LogSource, resource: Option<Name>, position: Position) -> Self {
        let dir = source.dir(node_dir);
        let (unread, failure) = (files::segments(&dir).into(), failure_to_list(&dir));
        Self { source, resource, unread, dir, position, batch: VecDeque::new(), failure }
    }

    fn peek(&mut self) -> Option<&Line> {
        while self.batch.is_empty() {
            let segment = *self.unread.front()?;
            if segment.number > self.position.segment {
                self.position = Position { segment: segment.number, offset: 0 };
            }
            let pending =
                segment.number == self.position.segment && self.position.offset < segment.bytes;
            let filled = if pending { self.fill(segment) } else { Ok(false) };
            if let Err(error) = &filled {
                let failure = failure(&files::segment_path(&self.dir, segment.number), error);
                self.failure = self.failure.take().or(failure);
            }
            if !matches!(filled, Ok(true)) {
                self.unread.pop_front();
            }
        }
        self.batch.front()
    }

    /// Reads a batch of lines, and returns whether there was a whole line to read.
    fn fill(&mut self, segment: Segment) -> io::Result<bool> {
        let start = self.position.offset;
        let mut file = File::open(files::segment_path(&self.dir, segment.number))?;
        file.seek(SeekFrom::Start(start))?;
        let mut reader = BufReader::new(file.take(segment.bytes - start));
        let mut record = Vec::new();
        // The lines in the batch that are unfinished, each of which the next of its pipe replaces.
        let mut unfinished = Vec::<Line>::new();
        let limit = |waits: bool| start + BATCH_BYTES * if waits { LOOK_AHEAD_BATCHES } else { 1 };
        while self.position.offset < limit(!unfinished.is_empty()) {
            record.clear();
            reader.read_until(b'\n', &mut record)?;
            if !record.ends_with(b"\n") {
                break;
            }
            self.position.offset += record.len() as u64;
            let wanted = self
                .source
                .decode(&record)
                .filter(|(line, _)| self.resource.is_none() || self.resource == line.resource);
            let Some((line, is_unfinished)) = wanted else { continue };
            let same_pipe =
                |it: &mut Line| (&it.resource, it.stream) == (&line.resource, line.stream);
            for replaced in unfinished.extract_if(.., same_pipe) {
                let at = self.batch.iter().rposition(|it| *it == replaced);
                self.batch.remove(at.expect("it is in this batch"));
            }
            unfinished.extend(is_unfinished.then(|| line.clone()));
            self.batch.push_back(line);
        }
        Ok(self.position.offset > start)
    }

    /// Moves to the start of the last `lines` lines, and returns how many of them there are.
    fn rewind_from_end(&mut self, lines: usize) -> usize {
        let mut found = 0;
        // A line's head may reach into the block after its own.
        let mut buffer = [0; BATCH_BYTES as usize + MAX_HEAD_BYTES];
        for segment in self.unread.iter().rev() {
            let Ok(file) = File::open(files::segment_path(&self.dir, segment.number)) else {
                continue;
            };
            let mut next_is_whole = false;
            for start in (0..segment.bytes.div_ceil(BATCH_BYTES)).rev().map(|n| n * BATCH_BYTES) {
                let length = buffer.len().min((segment.bytes - start) as usize);
                let block = &mut buffer[..length];
                if file.read_exact_at(block, start).is_err() {
                    break;
                }
                let own = 0..length.min(BATCH_BYTES as usize);
                for at in own.rev().filter(|&at| block[at] == b'\n') {
                    found += usize::from(next_is_whole && self.wants(&block[at + 1..]));
                    if found == lines {
                        let offset = start + at as u64 + 1;
                        self.position = Position { segment: segment.number, offset };
                        return lines;
                    }
                    next_is_whole = true;
                }
                found += usize::from(start == 0 && next_is_whole && self.wants(block));
            }
        }
        found
    }

    /// Whether the first line of `bytes` is finished and passes the filter. It looks only at that line's head.
    fn wants(&self, bytes: &[u8]) -> bool {
        let only = self.resource.as_ref().map(Name::as_str);
        let head = bytes[..bytes.len().min(MAX_HEAD_BYTES)].split(|&byte| byte == b'\n').next();
        head.and_then(LineHead::split).is_some_and(|(head, _)| {
            !head.is_unfinished && (only.is_none() || only == head.resource)
        })
    }
}
