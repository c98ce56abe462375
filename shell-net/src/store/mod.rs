//! A server's [`Stored`], in one redb file. A write is made whole or not at all, and once it has
//! returned it survives a power cut. After a failed write the store can be used again.

mod audit;
mod entries;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::io;
use std::ops::RangeBounds;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use berth_core::consensus::{HardState, Stored, Write};
use berth_core::format::{Format, Level};
use redb::backends::FileBackend;
use redb::{Database, ReadableDatabase, ReadableTable, StorageBackend, Table, TableDefinition};
use serde::{Deserialize, Serialize};

pub use audit::Damaged;
use audit::Tally;

/// The cache is small, since the core has the whole store in memory, and reads it only at the
/// start.
const CACHE_BYTES: usize = 2 << 20;
/// redb rounds a value's room up to a power of two, so a piece stays just under one.
const SNAPSHOT_PIECE_BYTES: usize = (64 << 10) - 64;

const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
const SNAPSHOT: TableDefinition<u64, &[u8]> = TableDefinition::new("snapshot");
const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const LAYOUT_KEY: &str = "layout";
const HARD_STATE_KEY: &str = "hard state";
/// Level 1 neither reads nor writes this key.
const WRITES_KEY: &str = "writes";

pub struct Store {
    connect: Connect,
    /// redb refuses all work after an IO error, so a failed write drops it and the next reopens it.
    database: Option<Database>,
    /// What its layout says. It never goes down.
    level: Level,
    tally: Option<Tally>,
    /// The path of a store that is damaged or gone, which the first write replaces.
    lost: Option<PathBuf>,
}

type Connect = Box<dyn Fn() -> anyhow::Result<Database> + Send>;

impl Store {
    /// Creates an empty store if there is no file at `path`. Among its errors is [`Damaged`].
    pub fn open(path: &Path) -> anyhow::Result<(Store, Stored)> {
        let open = || {
            if !path.try_exists()? {
                create(path)?;
            }
            audit::audit(path, |database| writes(&database.begin_read()?.open_table(META)?))?;
            let (store, stored) = Self::load(connect_to(path))?;
            anyhow::Ok((Self { tally: Some(Tally::open(path)?), ..store }, stored))
        };
        open().with_context(|| format!("cannot open the store {}", path.display()))
    }

    /// Stands in for a store that is damaged or gone. That stays as it is until the first write, so
    /// a server that stops before then starts without a store again.
    pub fn lost(path: &Path) -> (Store, Stored) {
        let (connect, lost) = (connect_to(path), Some(path.to_owned()));
        let store = Self { connect, database: None, level: Level::One, tally: None, lost };
        (store, Stored { is_lost: true, ..Stored::default() })
    }

    /// Puts a new store with this one write at `path`, in one step. A store that is there is kept
    /// with `suffix` after its name.
    pub fn replace(path: &Path, write: &Write, suffix: &str) -> anyhow::Result<()> {
        let [new, old] = ["next", suffix].map(|word| path.with_added_extension(word));
        let replace = || {
            create(&new)?;
            // The new store counts on from the old, so the tally holds for whichever has the name.
            let (database, writes) = (connect_to(&new)()?, Tally::read(path)?);
            let transaction = database.begin_write()?;
            transaction.open_table(META)?.insert(WRITES_KEY, &writes.to_le_bytes()[..])?;
            transaction.commit()?;
            commit(&database, write, Level::One)?;
            drop(database);
            if path.try_exists()? {
                fs::remove_file(&old).ok();
                fs::hard_link(path, &old)?;
            }
            fs::rename(&new, path)?;
            sync_directory_of(path)
        };
        replace().with_context(|| format!("cannot replace {}", path.display()))
    }

    /// Blocks until the write is durable. A write that fails may or may not have been made.
    pub fn write(&mut self, write: &Write) -> anyhow::Result<()> {
        if let Some(path) = &self.lost {
            ensure!(
                write.snapshot.is_some(),
                "a server without a store has only a snapshot to write"
            );
            Self::replace(path, write, "damaged")?;
            (self.tally, self.level) = (Some(Tally::open(path)?), write.floor);
            self.lost = None;
            return Ok(());
        }
        let database = self.database.take().map_or_else(&self.connect, Ok)?;
        let writes = commit(&database, write, self.level)?;
        self.tally.iter().for_each(|tally| tally.record(writes));
        (self.database, self.level) = (Some(database), self.level.max(write.floor));
        Ok(())
    }

    fn load(connect: Connect) -> anyhow::Result<(Store, Stored)> {
        let database = connect()?;
        let (level, stored) = read(&database)?;
        Ok((Self { connect, database: Some(database), level, tally: None, lost: None }, stored))
    }
}

fn connect_to(path: &Path) -> Connect {
    let path = path.to_owned();
    Box::new(move || {
        let file = File::options().read(true).write(true).open(&path)?;
        ensure!(file.metadata()?.len() > 0, "the file is empty");
        database_on(FileBackend::new(file)?)
    })
}

fn writes(meta: &impl ReadableTable<&'static str, &'static [u8]>) -> anyhow::Result<u64> {
    let Some(count) = meta.get(WRITES_KEY)? else { return Ok(0) };
    Ok(u64::from_le_bytes(count.value().try_into()?))
}

