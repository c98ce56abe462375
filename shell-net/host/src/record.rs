//! A file for each resource that could outlive its driver, from before its start until its stop is
//! confirmed. A new keeper stops what it finds here. Each is synced, so that one which cannot be
//! read is damaged, and was not merely torn by a power cut that has ended its resource.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use berth_base::identity::sha256;
use berth_core::format::{Format, Level};
use berth_core::keeper::Launch;
use berth_core::model::{Part, TreeId};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const LEAST_BOOT_DIFFERENCE: usize = 8;
const LOCK_POLL: Duration = Duration::from_millis(20);

/// One resource's file. It is locked for as long as a driver has the resource in hand.
pub(crate) struct ResourceRecord {
    path: PathBuf,
    _lock: File,
}

/// What the file holds after the boot's id.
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

/// Returns the launches that were recorded in this boot, and removes every other file. A record that
/// is damaged or cannot be read is an error, and stays.
pub(crate) fn inherit(node_dir: &Path) -> anyhow::Result<Vec<Launch>> {
    let (boot, mut launches) = (fs::read(BOOT_ID)?, Vec::new());
    crate::os::directories::make_directories(&directory(node_dir), 0o700)?;
    let entries = fs::read_dir(directory(node_dir))?.map(|entry| Ok(entry?.path()));
    for path in entries.collect::<io::Result<Vec<_>>>()? {
        let record = path.with_extension("");
        let is_draft = path.file_name().is_some_and(|name| name.as_encoded_bytes()[0] == b'.');
        if is_draft || (path != record && path != checksum_path(&record)) {
            fs::remove_file(path).ok();
            continue;
        }
        let launch = read(&record, &boot).with_context(|| {
            format!(
                "cannot read {0}: make sure that the container, script or address of that epoch is \
                 stopped, and then remove {0}*",
                record.display()
            )
        })?;
        match launch {
            Some(launch) => launches.extend((path == record).then_some(launch)),
            None => remove(&record),
        }
    }
    Ok(launches)
}

/// Returns `None` if the record is of an earlier boot, or its driver has just removed it.
fn read(path: &Path, boot: &[u8]) -> anyhow::Result<Option<Launch>> {
    let unless_gone = |path: &Path| match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    };
    // A checksum is written after its record and removed before it. Level 1 wrote none.
    let (bytes, sum) = (unless_gone(path)?, unless_gone(&checksum_path(path))?);
    let Some(bytes) = bytes else {
        let is_lost = sum.is_some_and(|sum| sum.starts_with(boot)) && !path.try_exists()?;
        ensure!(!is_lost, "it is missing");
        return Ok(None);
    };
    let is_sound = sum.is_none_or(|sum| sum.ends_with(&sha256(&bytes)));
    let parts = bytes.split_at_checked(boot.len()).filter(|_| is_sound);
    let (written_in, contents) = parts.context("it is damaged")?;
    // The ids of two boots are random, and so differ in most of their digits.
    let difference = written_in.iter().zip(boot).filter(|(a, b)| a != b).count();
    ensure!(!(1..LEAST_BOOT_DIFFERENCE).contains(&difference), "it is damaged");
    Ok(Some(Contents::decode(contents)?.0).filter(|_| difference == 0))
}

/// The checksum has a file of its own, since level 1 could not read a record that had it. It follows
/// the boot's id, and so also shows that a record of this boot has gone missing.
fn checksum_path(record: &Path) -> PathBuf {
    record.with_extension("sum")
}

/// A record that cannot be removed costs only another stop, by the next keeper.
fn remove(record: &Path) {
    let sum = fs::remove_file(checksum_path(record));
    if sum.err().is_none_or(|error| error.kind() == ErrorKind::NotFound) {
        fs::remove_file(record).ok();
    }
}

pub(crate) fn is_readable_at(launch: &Launch, level: Level) -> bool {
    level.admit(&Contents(launch.clone())).is_ok()
}

impl ResourceRecord {
    pub fn write(node_dir: &Path, launch: &Launch) -> anyhow::Result<Self> {
        let path = directory(node_dir).join(name(launch.tree));
        let write = || -> io::Result<File> {
            let boot = fs::read(BOOT_ID)?;
            let contents = [&boot[..], &Contents(launch.clone()).encode()].concat();
            let put = |path: &Path, bytes: &[u8]| {
                let mut draft = NamedTempFile::new_in(directory(node_dir))?;
                draft.write_all(bytes)?;
                draft.as_file().sync_data().and_then(|()| draft.as_file().lock())?;
                io::Result::Ok(draft.persist(path)?)
            };
            let record = put(&path, &contents)?;
            put(&checksum_path(&path), &[&boot[..], &sha256(&contents)].concat())?;
            Ok(record)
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

    pub fn remove(self) {
        remove(&self.path);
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
fn a_record_with_any_damage_is_refused_and_one_of_another_boot_is_dropped() {
    let released = &berth_core::format::fixtures::values(Contents::NAME)[0];
    let (dir, Contents(launch)) =
        (tempfile::tempdir().unwrap(), Contents::decode(released).unwrap());
    inherit(dir.path()).unwrap();
    let path = ResourceRecord::write(dir.path(), &launch).unwrap().path;
    let sound = fs::read(&path).unwrap();
    for at in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[at] ^= 1;
        for damaged in [&flipped, &sound[..at]] {
            fs::write(&path, damaged).unwrap();
            assert!(inherit(dir.path()).unwrap_err().to_string().contains("is stopped"), "{at}");
        }
    }
    fs::remove_file(&path).unwrap();
    assert!(format!("{:#}", inherit(dir.path()).unwrap_err()).contains("it is missing"));
    fs::write(&path, &sound).unwrap();
    for _ in 0..2 {
        assert_eq!(inherit(dir.path()).unwrap(), std::slice::from_ref(&launch));
    }
    assert_eq!(read(&path, &[b'x'; 37]).unwrap(), None);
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
