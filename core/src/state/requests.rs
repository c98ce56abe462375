//! The results of recent requests, so that a retry gets the first outcome and changes nothing.

use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::id_map::IdMap;
use super::{Head, Outcome};
use crate::format::Level;
use crate::model::refusal::{Refusal, RequestRefusal, StoredRefusal};
use crate::model::{ClusterTime, RequestId, Version};

/// A result is forgotten once it meets any one row: it is that old, and that many results have come
/// after it. So a busy cluster keeps what clients may still be retrying, and does not keep all of a
/// quarter of an hour.
pub(super) const REQUEST_MEMORY: [(Duration, usize); 3] = [
    (Duration::from_secs(15 * 60), 0),
    (Duration::from_secs(60), 5_000),
    (Duration::ZERO, 100_000),
];

#[derive(Clone, Debug, Default)]
pub struct Requests {
    /// Ids are random, so a write here copies a node of the map that no cache has. The values are
    /// plain numbers to keep that cheap.
    by_id: OrdMap<RequestId, Version>,
    by_age: IdMap<Version, Arc<Remembered>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Remembered {
    origin: Origin,
    version: Version,
    time: ClusterTime,
    result: Result<Outcome, StoredRefusal>,
}

/// The client's request behind a command.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub id: RequestId,
    /// A digest of the change, which tells a retry from another change under the same id.
    pub digest: u64,
}

impl Requests {
    /// The entry that carried out the request, for as long as its result is remembered.
    pub fn entry_of(&self, request: RequestId) -> Option<Version> {
        self.by_id.get(&request).copied()
    }

    pub(crate) fn recall(&self, origin: Origin) -> Option<Result<Outcome, Refusal>> {
        let first = self.by_age.get(*self.by_id.get(&origin.id)?)?;
        Some(if first.origin.digest == origin.digest {
            first.result.clone().map_err(Refusal::Stored)
        } else {
            Err(RequestRefusal::RequestIdReused.into())
        })
    }

    pub(crate) fn remember(
        &mut self,
        origin: Origin,
        head: &Head,
        result: Result<Outcome, Refusal>,
    ) {
        let Head { version, time, floor, .. } = *head;
        let result = result.map_err(|refusal| refusal.stored_at(Level::at_most(floor)));
        self.insert(Arc::new(Remembered { origin, version, time, result }));
        while let Some(oldest) = { self.iter().next().cloned() }
            && REQUEST_MEMORY
                .iter()
                .any(|&(age, later)| oldest.time + age <= time && self.by_age.len() > later)
        {
            self.by_age.remove(oldest.version);
            self.by_id.remove(&oldest.origin.id);
        }
    }

    pub(crate) fn insert(&mut self, remembered: Arc<Remembered>) {
        self.by_id.insert(remembered.origin.id, remembered.version);
        self.by_age.insert(remembered.version, remembered);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Arc<Remembered>> {
        self.by_age.values()
    }
}
