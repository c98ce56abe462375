//! Digests of the many states of one run, which share nearly all of their records.

use std::any::Any;
use std::hash::Hasher;
use std::sync::Arc;

use fnv::{FnvBuildHasher, FnvHasher};
use hashbrown::HashMap;
use serde::Serialize;

use crate::format::digest_of_meaning;
use crate::rules::snapshot::{self, Snapshot, SnapshotRecord as Record};
use crate::state::State;

/// The digest of each shared record, by its address. The record is kept too, so that it can neither
/// change nor leave its address to another.
#[derive(Default)]
pub struct Digests(HashMap<usize, (Arc<dyn Any + Send + Sync>, u64), FnvBuildHasher>);

impl Digests {
    /// Equal for two states just when their [`snapshot::digest`] is.
    pub fn of(&mut self, state: &State) -> u64 {
        let Snapshot { revisions, mut records } = snapshot::take(state);
        let mut sum = FnvHasher::default();
        revisions.iter().for_each(|it| sum.write_u64(self.shared(it)));
        records.retain(|record| {
            let digest = match record {
                Record::Member(it) => self.shared(it),
                Record::Reservation(it) => self.shared(it),
                Record::Request(it) => self.shared(it),
                Record::Queued(it) => self.shared(it),
                Record::Volume(it) => self.shared(it),
                Record::Ending(it) => self.shared(it),
                Record::Event(it) => self.shared(it),
                Record::Keyring(it) => self.shared(it),
                Record::Secret(it) => self.shared(it),
                Record::Audit(it) => self.shared(it),
                Record::Backfill(it) => self.shared(it),
                Record::Routing(it) => self.shared(it),
                Record::Certificates(it) => self.shared(it),
                _ => return true,
            };
            sum.write_u64(digest);
            false
        });
        sum.write_u64(digest_of_meaning(&records));
        sum.finish()
    }

    fn shared<T: Serialize + Any + Send + Sync>(&mut self, record: &Arc<T>) -> u64 {
        let known = self.0.entry(Arc::as_ptr(record).addr());
        known.or_insert_with(|| (record.clone(), digest_of_meaning(record))).1
    }
}
