//! Assignments: the part of the state that one node needs. Any server sends them, as deltas
//! between versions that all servers agree on, and a node never takes one older than it has.

mod feed;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use feed::Feed;

use crate::format::digest;
use crate::lease::Lease;
use crate::membership::NodeId;
use crate::monitor::{Epoch, Placement};
use crate::state::{State, Version};
use crate::workload::{Revision, RevisionIndex, RevisionTable};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Update {
    /// It has all that changed after this version. `None`: it has everything.
    base: Option<Version>,
    version: Version,
    lease: Option<Lease>,
    profile_digest: u64,
    revisions: Vec<Arc<Revision>>,
    placed: Vec<Placement<RevisionIndex>>,
    ended: Vec<Epoch>,
}

/// A node's copy.
#[derive(Default)]
pub(crate) struct Assignments {
    /// Zero until the first update.
    pub version: Version,
    pub lease: Option<Lease>,
    pub profile_digest: u64,
    pub placements: BTreeMap<Epoch, Placement>,
}

impl Assignments {
    /// The epochs that may have changed, or `None` if the update is old or does not follow on.
    pub fn apply(&mut self, update: Update) -> Option<Vec<Epoch>> {
        if update.version <= self.version || update.base.is_some_and(|base| base > self.version) {
            return None;
        }
        let placed = update.placed.iter().map(|placement| placement.unpack(&update.revisions));
        let placed: Vec<_> = placed.collect::<Option<_>>()?;
        let mut changed = match update.base {
            Some(_) => update.ended,
            None => self.placements.keys().copied().collect(),
        };
        for epoch in &changed {
            self.placements.remove(epoch);
        }
        changed.extend(placed.iter().map(|placement| placement.epoch));
        self.placements.extend(placed.into_iter().map(|placement| (placement.epoch, placement)));
        self.version = update.version;
        self.lease = update.lease;
        self.profile_digest = update.profile_digest;
        Some(changed)
    }
}

impl State {
    pub(crate) fn assignment_version(&self, node: NodeId) -> Version {
        self.assignment_versions.get(&node).copied().unwrap_or_default()
    }

    fn full_update(&self, node: NodeId) -> Option<Update> {
        self.update(node, None, self.placements_on(node).map(|(_, placement)| placement.epoch))
    }

    fn update(
        &self,
        node: NodeId,
        base: Option<Version>,
        epochs: impl Iterator<Item = Epoch>,
    ) -> Option<Update> {
        let member = self.member(node)?;
        let (mut table, mut placed, mut ended) = (RevisionTable::default(), Vec::new(), Vec::new());
        for epoch in epochs {
            match self.placement(node, epoch) {
                Some((_, placement)) => placed.push(placement.pack(&mut table)),
                None => ended.push(epoch),
            }
        }
        Some(Update {
            base,
            version: self.assignment_version(node),
            lease: member.lease,
            profile_digest: digest(&member.profile),
            revisions: table.into_revisions(),
            placed,
            ended,
        })
    }
}
