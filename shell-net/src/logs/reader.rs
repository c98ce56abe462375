//! Merges the logs of a workload's instances by time, in bounded memory and with one file open at a
//! time. A segment that is dropped while it is being read is skipped.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use tokio::sync::mpsc::{self, Receiver, Sender};

use super::files::{self, Segment, Source};
use super::{Line, Query};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
const QUEUED_LINES: usize = 256;
const BATCH_BYTES: u64 = 8 << 10;

/// This node's lines for a workload, oldest first. `dir` is the node's directory. When following,
/// it goes on until the receiver is dropped.
pub fn read(dir: PathBuf, query: Query) -> Receiver<Line> {
    let (lines, receiver) = mpsc::channel(QUEUED_LINES);
    let reader = thread::Builder::new().name("log reader".into());
    if let Err(error) = reader.spawn(move || serve(&dir, query, &lines)) {
        tracing::warn!("cannot read logs: {error}");
    }
    receiver
}

fn serve(node_dir: &Path, mut query: Query, lines: &Sender<Line>) {
    let mut positions = BTreeMap::new();
    loop {
        let sources = Source::all(node_dir).filter(|source| source.workload == query.workload);
        let cursor = |source| {
            let position = positions.get(&source).copied().unwrap_or_default();
            Cursor::new(node_dir, source, position)
        };
        let mut cursors: Vec<_> = sources.map(cursor).collect();
        cursors.sort_by_key(|cursor| cursor.source.epoch);
        let surplus = query.tail.take().map_or(0, |tail| {
            let found = cursors.iter_mut().map(|cursor| cursor.rewind_from_end(tail));
            found.sum::<usize>().saturating_sub(tail)
        });
        let sent = merge(&mut cursors).skip(surplus).try_for_each(|line| lines.blocking_send(line));
        if sent.is_err() || !query.follow || lines.is_closed() {
            return;
        }
        positions = cursors.into_iter().map(|cursor| (cursor.source, cursor.position)).collect();
        thread::sleep(FOLLOW_INTERVAL);
    }
}

fn merge(cursors: &mut [Cursor]) -> impl Iterator<Item = Line> {
    let head = |index, cursor: &mut Cursor| Some(Reverse((cursor.peek()?.time, index)));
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
struct Cursor {
    source: Source,
    dir: PathBuf,
    unread: VecDeque<Segment>,
    position: Position,
    batch: VecDeque<Line>,
}

impl Cursor {
    fn new(node_dir: &Path, source: Source, position: Position) -> Self {
        let dir = source.dir(node_dir);
        Self { source, unread: files::segments(&dir).into(), dir, position, batch: VecDeque::new() }
    }

    fn peek(&mut self) -> Option<&Line> {
        while self.batch.is_empty() {
            let segment = *self.unread.front()?;
            if segment.number > self.position.segment {
                self.position = Position { segment: segment.number, offset: 0 };
            }
            let pending =
                segment.number == self.position.segment && self.position.offset < segment.bytes;
            if !(pending && self.fill(segment).is_ok_and(|advanced| advanced)) {
                self.unread.pop_front();
            }
        }
        self.batch.front()
    }

    /// Whether there was a whole line to read.
    fn fill(&mut self, segment: Segment) -> io::Result<bool> {
        let start = self.position.offset;
        let mut file = File::open(files::segment_path(&self.dir, segment.number))?;
        file.seek(SeekFrom::Start(start))?;
        let mut reader = BufReader::new(file.take(segment.bytes - start));
        let mut record = Vec::new();
        while self.position.offset < start + BATCH_BYTES {
            record.clear();
            reader.read_until(b'\n', &mut record)?;
            if !record.ends_with(b"\n") {
                break;
            }
            self.position.offset += record.len() as u64;
            self.batch.extend(self.source.decode(&record));
        }
        Ok(self.position.offset > start)
    }

    /// Moves to the start of the last `lines` lines, and returns how many of them there are.
    fn rewind_from_end(&mut self, lines: usize) -> usize {
        let mut endings = 0;
        let mut block = [0; BATCH_BYTES as usize];
        for segment in self.unread.iter().rev() {
            let Ok(file) = File::open(files::segment_path(&self.dir, segment.number)) else {
                continue;
            };
            for start in (0..segment.bytes.div_ceil(BATCH_BYTES)).rev().map(|n| n * BATCH_BYTES) {
                let block = &mut block[..(segment.bytes - start).min(BATCH_BYTES) as usize];
                if file.read_exact_at(block, start).is_err() {
                    break;
                }
                for at in (0..block.len()).rev().filter(|&at| block[at] == b'\n') {
                    if endings == lines {
                        let offset = start + at as u64 + 1;
                        self.position = Position { segment: segment.number, offset };
                        return lines;
                    }
                    endings += 1;
                }
            }
        }
        endings
    }
}
