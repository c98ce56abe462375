//! The results of recent requests, so that a retry gets the first outcome and changes nothing.

use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Head, IdMap, Origin, Outcome, Refusal, State, Version};
use crate::request::RequestId;
use crate::time::ClusterTime;

/// A result is forgotten once it is this old and this many have come after it. A busy cluster so
/// keeps what clients may still be retrying, and does not grow for a quarter of an hour.
pub(super) const REQUEST_MEMORY: [(Duration, usize); 3] = [
    (Duration::from_secs(15 * 60), 0),
    (Duration::from_secs(60), 5_000),
    (Duration::ZERO, 100_000),
];

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum RequestRefusal {
    #[error("this request id was already used for a different request: choose a new one")]
    RequestIdReused,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Requests {
    /// A scattered id makes a write copy a node that no cache has. Plain values keep that cheap.
    by_id: OrdMap<RequestId, Version>,
    by_age: IdMap<Version, Arc<Remembered>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Remembered {
    origin: Origin,
    version: Version,
    time: ClusterTime,
    result: Result<Outcome, Refusal>,
}

impl State {
    /// The entry that carried out the request, for as long as its result is remembered.
    pub fn entry_of(&self, request: RequestId) -> Option<Version> {
        self.requests.by_id.get(&request).copied()
    }
}

impl Requests {
    pub fn recall(&self, origin: Origin) -> Option<Result<Outcome, Refusal>> {
        let first = self.by_age.get(*self.by_id.get(&origin.id)?)?;
        Some(if first.origin.digest == origin.digest {
            first.result.clone()
        } else {
            Err(RequestRefusal::RequestIdReused.into())
        })
    }

    pub(super) fn remember(
        &mut self,
        origin: Origin,
        head: &Head,
        result: Result<Outcome, Refusal>,
    ) {
        let Head { version, time, .. } = *head;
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

    pub(super) fn insert(&mut self, remembered: Arc<Remembered>) {
        self.by_id.insert(remembered.origin.id, remembered.version);
        self.by_age.insert(remembered.version, remembered);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Remembered>> {
        self.by_age.values()
    }
}
