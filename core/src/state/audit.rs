//! The audit trail: who asked for each change, and what came of it. It has names, and no values.

use std::sync::Arc;

use imbl::Vector;
use serde::{Deserialize, Serialize};

use super::{Outcome, State};
use crate::model::refusal::Refusal;
use crate::model::{Name, Version, WallTime};

/// The trail keeps this many records. The oldest go to make room.
pub(crate) const MAX_AUDIT_RECORDS: usize = 10_000;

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

impl Audit {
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
        self.audit.push(Arc::new(record));
    }
}
