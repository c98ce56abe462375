//! A server's disk. A write is made whole or not at all, and is safe only once it is reported.

use std::hash::Hasher;

use berth_core::Input;
use berth_core::consensus::{Stored, Write};
use berth_core::rules::snapshot;
use berth_core::testing::{garble, is_garbled};

use super::{Sighting, World, WorldMark};

#[derive(Default)]
pub(crate) struct Disk {
    contents: Contents,
    /// What a lying disk would be left with after a power cut.
    really_synced: Option<Contents>,
    in_flight: Option<Write>,
    /// The write in flight waits for a stall to end.
    stalled: bool,
    /// The count of writes, which tells the write in flight from one that a crash cut short.
    writes: u64,
}

#[derive(Clone, Default)]
struct Contents {
    stored: Stored,
    snapshot_index: u64,
}

impl Disk {
    /// The last index that would survive a power cut.
    pub fn durable_index(&self) -> u64 {
        let contents = self.really_synced.as_ref().unwrap_or(&self.contents);
        contents.stored.entries.keys().next_back().copied().unwrap_or(contents.snapshot_index)
    }

    pub fn stored(&self) -> &Stored {
        &self.contents.stored
    }

    /// Whether the disk has this entry, or a snapshot that covers its index.
    pub fn has(&self, index: u64, term: u64) -> bool {
        index <= self.contents.snapshot_index
            || self.stored().entries.get(&index).is_some_and(|entry| entry.term == term)
    }

    pub fn commit_index(&self) -> u64 {
        self.contents.stored.hard_state.commit
    }

    pub(super) fn absorb(&mut self, write: Write) {
        if let Some((index, _)) = write.snapshot {
            self.contents.snapshot_index = index;
        }
        self.contents.stored.absorb(write);
    }

    /// What a node finds at its start. With `rot`, each occurrence of its first string is turned
    /// into its second.
    pub(super) fn read(&self, rot: Option<&(String, String)>) -> Stored {
        let mut stored = self.contents.stored.clone();
        if let Some((find, replace)) = rot {
            let spoil = |bytes: &[u8]| {
                let mut rotten = bytes.to_vec();
                for at in (0..bytes.len()).filter(|&at| bytes[at..].starts_with(find.as_bytes())) {
                    rotten[at..at + find.len()].copy_from_slice(replace.as_bytes());
                }
                rotten
            };
            for entry in stored.entries.values_mut() {
                entry.command = spoil(&entry.command).into();
            }
            stored.snapshot = stored.snapshot.map(|bytes| resealed(&bytes, spoil(&bytes)).into());
        }
        stored
    }

    /// Returns false if there is no snapshot to garble.
    pub(super) fn garble(&mut self) -> bool {
        let snapshot = &mut self.contents.stored.snapshot;
        *snapshot = snapshot.as_deref().map(garble);
        snapshot.is_some()
    }

    /// Whether all that this disk has of some entries that the other lacks is a garbled snapshot.
    pub fn has_only_garbled_for(&self, other: &Self) -> bool {
        let state = || snapshot::decode(self.contents.stored.snapshot.as_ref()?).ok();
        other.commit_index() < self.contents.snapshot_index
            && state().is_some_and(|state| is_garbled(&state))
    }

    pub fn is_lost(&self) -> bool {
        self.contents.stored.is_lost
    }

    /// Does as `wipe` does, but the server will know that it had a store.
    pub(super) fn damage(&mut self) -> u64 {
        let index = self.wipe();
        self.contents.stored.is_lost = true;
        index
    }

    /// Empties the disk. Returns the last index that it had.
    pub(super) fn wipe(&mut self) -> u64 {
        let index = self.durable_index();
        *self = Self { writes: self.writes + 1, ..Self::default() };
        index
    }

    pub(super) fn set_lying(&mut self, lying: bool) {
        self.really_synced = lying.then(|| self.contents.clone());
    }

    pub(super) fn lose_power(&mut self) {
        if let Some(synced) = &self.really_synced {
            self.contents = synced.clone();
        }
    }
}

/// Damage that the checksum misses. A snapshot is a version byte, its records, and their digest.
fn resealed(sound: &[u8], mut rotten: Vec<u8>) -> Vec<u8> {
    let seal = |records: &[u8]| {
        let mut hasher = fnv::FnvHasher::default();
        hasher.write(records);
        postcard::to_stdvec(&hasher.finish()).expect("a Vec takes a number")
    };
    let end = (1..sound.len()).rfind(|&end| sound[end..] == seal(&sound[1..end]));
    rotten.truncate(end.expect("a snapshot ends with its digest"));
    rotten.extend(seal(&rotten[1..]));
    rotten
}

impl World {
    pub(super) fn write(&mut self, machine: usize, write: Write) {
        let disk = &mut self.machines[machine].disk;
        assert!(disk.in_flight.replace(write).is_none(), "one write is in flight at a time");
        disk.writes += 1;
        let number = disk.writes;
        let latency = self.millis(0..=4) + self.machines[machine].health.disk_delay;
        self.after(latency, move |world| {
            if world.machines[machine].disk.writes == number {
                world.finish_write(machine);
            }
        });
    }

    pub(super) fn resume_disk(&mut self, machine: usize) {
        if std::mem::take(&mut self.machines[machine].disk.stalled) {
            self.finish_write(machine);
        }
    }

    /// The node has died, and its last write may or may not have been made.
    pub(super) fn abandon_write(&mut self, machine: usize) {
        let made = self.chance(40);
        let disk = &mut self.machines[machine].disk;
        disk.stalled = false;
        match disk.in_flight.take() {
            Some(write) if made => self.store(machine, write),
            Some(_) => self.trace.mark(WorldMark::UnsyncedWriteLost),
            None => {}
        }
    }

    fn store(&mut self, machine: usize, write: Write) {
        let from = write.entries.keys().next().copied();
        let before = self.machines[machine].disk.stored().hard_state;
        self.machines[machine].disk.absorb(write);
        self.sight(machine, &Sighting::Stored { from, before });
    }

    fn finish_write(&mut self, machine: usize) {
        let full = self.machines[machine].health.disk_full;
        let made = !full || self.chance(20);
        let super::Machine { disk, health, .. } = &mut self.machines[machine];
        disk.stalled = health.disk_stalled && disk.in_flight.is_some();
        let Some(write) = disk.in_flight.take_if(|_| !health.disk_stalled) else {
            return;
        };
        if made {
            self.store(machine, write);
        }
        let result = if full { Err("no space left on the device".to_owned()) } else { Ok(()) };
        self.tell_node(machine, self.now, Input::Written(result));
    }
}
