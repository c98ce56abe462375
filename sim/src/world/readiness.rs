//! Which instances have really been ready, whatever their nodes have said.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_core::model::{Epoch, Name};
use berth_core::state::{Placement, State};

use super::SimulatedTree;

#[derive(Default)]
pub(crate) struct Readiness {
    /// For each instance that has started, the required resources that have yet to be ready.
    awaited: BTreeMap<Epoch, BTreeSet<Name>>,
    /// When each instance was first ready. One with no resource of its own is from its grant.
    since: BTreeMap<Epoch, Duration>,
    completed: BTreeSet<Epoch>,
}

impl Readiness {
    /// Whether every required resource of the grant's own has been ready at some time.
    pub fn has_been_ready(&self, grant: &Placement) -> bool {
        let mut required = grant.template().resources.iter().filter(|one| one.is_required());
        let awaited = self.awaited.get(&grant.epoch);
        !grant.revision.standby
            && !grant.is_reserved()
            && awaited.map_or_else(|| required.all(|one| one.standby.is_some()), BTreeSet::is_empty)
    }

    pub fn since(&self, epoch: Epoch) -> Option<Duration> {
        self.since.get(&epoch).copied()
    }

    /// Whether a program of this run of a job has ended well.
    pub fn has_completed(&self, epoch: Epoch) -> bool {
        self.completed.contains(&epoch)
    }

    pub(super) fn note_ready(&mut self, tree: &SimulatedTree, now: Duration) {
        let awaited = self.awaited.entry(tree.label.epoch).or_insert_with(|| {
            let all = tree.written.resources.iter();
            let required = all.filter(|(_, one)| one.is_started() && !one.optional && !one.standby);
            required.map(|(id, _)| id.clone()).collect()
        });
        awaited.retain(|id| Some(id) != tree.label.resource.as_ref());
        if awaited.is_empty() {
            self.since.entry(tree.label.epoch).or_insert(now);
        }
    }

    pub(super) fn note_grants(&mut self, state: &State, now: Duration) {
        for grant in state.instances.iter().flat_map(|(_, slot)| &slot.placements) {
            if !self.since.contains_key(&grant.epoch) && self.has_been_ready(grant) {
                self.since.insert(grant.epoch, now);
            }
        }
    }

    pub(super) fn note_completed(&mut self, epoch: Epoch) {
        self.completed.insert(epoch);
    }
}
