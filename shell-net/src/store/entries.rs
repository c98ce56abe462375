//! The log's table. A row has a run of entries, under the index of the last, because redb spends
//! more on a row than on its bytes.

use std::collections::BTreeMap;

use berth_core::consensus::{LogEntry, LogRun, Write};
use berth_core::format::{Format, Level};
use redb::{ReadableTable, Table};

/// A row is ended once its commands have this many bytes, so that cutting a row stays cheap.
const ROW_BYTES: usize = 48 << 10;

type LogTable<'a> = Table<'a, u64, &'static [u8]>;

/// Reads the entries of every row that reaches `index`, which may include some before it.
pub(super) fn read_from(
    log: &impl ReadableTable<u64, &'static [u8]>,
    index: u64,
) -> anyhow::Result<BTreeMap<u64, LogEntry>> {
    let mut entries = BTreeMap::new();
    for row in log.range(index..)? {
        entries.extend(LogRun::decode(row?.1.value())?.0);
    }
    Ok(entries)
}

pub(super) fn remove_through(log: &mut LogTable, last: u64, level: Level) -> anyhow::Result<()> {
    super::remove(log, ..=last)?;
    let first = log.first()?.map(|(_, row)| LogRun::decode(row.value())).transpose()?;
    let mut row = first.unwrap_or_default();
    row.0.retain(|&(index, _)| index > last);
    insert(log, &row, level)
}

/// Applies a write's truncation and new entries. Unless a new leader overwrites the log, that
/// touches no earlier row.
pub(super) fn extend(log: &mut LogTable, write: &Write, level: Level) -> anyhow::Result<()> {
    let first = write.entries.keys().next().copied().into_iter().chain(write.truncate_from).min();
    let Some(first) = first else { return Ok(()) };
    let mut tail = read_from(log, first)?;
    super::remove(log, first..)?;
    tail.retain(|&index, _| write.truncate_from.is_none_or(|from| index < from));
    tail.extend(write.entries.iter().map(|(&index, entry)| (index, entry.clone())));

    let (mut row, mut bytes) = (LogRun::default(), 0);
    for (index, entry) in tail {
        bytes += entry.command.len();
        row.0.push((index, entry));
        if bytes >= ROW_BYTES {
            insert(log, &std::mem::take(&mut row), level)?;
            bytes = 0;
        }
    }
    insert(log, &row, level)
}

fn insert(log: &mut LogTable, row: &LogRun, level: Level) -> anyhow::Result<()> {
    if let Some((last, _)) = row.0.last() {
        log.insert(last, &*row.encode_at(level)?)?;
    }
    Ok(())
}
