//! A refusal once it is in the log or the state. Only what its client is told is kept, so a later
//! release may reword a refusal, or have none of that name.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{MembershipRefusal, Refusal};
use crate::format::{Level, RefusalForm, Told, Typed};

#[derive(Clone, thiserror::Error)]
#[error("{}", self.told().text)]
pub struct StoredRefusal(Arc<Forms>);

struct Forms {
    told: Told,
    /// `None` if level 1 has no such refusal, or if it was read from version 2.
    typed: Option<Typed>,
}

impl StoredRefusal {
    pub(super) fn told(&self) -> &Told {
        &self.0.told
    }
}

impl Refusal {
    /// Level 1 can store only its own refusals. Any other gives way to the one of those that asks
    /// for the floor to be raised, so that servers of both levels remember the same.
    pub(crate) fn stored_at(&self, floor: Level) -> StoredRefusal {
        let stored = StoredRefusal::from(self);
        if floor > Level::One || stored.0.typed.is_some() {
            return stored;
        }
        let (level, floor) = (Level::CURRENT.number(), floor.number());
        (&Self::from(MembershipRefusal::TooFarAboveFloor { level, floor })).into()
    }

    /// For serde's `with`, on a field that is a `Refusal` until it has been through bytes.
    pub(crate) fn store<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        StoredRefusal::from(self).serialize(to)
    }

    pub(crate) fn load<'de, D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        StoredRefusal::deserialize(from).map(Self::Stored)
    }
}

impl From<&Refusal> for StoredRefusal {
    fn from(refusal: &Refusal) -> Self {
        if let Refusal::Stored(stored) = refusal {
            return stored.clone();
        }
        let (code, kind) = refusal.classify();
        let told = Told { code: code.to_owned(), kind, text: refusal.to_string() };
        Self(Arc::new(Forms { told, typed: Typed::of(refusal) }))
    }
}

impl Serialize for StoredRefusal {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        RefusalForm::serialize(self.0.typed.as_ref(), self.told(), to)
    }
}

impl<'de> Deserialize<'de> for StoredRefusal {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self(Arc::new(match RefusalForm::deserialize(from)? {
            RefusalForm::Typed(typed) => {
                Forms { told: typed.told::<Refusal>(), typed: Some(typed) }
            }
            RefusalForm::Told(told) => Forms { told, typed: None },
        })))
    }
}

/// Two servers that read it from different versions have the same refusal.
impl PartialEq for StoredRefusal {
    fn eq(&self, other: &Self) -> bool {
        self.told() == other.told()
    }
}

impl Eq for StoredRefusal {}

impl fmt::Debug for StoredRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.told().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{BeyondFloor, fixtures};

    /// Servers of both levels apply the same commands, and must remember the same refusals of them.
    #[test]
    fn each_refusal_of_level_1_is_still_made_with_its_code_its_kind_and_its_bytes() {
        for (typed, [code, kind, _]) in fixtures::refusals() {
            let today: Refusal = typed.read().expect(&code);
            let stored = today.stored_at(Level::One);
            assert_eq!((&stored.told().code, format!("{:?}", stored.told().kind)), (&code, kind));
            assert_eq!(*stored.told(), typed.told::<Refusal>());
            assert_eq!(stored.0.typed, Some(typed));
        }
    }

    #[test]
    fn a_refusal_that_level_1_lacks_is_stored_there_as_a_call_to_raise_the_floor() {
        let novel = Refusal::from(BeyondFloor { part: "novelty", floor: Level::One });
        assert_eq!(novel.stored_at(Level::Two).told().code, "floor_too_low");
        let stored = novel.stored_at(Level::One);
        assert!(stored.0.typed.is_some() && stored.to_string().contains("floor --raise"));
    }
}
