//! The audit trail: who asked for each change, and what came of it. It has names, and no values.

use std::sync::Arc;
use std::time::Duration;

use imbl::Vector;
use serde::{Deserialize, Serialize};

use super::{Outcome, State};
use crate::format::Level;
use crate::model::refusal::{AccessRefusal, Refusal};
use crate::model::{Name, Version, WallTime};

/// The trail keeps this many records. The oldest go to make room.
pub(crate) const MAX_AUDIT_RECORDS: usize = 10_000;
/// At most this many of them are denials, so a token with no rights cannot push the rest out.
pub(crate) const MAX_DENIALS: usize = 1000;
/// The trail takes this many of one token's denials in a minute.
pub(crate) const DENIALS_PER_MINUTE: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Deed {
    pub(crate) actor: String,
    pub(crate) action: String,
    pub(crate) namespace: Option<Name>,
    pub(crate) object: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditRecord {
    pub version: Version,
    pub at: WallTime,
    /// An API token's name, or `join-token:ID`.
    pub actor: String,
    pub action: String,
    pub namespace: Option<Name>,
    pub object: String,
    /// `ok`, or a refusal's code.
    pub outcome: String,
}

#[derive(Clone, Debug, Default)]
pub struct Audit(Vector<Arc<AuditRecord>>);

impl AuditRecord {
    fn is_denial(&self) -> bool {
        AccessRefusal::DENIALS.contains(&self.outcome.as_str())
    }
}

impl Audit {
    /// Whether the trail would take another denial of this token.
    pub fn takes_denial(&self, actor: &str, now: WallTime) -> bool {
        let recent = self.iter().rev().take_while(|it| now < it.at + Duration::from_mins(1));
        recent.filter(|it| it.actor == actor && it.is_denial()).count() < DENIALS_PER_MINUTE
    }

    fn make_room_for_a_denial(&mut self) {
        let denials = self.iter().enumerate().filter(|(_, it)| it.is_denial());
        let denials = Vec::from_iter(denials.map(|(index, _)| index));
        if denials.len() >= MAX_DENIALS {
            self.0.remove(denials[0]);
        }
    }

    /// The records, oldest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &AuditRecord> {
        self.0.iter().map(Arc::as_ref)
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Arc<AuditRecord>> {
        self.0.iter()
    }

    /// Adds a record. If the trail is full, the oldest goes.
    pub(crate) fn push(&mut self, record: Arc<AuditRecord>) {
        if self.0.len() == MAX_AUDIT_RECORDS {
            self.0.pop_front();
        }
        self.0.push_back(record);
    }
}

impl State {
    pub(crate) fn record_deed(&mut self, deed: &Deed, result: &Result<Outcome, Refusal>) {
        let Deed { actor, action, namespace, object } = deed.clone();
        let outcome = result.as_ref().map_or_else(|refusal| refusal.classify().0, |_| "ok").into();
        let (version, at) = (self.head.version, self.head.wall);

        let record = AuditRecord { version, at, actor, action, namespace, object, outcome };
        if record.is_denial() && self.level() > Level::One {
            if !self.audit.takes_denial(&record.actor, at) {
                return;
            }
            self.audit.make_room_for_a_denial();
        }
        self.audit.push(Arc::new(record));
    }
}
