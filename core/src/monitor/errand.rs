//! Errands: commands that a node runs once for a workload. Each has an epoch of its own, and ends
//! with its node's lease at the latest, so none is ever run again or left running unseen.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

use super::{Epoch, OrchestrationId, Placement};
use crate::catalog::Subject;
use crate::event::Reason;
use crate::keeper::Exit;
use crate::membership::NodeId;
use crate::state::{Changes, State};
use crate::time::ClusterTime;
use crate::workload::{Hook, Resource, Revision, RevisionIndex, RevisionTable, WorkloadId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Errand<R = Arc<Revision>> {
    pub epoch: Epoch,
    pub node: NodeId,
    pub slot: u32,
    pub revision: R,
    /// An index into the template's resources.
    pub resource: u8,
    pub purpose: Purpose,
    /// On top of the resource's.
    pub env: BTreeMap<String, String>,
    /// The grant that it serves, and that it does not outlive.
    pub instance: Option<Epoch>,
    /// Its result counts for no other.
    pub orchestration: Option<OrchestrationId>,
    pub since: ClusterTime,
    /// Its node is to stop it, and its failure counts for nothing.
    pub called_off: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Task,
    /// To this node.
    Sync(NodeId),
    Hook(Hook),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Errands {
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
    /// One that has yet to be sent.
    pub(super) fn new(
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

    pub(super) fn serving(grant: &Placement, resource: usize, purpose: Purpose) -> Self {
        Self {
            slot: grant.slot,
            instance: Some(grant.epoch),
            ..Self::new(grant.node, &grant.revision, resource, purpose)
        }
    }

    pub(super) fn with(mut self, variable: &str, value: impl ToString) -> Self {
        self.env.insert(variable.to_owned(), value.to_string());
        self
    }

    pub fn resource(&self) -> &Resource {
        &self.revision.spec.template.resources[usize::from(self.resource)]
    }

    /// Whose command it is, the command, and how long it may take.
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

    pub(super) fn is_hook(&self) -> bool {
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
    pub fn insert(&mut self, errand: Errand) {
        self.by_workload.insert((errand.revision.workload, errand.node, errand.epoch));
        self.by_node.insert((errand.node, errand.epoch), Arc::new(errand));
    }
}

impl State {
    pub fn errands(&self) -> impl Iterator<Item = &Errand> {
        self.errands.by_node.values().map(Arc::as_ref)
    }

    pub fn errand(&self, node: NodeId, epoch: Epoch) -> Option<&Errand> {
        self.errands.by_node.get(&(node, epoch)).map(Arc::as_ref)
    }

    pub(crate) fn errands_on(&self, node: NodeId) -> impl Iterator<Item = &Errand> {
        let errands = self.errands.by_node.range((node, Epoch(0))..=(node, Epoch(u64::MAX)));
        errands.map(|(_, errand)| errand.as_ref())
    }

    pub fn errands_of(&self, id: WorkloadId) -> impl Iterator<Item = &Errand> {
        let range = (id, NodeId(0), Epoch(0))..=(id, NodeId(u64::MAX), Epoch(u64::MAX));
        self.errands
            .by_workload
            .range(range)
            .filter_map(|&(_, node, epoch)| self.errand(node, epoch))
    }

    /// Its node must be live.
    pub(super) fn send_errand(&mut self, errand: Errand, changes: &mut Changes) {
        self.head.last_epoch += 1;
        let errand = Errand { epoch: Epoch(self.head.last_epoch), since: self.head.time, ..errand };
        changes.placements.push((errand.node, errand.epoch));
        changes.workloads.push(errand.revision.workload);
        changes.touch(Subject::Workload(errand.revision.workload, errand.revision.full_name()));
        self.touch_if_drained(errand.node, changes);
        self.errands.insert(errand);
    }

    /// So that one that hangs does not hold up what an operator does about it.
    pub(crate) fn call_off(&mut self, id: WorkloadId, hooks: &[Hook], changes: &mut Changes) {
        let named =
            |errand: &&Errand| hooks.iter().any(|&hook| errand.purpose == Purpose::Hook(hook));
        for errand in self.errands_of(id).filter(named).cloned().collect::<Vec<_>>() {
            changes.placements.push((errand.node, errand.epoch));
            self.errands.insert(Errand { called_off: true, ..errand });
        }
    }

    /// An errand that tells its command where the other node is.
    pub(super) fn towards(&self, mut errand: Errand, target: NodeId) -> Errand {
        let profile = self.member(target).map(|member| &member.profile);
        let address = profile.map(|profile| profile.address.ip().to_string());
        for (name, location) in self.locations(&errand.revision, target) {
            let path = profile.and_then(|profile| location.on(profile)).map(|found| found.path());
            errand
                .env
                .extend(path.map(|path| (crate::agent::variable("TARGET_VOLUME", &name), path)));
        }
        errand
            .with("BERTH_TARGET_NODE", self.node_name(target))
            .with("BERTH_TARGET_ADDRESS", address.unwrap_or_default())
    }

    pub(crate) fn end_errands_on(&mut self, node: NodeId, changes: &mut Changes) {
        for epoch in self.errands_on(node).map(|errand| errand.epoch).collect::<Vec<_>>() {
            self.end_errand(node, epoch, &Exit::Fenced, changes);
        }
    }

    /// False if there is no such errand.
    pub(super) fn end_errand(
        &mut self,
        node: NodeId,
        epoch: Epoch,
        exit: &Exit,
        changes: &mut Changes,
    ) -> bool {
        let Some(errand) = self.errands.by_node.remove(&(node, epoch)) else {
            return false;
        };
        let (id, resource, wall) =
            (errand.revision.workload, &errand.resource().id, self.head.wall);
        self.errands.by_workload.remove(&(id, node, epoch));
        changes.placements.push((node, epoch));
        self.touch_if_drained(node, changes);
        let what = match errand.purpose {
            Purpose::Task => format!("the task {resource}"),
            Purpose::Sync(target) => format!("the sync {resource} to {}", self.node_name(target)),
            Purpose::Hook(hook) => format!("the `{hook}` command of {resource}"),
        };
        let note = format!("{what} on {} {exit}", self.node_name(node));
        let reason = if *exit == Exit::SUCCESS { Reason::RunSucceeded } else { Reason::RunFailed };
        self.tell_of(id, Some(node), reason, note.clone());
        let declared = self.known(id).spec().template.resource(resource).is_some();
        self.edit_monitor(id, changes, |monitor| {
            if declared && !errand.is_hook() {
                monitor.results.insert(resource.clone(), (wall, exit.clone()));
            }
        });
        match (errand.purpose, *exit == Exit::SUCCESS) {
            (Purpose::Task, _) | (Purpose::Sync(_), false) => {}
            (Purpose::Sync(target), true) => self.record_copy(&errand, target, changes),
            (Purpose::Hook(hook), true) => self.record_hook(&errand, hook, changes),
            (Purpose::Hook(_), false) if errand.called_off => self.rouse_slots(id, changes),
            (Purpose::Hook(hook), false) => self.hook_failed(&errand, hook, exit, note, changes),
        }
        self.forget_if_ended(id, changes);
        true
    }
}
