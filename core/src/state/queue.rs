//! The groups that wait for room, by priority and then by age.

use std::cmp::Reverse;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Changes, Subject};
use crate::model::refusal::PlacementRefusal;
use crate::model::spec::Group;
use crate::model::{ClusterTime, FullName, QueueId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Queued {
    pub id: QueueId,
    pub group: Group,
    pub since: ClusterTime,
}

pub(crate) type Rank = (Reverse<i32>, QueueId);

#[derive(Clone, Debug, Default)]
pub struct Queue {
    in_order: OrdMap<Rank, Arc<Queued>>,
    by_workload: OrdMap<FullName, Arc<Queued>>,
}

impl Queued {
    /// A group has the priority of its most urgent workload.
    pub fn priority(&self) -> i32 {
        self.group.specs.iter().map(|spec| spec.priority).max().unwrap_or_default()
    }

    fn rank(&self) -> Rank {
        (Reverse(self.priority()), self.id)
    }
}

impl Queue {
    pub(crate) fn insert(&mut self, queued: Arc<Queued>) {
        self.by_workload.extend(queued.group.names().map(|name| (name, queued.clone())));
        self.in_order.insert(queued.rank(), queued);
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Arc<Queued>> {
        self.in_order.values()
    }

    /// The groups, in the order in which they are tried.
    pub fn iter(&self) -> impl Iterator<Item = &Queued> {
        self.records().map(Arc::as_ref)
    }

    /// The waiting group that has this workload.
    pub fn of_workload(&self, workload: &FullName) -> Option<&Queued> {
        self.by_workload.get(workload).map(Arc::as_ref)
    }

    /// Takes out the waiting groups that `group` replaces. It is refused unless `group` has all
    /// their workloads.
    pub(crate) fn supersede(
        &mut self,
        group: &Group,
        changes: &mut Changes,
    ) -> Result<(), PlacementRefusal> {
        for workload in group.names() {
            let Some(queued) = self.of_workload(&workload) else {
                continue;
            };
            if !queued
                .group
                .specs
                .iter()
                .all(|old| group.specs.iter().any(|new| new.name == old.name))
            {
                return Err(PlacementRefusal::NameQueued { workload });
            }
            self.remove(&workload, changes);
        }
        Ok(())
    }

    /// Takes out the whole group that has this workload. Returns false if there is none.
    pub(crate) fn remove(&mut self, workload: &FullName, changes: &mut Changes) -> bool {
        let Some(queued) = self.by_workload.get(workload).cloned() else {
            return false;
        };
        self.in_order.remove(&queued.rank());
        queued.group.names().for_each(|name| drop(self.by_workload.remove(&name)));
        changes.touch(Subject::Queued(queued.id, queued.group.namespace.clone()));
        true
    }

    pub(crate) fn len(&self) -> usize {
        self.in_order.len()
    }

    /// The groups' ranks, in the order in which they are tried.
    pub(crate) fn ranks(&self) -> impl DoubleEndedIterator<Item = Rank> {
        self.in_order.keys().copied()
    }

    pub(crate) fn at(&self, rank: Rank) -> Option<&Queued> {
        self.in_order.get(&rank).map(Arc::as_ref)
    }
}
