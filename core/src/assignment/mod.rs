//! Assignments: the part of the state that one node needs. Any server sends them, as deltas
//! between versions that all servers agree on, and a node never takes one older than it has.

mod feed;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use feed::Feed;

use crate::backfill::Summons;
use crate::format::digest;
use crate::lease::Lease;
use crate::membership::NodeId;
use crate::monitor::{Epoch, Errand, Placement};
use crate::name::Name;
use crate::routing::{HeldAddress, Receipt};
use crate::state::{State, Version};
use crate::volume::{Location, VolumeId};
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
    errands: Vec<Errand<RevisionIndex>>,
    ended: Vec<Epoch>,
    /// For those of `placed` and `errands` that have any.
    volumes: Vec<(Epoch, Locations)>,
    /// These are not deltas.
    erasures: BTreeMap<VolumeId, Location>,
    summons: Option<Summons>,
    addresses: BTreeMap<Epoch, HeldAddress>,
    receipt: Option<Arc<Receipt>>,
}

/// A node's copy.
#[derive(Default)]
pub(crate) struct Assignments {
    /// Zero until the first update.
    pub version: Version,
    pub lease: Option<Lease>,
    pub profile_digest: u64,
    pub placements: BTreeMap<Epoch, Placement>,
    pub errands: BTreeMap<Epoch, Errand>,
    volumes: BTreeMap<Epoch, Locations>,
    pub summons: Option<Summons>,
    pub addresses: BTreeMap<Epoch, HeldAddress>,
    pub receipt: Arc<Receipt>,
    pub erasures: BTreeMap<VolumeId, Location>,
}

pub(crate) type Locations = BTreeMap<Name, Location>;

impl Assignments {
    pub fn epochs(&self) -> impl Iterator<Item = Epoch> {
        self.placements.keys().chain(self.errands.keys()).chain(self.addresses.keys()).copied()
    }

    pub fn has(&self, epoch: Epoch) -> bool {
        self.placements.contains_key(&epoch)
            || self.errands.contains_key(&epoch)
            || self.addresses.contains_key(&epoch)
    }

    pub fn volumes_of(&self, epoch: Epoch) -> &Locations {
        self.volumes.get(&epoch).unwrap_or(const { &BTreeMap::new() })
    }

    /// The epochs that may have changed, or `None` if the update is old or does not follow on.
    pub fn apply(&mut self, update: Update) -> Option<Vec<Epoch>> {
        if update.version <= self.version || update.base.is_some_and(|base| base > self.version) {
            return None;
        }
        let placed = update.placed.iter().map(|placement| placement.unpack(&update.revisions));
        let placed: Vec<_> = placed.collect::<Option<_>>()?;
        let errands = update.errands.iter().map(|errand| errand.unpack(&update.revisions));
        let errands: Vec<_> = errands.collect::<Option<_>>()?;
        let mut changed = match update.base {
            Some(_) => update.ended,
            None => self.placements.keys().chain(self.errands.keys()).copied().collect(),
        };
        for epoch in &changed {
            self.placements.remove(epoch);
            self.errands.remove(epoch);
            self.volumes.remove(epoch);
        }
        changed.extend(placed.iter().map(|placement| placement.epoch));
        self.placements.extend(placed.into_iter().map(|placement| (placement.epoch, placement)));
        changed.extend(errands.iter().map(|errand| errand.epoch));
        self.errands.extend(errands.into_iter().map(|errand| (errand.epoch, errand)));
        self.volumes.extend(update.volumes);
        self.summons = update.summons;
        changed.extend(self.addresses.keys().chain(update.addresses.keys()));
        self.addresses = update.addresses;
        self.receipt = update.receipt.unwrap_or_default();
        self.erasures = update.erasures;
        self.version = update.version;
        self.lease = update.lease;
        self.profile_digest = update.profile_digest;
        Some(changed)
    }
}

impl State {
    pub(crate) fn assignment_version(&self, node: NodeId) -> Version {
        self.assignment_versions.get(node).copied().unwrap_or_default()
    }

    fn full_update(&self, node: NodeId) -> Option<Update> {
        let placed = self.placements_on(node).map(|(_, placement)| placement.epoch);
        self.update(node, None, placed.chain(self.errands_on(node).map(|errand| errand.epoch)))
    }

    fn update(
        &self,
        node: NodeId,
        base: Option<Version>,
        epochs: impl Iterator<Item = Epoch>,
    ) -> Option<Update> {
        let member = self.member(node)?;
        let (mut table, mut placed, mut ended) = (RevisionTable::default(), Vec::new(), Vec::new());
        let (mut errands, mut volumes) = (Vec::new(), Vec::new());
        for epoch in epochs {
            let revision = match (self.placement(node, epoch), self.errand(node, epoch)) {
                (Some((_, placement)), _) => {
                    placed.push(placement.pack(&mut table));
                    &placement.revision
                }
                (None, Some(errand)) => {
                    errands.push(errand.pack(&mut table));
                    &errand.revision
                }
                (None, None) => {
                    ended.push(epoch);
                    continue;
                }
            };
            let locations = self.locations(revision, node);
            volumes.extend((!locations.is_empty()).then_some((epoch, locations)));
        }
        Some(Update {
            base,
            version: self.assignment_version(node),
            lease: member.lease,
            profile_digest: digest(&member.profile),
            revisions: table.into_revisions(),
            placed,
            errands,
            ended,
            volumes,
            summons: self.summons(node),
            addresses: self.addresses_on(node),
            receipt: self.receipt(node).cloned(),
            erasures: self.erasures_on(node),
        })
    }
}
