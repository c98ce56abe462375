//! Revisions: a workload's spec at one moment, shared by every placement made from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Spec, WorkloadId};
use crate::name::{FullName, Name};
use crate::state::Version;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub workload: WorkloadId,
    /// The entry that wrote it. With `workload`, this identifies it.
    pub version: Version,
    /// From 1, and from 1 again after a delete.
    pub number: u32,
    pub namespace: Name,
    pub spec: Spec,
}

impl Revision {
    pub fn full_name(&self) -> FullName {
        self.spec.full_name(&self.namespace)
    }
}

/// Stands for a revision in a snapshot or a message, which then holds each only once.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RevisionIndex(u32);

impl RevisionIndex {
    pub fn resolve(self, revisions: &[Arc<Revision>]) -> Option<Arc<Revision>> {
        revisions.get(self.0 as usize).cloned()
    }
}

#[derive(Default)]
pub(crate) struct RevisionTable {
    revisions: Vec<Arc<Revision>>,
    indexes: BTreeMap<(WorkloadId, Version), RevisionIndex>,
}

impl RevisionTable {
    pub fn index(&mut self, revision: &Arc<Revision>) -> RevisionIndex {
        *self.indexes.entry((revision.workload, revision.version)).or_insert_with(|| {
            self.revisions.push(revision.clone());
            RevisionIndex(self.revisions.len() as u32 - 1)
        })
    }

    pub fn into_revisions(self) -> Vec<Arc<Revision>> {
        self.revisions
    }
}
