//! The errands that nodes have been sent on, by node and by workload.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::{Placement, Revision, RevisionIndex, RevisionTable};
use crate::model::spec::{Hook, Resource};
use crate::model::{ClusterTime, Epoch, NodeId, OrchestrationId, WorkloadId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Errand<R = Arc<Revision>> {
    pub epoch: Epoch,
    pub node: NodeId,
    pub slot: u32,
    pub revision: R,
    /// An index into the template's resources.
    pub resource: u8,
    pub purpose: Purpose,
    /// These variables go on top of the resource's.
    pub env: BTreeMap<String, String>,
    /// The grant that the errand serves, and that it does not outlive.
    pub instance: Option<Epoch>,
    /// The orchestration that sent the errand. Its result counts for no other.
    pub orchestration: Option<OrchestrationId>,
    pub since: ClusterTime,
    /// The node is to stop the errand, and its failure counts for nothing.
    pub called_off: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Task,
    /// A sync that copies to this node.
    Sync(NodeId),
    Hook(Hook),
}

#[derive(Clone, Debug, Default)]
pub struct Errands {
    by_node: OrdMap<(NodeId, Epoch), Arc<Errand>>,
    by_workload: OrdSet<(WorkloadId, NodeId, Epoch)>,
}

impl<R> Errand<R> {
    fn with_revision<S>(&self, revision: S) -> Errand<S> {
        let Self { epoch, node, slot, resource, purpose, instance, orchestration, since, .. } =
            *self;
        Errand {
            epoch,
            node,
            slot,
            revision,
            resource,
            purpose,
            env: self.env.clone(),
            instance,
            orchestration,
            since,
            called_off: self.called_off,
        }
    }
}

impl Errand {
    /// An errand that has yet to be sent, and so has no epoch.
    pub(crate) fn new(
        node: NodeId,
        revision: &Arc<Revision>,
        resource: usize,
        purpose: Purpose,
    ) -> Self {
        Self {
            epoch: Epoch(0),
            node,
            slot: 0,
            revision: revision.clone(),
            resource: resource as u8,
            purpose,
            env: BTreeMap::new(),
            instance: None,
            orchestration: None,
            since: ClusterTime::ZERO,
            called_off: false,
        }
    }

    pub(crate) fn serving(grant: &Placement, resource: usize, purpose: Purpose) -> Self {
        Self {
            slot: grant.slot,
            instance: Some(grant.epoch),
            ..Self::new(grant.node, &grant.revision, resource, purpose)
        }
    }

    pub(crate) fn with(mut self, variable: &str, value: impl ToString) -> Self {
        self.env.insert(variable.to_owned(), value.to_string());
        self
    }

    pub fn resource(&self) -> &Resource {
        &self.revision.spec.template.resources[usize::from(self.resource)]
    }

    /// The resource whose command the errand runs, that command, and how long it may take.
    pub(crate) fn command(&self) -> (&Resource, &[String], Duration) {
        let resource = self.resource();
        let found = match self.purpose {
            Purpose::Hook(hook) => {
                resource.hook(hook).map(|line| (line, self.revision.spec.update.deadline))
            }
            Purpose::Task | Purpose::Sync(_) => {
                resource.recurring().map(|job| (&job.command, job.timeout))
            }
        };
        let (command, timeout) = found.expect("an errand is made from its command");
        (resource, command, timeout)
    }

    pub(crate) fn is_hook(&self) -> bool {
        matches!(self.purpose, Purpose::Hook(_))
    }

    pub(crate) fn pack(&self, table: &mut RevisionTable) -> Errand<RevisionIndex> {
        self.with_revision(table.index(&self.revision))
    }
}

impl Errand<RevisionIndex> {
    pub(crate) fn unpack(&self, revisions: &[Arc<Revision>]) -> Option<Errand> {
        Some(self.with_revision(self.revision.resolve(revisions)?))
    }
}

impl Errands {
    pub(crate) fn insert(&mut self, errand: Errand) {
        self.by_workload.insert((errand.revision.workload, errand.node, errand.epoch));
        self.by_node.insert((errand.node, errand.epoch), Arc::new(errand));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Errand> {
        self.by_node.values().map(Arc::as_ref)
    }

    pub fn get(&self, node: NodeId, epoch: Epoch) -> Option<&Errand> {
        self.by_node.get(&(node, epoch)).map(Arc::as_ref)
    }

    pub(crate) fn on(&self, node: NodeId) -> impl Iterator<Item = &Errand> {
        let errands = self.by_node.range((node, Epoch(0))..=(node, Epoch(u64::MAX)));
        errands.map(|(_, errand)| errand.as_ref())
    }

    pub fn of(&self, id: WorkloadId) -> impl Iterator<Item = &Errand> {
        let range = (id, NodeId(0), Epoch(0))..=(id, NodeId(u64::MAX), Epoch(u64::MAX));
        self.by_workload.range(range).filter_map(|&(_, node, epoch)| self.get(node, epoch))
    }

    pub(crate) fn remove(&mut self, node: NodeId, epoch: Epoch) -> Option<Arc<Errand>> {
        let errand = self.by_node.remove(&(node, epoch))?;
        self.by_workload.remove(&(errand.revision.workload, node, epoch));
        Some(errand)
    }
}
