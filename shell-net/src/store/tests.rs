use std::sync::{Arc, Mutex, MutexGuard};

use berth_core::consensus::LogEntry;
use bytes::Bytes;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

const SECTOR_BYTES: usize = 512;
const SEEDS: u64 = 100;
const CUTS_PER_SEED: usize = 10;

#[test]
fn a_thousand_power_cuts_lose_nothing_acknowledged() {
    for seed in 0..SEEDS {
        if let Err(loss) = survive_power_cuts(seed, Disk::default()) {
            panic!("seed {seed}: {loss:#}");
        }
    }
}

#[test]
fn the_power_cuts_expose_a_disk_that_lies_about_sync() {
    let lying = |seed| {
        let disk = Disk::default();
        disk.state().lies = true;
        // redb may also panic on what such a disk leaves.
        std::panic::catch_unwind(|| survive_power_cuts(seed, disk)).ok()?.err()
    };
    assert!((0..SEEDS).filter_map(lying).any(|loss| loss.to_string().contains("acknowledged")));
}

#[test]
fn a_failed_write_succeeds_once_the_disk_has_room() {
    let (disk, rng) = (Disk::default(), &mut ChaCha8Rng::seed_from_u64(0));
    disk.format();
    let (mut store, mut expected) = disk.open().unwrap();
    for _ in 0..100 {
        let write = random_write(&expected, rng);
        disk.state().operations_left = Some(rng.random_range(0..3));
        assert!(store.write(&write).is_err());
        assert!(store.write(&write).is_err());
        disk.state().operations_left = None;
        store.write(&write).unwrap();
        expected.absorb(write);
    }
    disk.state().operations_left = Some(0);
    drop(store);
    disk.cut_power(rng);
    assert!(disk.open().unwrap().1 == expected);
}

#[test]
fn a_file_keeps_its_writes_and_admits_one_store_at_a_time() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    fs::write(path.with_added_extension("new"), "a creation that was cut short").unwrap();
    let (mut store, mut expected) = Store::open(&path).unwrap();
    assert_eq!(expected, Stored::default());
    let rng = &mut ChaCha8Rng::seed_from_u64(0);
    for _ in 0..30 {
        let write = random_write(&expected, rng);
        store.write(&write).unwrap();
        expected.absorb(write);
    }
    assert!(Store::open(&path).is_err());
    drop(store);
    assert!(Store::open(&path).unwrap().1 == expected);
}

#[test]
fn a_file_that_is_not_a_store_is_refused_and_left_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for content in ["", "not a store at all"] {
        fs::write(&file, content).unwrap();
        assert!(Store::open(file.path()).is_err());
        assert_eq!(fs::read_to_string(&file).unwrap(), content);
    }
}

/// The version bytes of the layout, the Raft state and the last row of entries.
fn versions(path: &Path) -> [u8; 3] {
    let transaction = Database::open(path).map(|it| (it.begin_read().unwrap(), it)).unwrap();
    let (meta, log) =
        (transaction.0.open_table(META).unwrap(), transaction.0.open_table(ENTRIES).unwrap());
    let [layout, raft] = [LAYOUT_KEY, HARD_STATE_KEY].map(|key| meta.get(key).unwrap().unwrap());
    [layout, raft, log.last().unwrap().unwrap().1].map(|bytes| bytes.value()[0])
}

#[test]
fn a_store_has_version_1_until_the_floor_is_raised_and_never_goes_back() {
    berth_core::format::fixtures::check::<Layout>();
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    for (index, floor, version) in [(1, Level::One, 1), (2, Level::Two, 2), (3, Level::One, 2)] {
        let (mut store, stored) = Store::open(&path).unwrap();
        assert_eq!(stored.entries.len() as u64, index - 1);
        let entry = LogEntry { term: 1, changes_voters: false, command: Bytes::new() };
        store
            .write(&Write { entries: [(index, entry)].into(), floor, ..Write::default() })
            .unwrap();
        drop(store);
        assert_eq!(versions(&path), [version; 3]);
    }
}

#[test]
fn a_store_of_a_later_release_is_refused_by_name_and_keeps_what_it_has() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store");
    let write = random_write(&Stored::default(), &mut ChaCha8Rng::seed_from_u64(0));
    Store::open(&path).unwrap().0.write(&write).unwrap();
    let before = Store::open(&path).unwrap().1;
    let swap_layout = |bytes: &[u8]| {
        let database = Database::open(&path).unwrap();
        let transaction = database.begin_write().unwrap();
        let old = transaction
            .open_table(META)
            .unwrap()
            .insert(LAYOUT_KEY, bytes)
            .unwrap()
            .unwrap()
            .value()
            .to_vec();
        transaction.commit().unwrap();
        old
    };
    for (layout, cause) in [
        (&[2, 1, 3][..], "it is of level 3, and this berth has level 2"),
        (&[2, 2, 3, 1], "the store has a field or a variant of Layout"),
        (&[9], "the store has format version 9"),
    ] {
        let own = swap_layout(layout);
        let refusal = format!("{:#}", Store::open(&path).err().unwrap());
        assert!(refusal.contains(cause), "{refusal}");
        assert_eq!(swap_layout(&own), layout);
    }
    assert!(Store::open(&path).unwrap().1 == before);
}

