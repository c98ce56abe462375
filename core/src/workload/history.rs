//! A workload's earlier revisions, and the changes that are made from a stored spec: `scale` and
//! `rollback`.

use std::sync::Arc;

use super::{Cause, Group, Revision, Spec, Topology, Workload, WorkloadRefusal};
use crate::name::FullName;
use crate::state::State;

/// The current one included.
pub(crate) const MAX_REVISIONS: usize = 10;

impl Workload {
    /// Oldest first, and the current one last.
    pub fn revisions(&self) -> impl DoubleEndedIterator<Item = &Arc<Revision>> {
        self.history.iter().chain([&self.revision])
    }

    pub fn revision_numbered(&self, number: u32) -> Option<&Arc<Revision>> {
        self.revisions().find(|revision| revision.number == number)
    }

    /// The history of the next revision. The oldest makes room, unless it is the last good one.
    pub(super) fn next_history(&self, good: Option<u32>) -> Arc<[Arc<Revision>]> {
        let mut history: Vec<_> = self.revisions().cloned().collect();
        if history.len() == MAX_REVISIONS {
            history.remove(usize::from(Some(history[0].number) == good));
        }
        history.into()
    }

    fn alone(&self, spec: Spec) -> Group {
        Group { namespace: self.revision.namespace.clone(), specs: vec![spec] }
    }
}

impl State {
    /// A plain number of replicas changes as a whole. A range stays, and bounds the target.
    pub(crate) fn scaled(
        &self,
        name: &FullName,
        target: u32,
    ) -> Result<(Group, Cause), WorkloadRefusal> {
        let workload = self.live_workload(name)?;
        let topology = match workload.spec().topology {
            Topology::Failover => return Err(WorkloadRefusal::NotScalable(name.clone())),
            Topology::Flex { min, max, .. } if min == max => Topology::replicas(target),
            Topology::Flex { min, max, .. } if (min..=max).contains(&target) => {
                Topology::Flex { min, target, max }
            }
            Topology::Flex { min, max, .. } => {
                return Err(WorkloadRefusal::ReplicasOutOfRange {
                    workload: name.clone(),
                    min,
                    max,
                });
            }
        };
        Ok((workload.alone(Spec { topology, ..workload.spec().clone() }), Cause::Scaled))
    }

    /// Without a number: the newest revision that differs, and whose rollout did not fail.
    pub(crate) fn rolled_back(
        &self,
        name: &FullName,
        to: Option<u32>,
    ) -> Result<(Group, Cause), WorkloadRefusal> {
        let workload = self.live_workload(name)?;
        let suits = |revision: &&Arc<Revision>| {
            revision.spec != *workload.spec() && !workload.monitor.failed.contains(&revision.number)
        };
        let revision = match to {
            Some(number) => workload.revision_numbered(number).ok_or_else(|| {
                WorkloadRefusal::RevisionNotFound { workload: name.clone(), number }
            })?,
            None => workload
                .revisions()
                .rfind(suits)
                .ok_or_else(|| WorkloadRefusal::NoEarlierRevision(name.clone()))?,
        };
        Ok((workload.alone(revision.spec.clone()), Cause::RolledBack(revision.number)))
    }
}