/// It is read first, so that a release refuses a later one's store before it reads or writes more.
#[derive(Default, Serialize, Deserialize)]
struct Layout {
    /// The highest floor that the store has been written at. Level 1 has no such field, and so 0.
    level: u32,
}

impl Format for Layout {
    const NAME: &'static str = "store";
}

/// Creates an empty store. redb cannot open a file whose creation was cut short, so the file gets
/// its name only when it is whole.
fn create(path: &Path) -> anyhow::Result<()> {
    let draft = path.with_added_extension("new");
    let mut options = File::options();
    let file = options.read(true).write(true).create(true).truncate(true).mode(0o600).open(&draft);
    initialize(&database_on(FileBackend::new(file?)?)?)?;
    if Tally::path(path).try_exists()? {
        Tally::forget(path)?;
    }
    fs::rename(&draft, path)?;
    sync_directory_of(path)
}

fn sync_directory_of(path: &Path) -> anyhow::Result<()> {
    let path = std::path::absolute(path)?;
    Ok(File::open(path.parent().context("it has no directory")?)?.sync_all()?)
}

fn database_on(backend: impl StorageBackend) -> anyhow::Result<Database> {
    Ok(Database::builder()
        .set_cache_size(CACHE_BYTES)
        .create_with_backend(SyncedLength(backend))?)
}

fn initialize(database: &Database) -> anyhow::Result<()> {
    let transaction = database.begin_write()?;
    transaction.open_table(META)?.insert(LAYOUT_KEY, &*Layout::default().encode())?;
    transaction.open_table(SNAPSHOT)?;
    transaction.commit()?;
    commit(database, &Write::default(), Level::One).map(drop)
}

fn read(database: &Database) -> anyhow::Result<(Level, Stored)> {
    let transaction = database.begin_read()?;
    let meta = transaction.open_table(META)?;
    let value = |key| meta.get(key)?.with_context(|| format!("it has no {key}"));
    let (Layout { level }, own) =
        (Layout::decode(value(LAYOUT_KEY)?.value())?, Level::CURRENT.number());
    ensure!(level <= own, "it is of level {level}, and this berth has level {own}: upgrade it");
    let hard_state = HardState::decode(value(HARD_STATE_KEY)?.value())?;

    let mut stored = Stored { hard_state, ..Stored::default() };
    let mut snapshot = Vec::new();
    for piece in transaction.open_table(SNAPSHOT)?.iter()? {
        snapshot.extend_from_slice(piece?.1.value());
    }
    // A snapshot has at least its version byte.
    stored.snapshot = (!snapshot.is_empty()).then(|| snapshot.into());
    stored.entries = entries::read_from(&transaction.open_table(ENTRIES)?, 0)?;
    Ok((Level::at_most(level), stored))
}

/// `reached` is the level that the store's layout has. Returns the count of writes, with this one.
fn commit(database: &Database, write: &Write, reached: Level) -> anyhow::Result<u64> {
    let (transaction, level) = (database.begin_write()?, reached.max(write.floor));
    let mut meta = transaction.open_table(META)?;
    if level > reached {
        meta.insert(LAYOUT_KEY, &*Layout { level: level.number() }.encode_at(level)?)?;
    }
    meta.insert(HARD_STATE_KEY, &*write.hard_state.encode_at(level)?)?;
    let writes = writes(&meta)? + 1;
    meta.insert(WRITES_KEY, &writes.to_le_bytes()[..])?;
    drop(meta);
    let mut log = transaction.open_table(ENTRIES)?;
    if let Some((index, bytes)) = &write.snapshot {
        let mut snapshot = transaction.open_table(SNAPSHOT)?;
        remove(&mut snapshot, ..)?;
        for (number, piece) in (0..).zip(bytes.chunks(SNAPSHOT_PIECE_BYTES)) {
            snapshot.insert(number, piece)?;
        }
        entries::remove_through(&mut log, *index, level)?;
    }
    entries::extend(&mut log, write, level)?;
    drop(log);
    transaction.commit()?;
    Ok(writes)
}

/// Removes a range key by key, because `retain_in` copies a page for every key and frees none until
/// it is done.
fn remove(table: &mut Table<u64, &[u8]>, range: impl RangeBounds<u64>) -> redb::Result<()> {
    let keys = table.range(range)?.map(|pair| Ok(pair?.0.value()));
    for key in keys.collect::<redb::Result<Vec<_>>>()? {
        table.remove(key)?;
    }
    Ok(())
}

/// Makes a new length durable at once. redb panics on a file that is shorter than its header says,
/// which is what a power cut leaves if the header reaches the disk before the length does.
#[derive(Debug)]
struct SyncedLength<B>(B);

impl<B: StorageBackend> StorageBackend for SyncedLength<B> {
    fn len(&self) -> io::Result<u64> {
        self.0.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.read(offset, out)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)?;
        self.0.sync_data()
    }

    fn sync_data(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.0.write(offset, data)
    }

    fn close(&self) -> io::Result<()> {
        self.0.close()
    }
}