/// Cuts the power at a random operation, which may be one of the recovery from the last cut.
fn survive_power_cuts(seed: u64, disk: Disk) -> anyhow::Result<()> {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    disk.format();
    let mut acknowledged = Stored::default();
    for cut in 0..CUTS_PER_SEED {
        disk.state().operations_left = Some(rng.random_range(0..150));
        let mut attempted = acknowledged.clone();
        if let Ok((mut store, _)) = disk.open() {
            loop {
                let write = random_write(&acknowledged, rng);
                attempted.absorb(write.clone());
                if store.write(&write).is_err() {
                    break;
                }
                acknowledged.absorb(write);
            }
        }
        disk.cut_power(rng);
        // A copy is opened, so that the next round finds the disk as the cut left it.
        let copy = Disk(Arc::new(Mutex::new(disk.state().clone())));
        let found = copy.open().with_context(|| format!("unreadable after cut {cut}"))?.1;
        let whole = found == acknowledged || found == attempted;
        anyhow::ensure!(whole, "cut {cut} lost an acknowledged write, or kept half of one");
        acknowledged = found;
    }
    Ok(())
}

fn random_write(stored: &Stored, rng: &mut ChaCha8Rng) -> Write {
    let bytes = |rng: &mut ChaCha8Rng, most: usize| {
        let mut bytes = vec![0; rng.random_range(1..most)];
        rng.fill(&mut bytes[..]);
        Bytes::from(bytes)
    };
    let term = stored.hard_state.term + 1;
    let last = stored.entries.keys().next_back().copied().unwrap_or(stored.hard_state.commit);
    let from = (last + 1).saturating_sub(rng.random_range(0..3));
    let entries = (from..from + rng.random_range(0..12)).map(|index| {
        let most = if rng.random_ratio(1, 20) { 100_000 } else { 300 };
        (index, LogEntry { term, changes_voters: false, command: bytes(rng, most) })
    });
    Write {
        floor: Level::CURRENT,
        entries: entries.collect(),
        hard_state: HardState { term, vote: rng.random(), commit: last },
        snapshot: rng.random_ratio(1, 8).then(|| (last.saturating_sub(5), bytes(rng, 300_000))),
        truncate_from: rng.random_ratio(3, 4).then_some(from),
    }
}

/// A file with a volatile cache in front of it.
#[derive(Clone, Debug, Default)]
struct Disk(Arc<Mutex<DiskState>>);

#[derive(Clone, Debug, Default)]
struct DiskState {
    cached: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
    /// After this many more changes and syncs, they all fail.
    operations_left: Option<usize>,
    lies: bool,
}

impl Disk {
    fn state(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock().unwrap()
    }

    fn format(&self) {
        initialize(&database_on(self.clone()).unwrap()).unwrap();
        self.state().sync();
    }

    fn open(&self) -> anyhow::Result<(Store, Stored)> {
        let disk = self.clone();
        Store::load(Box::new(move || database_on(disk.clone())))
    }

    /// Cuts the power. The file's new length may be lost, and each unsynced write is lost, kept or
    /// torn, in any order.
    fn cut_power(&self, rng: &mut ChaCha8Rng) {
        let state = &mut *self.state();
        if rng.random() {
            state.durable.resize(state.cached.len(), 0);
        }
        state.unsynced.shuffle(rng);
        let luck = [0.0, 0.5, 0.9, 1.0][rng.random_range(0..4)];
        for (offset, data) in state.unsynced.drain(..) {
            let odds = if rng.random_bool(luck) { 1.0 } else { luck / 2.0 };
            for (at, sector) in (offset..).step_by(SECTOR_BYTES).zip(data.chunks(SECTOR_BYTES)) {
                if rng.random_bool(odds) {
                    put(&mut state.durable, at, sector);
                }
            }
        }
        state.cached = state.durable.clone();
        state.operations_left = None;
    }

    fn operate(&self) -> io::Result<MutexGuard<'_, DiskState>> {
        let mut state = self.state();
        if let Some(left) = &mut state.operations_left {
            *left = left.checked_sub(1).ok_or(io::ErrorKind::StorageFull)?;
        }
        Ok(state)
    }
}

impl DiskState {
    fn sync(&mut self) {
        self.durable.resize(self.cached.len(), 0);
        for (offset, data) in self.unsynced.drain(..) {
            put(&mut self.durable, offset, &data);
        }
    }
}

fn put(file: &mut [u8], offset: usize, data: &[u8]) {
    if let Some(place) = file.get_mut(offset..offset + data.len()) {
        place.copy_from_slice(data);
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> io::Result<u64> {
        Ok(self.state().cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let (state, offset) = (self.state(), offset as usize);
        let data = state.cached.get(offset..offset + out.len());
        out.copy_from_slice(data.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.operate()?.cached.resize(len as usize, 0);
        Ok(())
    }

    fn sync_data(&self) -> io::Result<()> {
        let mut state = self.operate()?;
        if !state.lies {
            state.sync();
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        let mut state = self.operate()?;
        put(&mut state.cached, offset as usize, data);
        state.unsynced.push((offset as usize, data.to_vec()));
        Ok(())
    }
}
