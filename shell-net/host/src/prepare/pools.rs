//! Proof that a pool's directory is the pool. If its disk is not mounted, the path still leads to a
//! directory, in which a volume would be made anew or be taken for erased.
//!
//! So a pool has a file with a random id, and each node remembers that id under the pool's path.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use berth_base::identity::{hex, random};
use berth_core::format::digest;
use tempfile::NamedTempFile;

use crate::os::beneath::mounts;
use crate::os::directories::make_directories;

const MARK: &str = ".berth-pool";
const OWN_POOLS: &str = "pools";
const MEMORIES: &str = "disks";

/// Fails unless the directory is the pool that this node has known at that path. The first time, it
/// takes the directory as it finds it if `may_be_new`, and otherwise only if it is marked as a pool.
pub fn identify(node_dir: &Path, pool: &str, may_be_new: bool) -> anyhow::Result<()> {
    let (mark, memory) = (Path::new(pool).join(MARK), memory_of(node_dir, pool));
    ensure!(Path::new(pool).is_dir(), "the pool's directory {pool} is missing on this node");
    let found = read(&mark)?;
    if let Some(known) = read(&memory)? {
        let (id, disk) = known.split_once(' ').unwrap_or((&known, "its disk"));
        ensure!(
            found.as_deref() == Some(id),
            "{pool} is not the pool that this node had there: mount {disk}. If that is gone for good, \
             or {} is damaged, remove {}",
            mark.display(),
            memory.display()
        );
        return Ok(());
    }
    let id = match found {
        Some(id) => id,
        None if may_be_new => write_once(&mark, &hex(&random::<16>()))?,
        None => bail!(
            "{pool} has no {MARK}, and the pool has volumes: mount its disk there. If that is gone for \
             good, make each volume's directory, to go on without the data"
        ),
    };
    let real = Path::new(pool).canonicalize()?;
    let disks = mounts()?.into_iter().filter(|(at, _)| real.starts_with(at));
    let (at, disk) =
        disks.max_by_key(|(at, _)| at.as_os_str().len()).context("nothing is mounted")?;
    make_directories(&node_dir.join(MEMORIES), 0o700)?;
    write_once(&memory, &format!("{id} {disk} at {}", at.display())).map(drop)
}

/// Comes to know a pool that has data, before any of its volumes is next prepared. An empty one may be
/// a bare mount point.
pub(super) fn get_to_know(node_dir: &Path, pool: &str) -> anyhow::Result<()> {
    let has_data = fs::read_dir(pool)?.next().is_some();
    let is_known = memory_of(node_dir, pool).try_exists()?;
    if has_data && !is_known { identify(node_dir, pool, true) } else { Ok(()) }
}

/// The directory of a node's pool that is given no other.
pub fn own_pool(node_dir: &Path, name: &str) -> PathBuf {
    node_dir.join(OWN_POOLS).join(name)
}

/// Whether a pool in the node's directory has had a volume.
pub fn has_used_pool(node_dir: &Path) -> bool {
    let mut pools = fs::read_dir(node_dir.join(OWN_POOLS)).into_iter().flatten().flatten();
    pools.any(|pool| pool.path().join(MARK).exists())
}

fn memory_of(node_dir: &Path, pool: &str) -> PathBuf {
    node_dir.join(MEMORIES).join(format!("{:016x}", digest(&pool.trim_end_matches('/'))))
}

fn read(path: &Path) -> anyhow::Result<Option<String>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => {
            let bytes = read.with_context(|| format!("cannot read {}", path.display()))?;
            // An empty mark has no id, and must not match an empty memory.
            let text = String::from_utf8_lossy(&bytes).trim().to_owned();
            Ok(Some(if text.is_empty() {
                path.display().to_string().replace(' ', "")
            } else {
                text
            }))
        }
    }
}

/// Writes a file durably, unless another was there first. Returns the text of the one that stays.
fn write_once(path: &Path, text: &str) -> anyhow::Result<String> {
    let directory = path.parent().expect("it is in a directory");
    let write = || -> io::Result<()> {
        let mut draft = NamedTempFile::new_in(directory).map_err(|error| error.kind())?;
        writeln!(draft, "{text}")?;
        draft.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        draft.as_file().sync_all()?;
        match draft.persist_noclobber(path).map_err(io::Error::from) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => File::open(directory)?.sync_all(),
        }
    };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    read(path)?.with_context(|| format!("{} has vanished", path.display()))
}

#[test]
fn a_directory_that_takes_a_pools_place_is_not_the_pool() {
    let [node, other, top] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let (pool, away) = (top.path().join("pool"), top.path().join("away"));
    let check = |node: &tempfile::TempDir, new| identify(node.path(), pool.to_str().unwrap(), new);
    fs::create_dir(&pool).unwrap();
    check(&node, true).unwrap();
    fs::rename(&pool, &away).and_then(|()| fs::create_dir(&pool)).unwrap();
    assert!(check(&node, true).unwrap_err().to_string().contains("is not the pool that"));
    assert!(check(&other, false).unwrap_err().to_string().contains("mount its disk"));
    fs::rename(&away, &pool).unwrap();
    check(&node, false).and(check(&other, false)).unwrap();
}
