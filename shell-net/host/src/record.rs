//! A file for each resource that could outlive its driver, from before its start until its stop is
//! confirmed. A new keeper stops what it finds here. None is synced: a reboot ends them all.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use berth_core::format::{Format, Level};
use berth_core::keeper::Launch;
use berth_core::model::{Part, TreeId};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const LOCK_POLL: Duration = Duration::from_millis(20);

/// One resource's file. It is locked for as long as a driver has the resource in hand.
pub(crate) struct ResourceRecord {
    path: PathBuf,
    _lock: File,
}

/// What the file holds after the boot's id. A file of an earlier boot, which a power cut may have
/// torn, is thus never decoded.
#[derive(Serialize, Deserialize)]
struct Contents(Launch);

impl Format for Contents {
    const NAME: &'static str = "record of a resource";
}

pub(crate) fn directory(node_dir: &Path) -> PathBuf {
    node_dir.join("held")
}

/// Returns the name of a resource's file, which is `EPOCH-INDEX`.
pub(crate) fn name(TreeId { epoch, part }: TreeId) -> String {
    let Part::Resource(index) = part else { unreachable!("only a resource is recorded") };
    format!("{epoch}-{index}")
}

/// Returns the launches that were recorded in this boot, and removes every other file. A record of
/// this boot that cannot be read is an error, and stays.
pub(crate) fn inherit(node_dir: &Path) -> anyhow::Result<Vec<Launch>> {
    let (boot, mut launches) = (fs::read(BOOT_ID)?, Vec::new());
    crate::mounts::files::make_directories(&directory(node_dir), 0o700)?;
    for entry in fs::read_dir(directory(node_dir))? {
        let path = entry?.path();
        let is_record =
            path.file_name().is_some_and(|name| !name.as_encoded_bytes().contains(&b'.'));
        // The resource's driver may have just removed the file.
        let bytes = is_record.then(|| fs::read(&path).ok()).flatten().unwrap_or_default();
        let Some(contents) = bytes.strip_prefix(boot.as_slice()) else {
            fs::remove_file(path).ok();
            continue;
        };
        let Contents(launch) = Contents::decode(contents).with_context(|| {
            format!("cannot read {}: remove it once its resource is stopped", path.display())
        })?;
        launches.push(launch);
    }
    Ok(launches)
}

pub(crate) fn is_readable_at(launch: &Launch, level: Level) -> bool {
    level.admit(&Contents(launch.clone())).is_ok()
}

impl ResourceRecord {
    pub fn write(node_dir: &Path, launch: &Launch) -> anyhow::Result<Self> {
        let path = directory(node_dir).join(name(launch.tree));
        let write = || -> io::Result<File> {
            let contents = [&fs::read(BOOT_ID)?[..], &Contents(launch.clone()).encode()].concat();
            let draft = NamedTempFile::new_in(directory(node_dir))?;
            fs::write(&draft, contents)?;
            draft.as_file().lock()?;
            Ok(draft.persist(&path)?)
        };
        let _lock = write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, _lock })
    }

    /// Takes a resource's record, waiting for any driver that has it. Returns `None` if the
    /// resource is known to have stopped.
    pub async fn take_over(node_dir: &Path, tree: TreeId) -> io::Result<Option<Self>> {
        let path = directory(node_dir).join(name(tree));
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        while file.try_lock().is_err() {
            tokio::time::sleep(LOCK_POLL).await;
        }
        Ok((file.metadata()?.nlink() > 0).then_some(Self { path, _lock: file }))
    }

    /// A record that cannot be removed costs only another stop, by the next keeper.
    pub fn remove(self) {
        fs::remove_file(self.path).ok();
    }
}

#[test]
fn a_released_record_is_inherited_and_a_later_one_is_refused_by_name_and_kept() {
    use berth_core::format::fixtures;

    fixtures::check::<Contents>();
    let dir = tempfile::tempdir().unwrap();
    assert!(inherit(dir.path()).unwrap().is_empty());
    let path = directory(dir.path()).join("7-0");
    let inherit_from = |contents: &[u8]| {
        let file = [&fs::read(BOOT_ID).unwrap(), contents].concat();
        fs::write(&path, &file).unwrap();
        let launches = inherit(dir.path());
        assert_eq!(fs::read(&path).unwrap(), file);
        launches.map(|launches| launches.len()).map_err(|error| format!("{error:#}"))
    };
    assert_eq!(inherit_from(&fixtures::values(Contents::NAME)[0]), Ok(1));
    for (later, cause) in
        [([3, 0], "format version 3"), ([2, 99], "a field or a variant of Launch")]
    {
        let refusal = inherit_from(&later).unwrap_err();
        assert!(refusal.contains("7-0") && refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_launch_is_readable_at_level_1_until_it_uses_a_new_field() {
    use berth_core::model::ByteCount;
    use berth_core::model::spec::{Container, Driver};

    let released = &berth_core::format::fixtures::values(Contents::NAME)[0];
    let Contents(launch) = Contents::decode(released).unwrap();
    let levels = |shm_size| {
        let container = Container { shm_size, ..Container::new("db".into()) };
        let launch = Launch { driver: Driver::Container(container.into()), ..launch.clone() };
        Level::ALL.map(|level| is_readable_at(&launch, level))
    };
    assert_eq!([None, Some(ByteCount(1))].map(levels), [[true, true], [false, true]]);
}
