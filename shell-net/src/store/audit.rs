//! Finds damage to a store before anything is read from it, and changes no byte of it.
//!
//! redb has a checksum of every page, and looks at them only when asked. Its remedy for a damaged
//! commit is to go back to the one before, which is right after a power cut, and otherwise loses what
//! was acknowledged. So the store counts its writes, and a file beside it repeats the count.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{panic, thread};

use anyhow::{Context, anyhow, ensure};
use berth_core::format::digest;
use redb::backends::InMemoryBackend;
use redb::{Database, StorageBackend};

const THREAD: &str = "store audit";

/// The store cannot be trusted.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Damaged(anyhow::Error);

/// The file that has the count of a store's writes. It is never synced, so a power cut may leave it
/// behind the store or torn, and never ahead.
pub(super) struct Tally(File);

/// Checks a copy of the store in memory. `count_writes` reads the copy's own count.
pub(super) fn audit(
    path: &Path,
    count_writes: fn(&Database) -> anyhow::Result<u64>,
) -> anyhow::Result<()> {
    let bytes = match fs::read(path) {
        // The disk itself says that it cannot read a sector.
        Err(error) if error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) => {
            return Err(Damaged(error.into()).into());
        }
        bytes => bytes?,
    };
    let least = Tally::read(path)?;
    let check = move || {
        ensure!(!bytes.is_empty(), "the file is empty");
        let copy = InMemoryBackend::new();
        copy.set_len(bytes.len() as u64).and_then(|()| copy.write(0, &bytes))?;
        drop(bytes);
        let mut database = super::database_on(copy)?;
        // A bad checksum is an error. `false` says only that the list of free pages was made anew,
        // which a sound store may need after a crash.
        database.check_integrity()?;
        let writes = count_writes(&database)?;
        ensure!(writes >= least, "it has {writes} of the {least} writes that were made");
        Ok(())
    };
    Ok(without_panic(check)?.map_err(Damaged)?)
}

/// redb panics on some kinds of damage, which is then no fault of Berth's to report.
fn without_panic(
    check: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
) -> anyhow::Result<anyhow::Result<()>> {
    static SILENCE: Once = Once::new();
    SILENCE.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if thread::current().name() != Some(THREAD) {
                usual(panic);
            }
        }));
    });
    let checked = thread::Builder::new().name(THREAD.into()).spawn(check)?.join();
    Ok(checked.unwrap_or_else(|_| Err(anyhow!("it is cut short, or its structure is broken"))))
}

impl Tally {
    pub fn path(store: &Path) -> PathBuf {
        store.with_added_extension("writes")
    }

    pub fn open(store: &Path) -> io::Result<Self> {
        let mut options = File::options();
        options.write(true).create(true).truncate(false).mode(0o600);
        options.open(Self::path(store)).map(Self)
    }

    /// A count that is not recorded leaves an earlier one, which only checks less.
    pub fn record(&self, writes: u64) {
        self.0.write_all_at([writes, digest(&writes)].map(u64::to_le_bytes).as_flattened(), 0).ok();
    }

    /// Forgets the count for good. Call it before an empty store takes this one's name.
    pub fn forget(store: &Path) -> io::Result<()> {
        let tally = Self::open(store)?;
        tally.0.set_len(0).and_then(|()| tally.0.sync_all())
    }

    pub fn read(store: &Path) -> anyhow::Result<u64> {
        let bytes = match fs::read(Self::path(store)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            bytes => {
                bytes.with_context(|| format!("cannot read {}", Self::path(store).display()))?
            }
        };
        Ok(match *bytes.as_chunks().0 {
            [writes, checksum] => Some(u64::from_le_bytes(writes))
                .filter(|writes| digest(writes).to_le_bytes() == checksum)
                .unwrap_or(0),
            _ => 0,
        })
    }
}
