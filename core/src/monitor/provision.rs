//! Provisioning. A resource is provisioned on a node before it first starts there. The leader
//! instance goes first and does the shared resources too; to unprovision, it goes last.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Blame, Errand, FailedAt, Failure, InstanceKey, Purpose};
use crate::keeper::Exit;
use crate::membership::NodeId;
use crate::name::Name;
use crate::state::{Changes, Refusal, State};
use crate::workload::{Hook, MonitorAction, Resource, Revision, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Provisioned {
    True,
    False,
    Mixed,
}

pub(super) enum Provisioning {
    Done,
    Next(Box<Errand>),
    Waiting,
}

/// How the monitor's record names a resource on a node.
fn entry(resource: &Resource, node: NodeId) -> (Name, Option<NodeId>) {
    (resource.id.clone(), Some(node).filter(|_| !resource.shared))
}

impl State {
    /// The node of the lowest slot that has a ready one, or else the first ready node that it lists.
    pub fn leader_node(&self, workload: &Workload) -> Option<NodeId> {
        let placed = self.instances_of(workload.id).filter_map(|(_, instance)| {
            instance
                .hold()
                .or(instance.current())
                .map(|placement| placement.node)
                .or(instance.last_start)
        });
        placed.chain(workload.monitor.listed.iter().copied()).find(|&node| self.is_live(node))
    }

    /// `None` if it has nothing to provision.
    pub fn provisioned(&self, workload: &Workload) -> Option<Provisioned> {
        let resources = workload
            .spec()
            .template
            .resources
            .iter()
            .filter(|one| one.hook(Hook::Provision).is_some());
        resources.clone().next()?;
        let homes = self.homes(workload);
        let mut needed =
            resources.flat_map(|resource| homes.iter().map(move |&node| entry(resource, node)));
        let done = &workload.monitor.provisioned;
        Some(match needed.all(|entry| done.contains(&entry)) {
            _ if done.is_empty() => Provisioned::False,
            true => Provisioned::True,
            false => Provisioned::Mixed,
        })
    }

    /// The members that it lists, is on, or was last on.
    pub(super) fn homes(&self, workload: &Workload) -> BTreeSet<NodeId> {
        let instances = self.instances_of(workload.id).map(|(_, instance)| instance);
        let placed = instances.flat_map(|instance| {
            instance.placements.iter().map(|one| one.node).chain(instance.last_start)
        });
        let homes = placed.chain(workload.monitor.listed.iter().copied());
        homes.filter(|&node| !self.is_removed(node)).collect()
    }

    pub(super) fn provisioning(
        &self,
        workload: &Workload,
        revision: &Arc<Revision>,
        node: NodeId,
    ) -> Provisioning {
        if !revision.spec.template.has_hook(Hook::Provision) {
            return Provisioning::Done;
        }
        let mut missing = revision.spec.template.in_order();
        missing.retain(|(_, resource)| {
            resource.hook(Hook::Provision).is_some()
                && !workload.monitor.provisioned.contains(&entry(resource, node))
        });
        let Some(&(next, _)) = missing.first() else {
            return Provisioning::Done;
        };
        let shared = missing.iter().any(|(_, resource)| resource.shared);
        let busy = self
            .errands_of(workload.id)
            .any(|errand| errand.is_hook() && (shared || errand.node == node));
        if busy || (shared && self.provisioner(workload) != Some(node)) {
            return Provisioning::Waiting;
        }
        Provisioning::Next(Box::new(Errand::new(
            node,
            revision,
            next,
            Purpose::Hook(Hook::Provision),
        )))
    }

    /// The next `unprovision` command of each ready node that may go on.
    pub(super) fn unprovisioning(&self, workload: &Workload) -> Vec<Errand> {
        let done = &workload.monitor.provisioned;
        let leader = self.leader_node(workload).or_else(|| {
            self.members().find(|member| member.takes_instances()).map(|member| member.id)
        });
        let next_on = |node: NodeId, leads: bool| {
            let left = |resource: &Resource| {
                resource.hook(Hook::Unprovision).is_some()
                    && (leads || !resource.shared)
                    && done.contains(&entry(resource, node))
            };
            let (index, _) = workload
                .spec()
                .template
                .in_order()
                .into_iter()
                .rfind(|(_, resource)| left(resource))?;
            Some(Errand::new(node, &workload.revision, index, Purpose::Hook(Hook::Unprovision)))
        };
        let nodes: BTreeSet<_> = done.iter().filter_map(|&(_, node)| node).collect();
        let others = nodes.into_iter().filter(|&node| Some(node) != leader && self.is_live(node));
        let errands: Vec<_> = others.filter_map(|node| next_on(node, false)).collect();
        match errands.is_empty() {
            true => leader.and_then(|leader| next_on(leader, true)).into_iter().collect(),
            false => errands,
        }
    }

    /// A resource with no `provision` command was provisioned by someone else, wherever it may be.
    pub(super) fn assume_provisioned(&mut self, workload: &Workload, changes: &mut Changes) {
        let homes = self.homes(workload);
        let resources = workload.spec().template.resources.iter();
        let given = resources.filter(|one| {
            one.hook(Hook::Unprovision).is_some() && one.hook(Hook::Provision).is_none()
        });
        let entries =
            given.flat_map(|resource| homes.iter().map(move |&node| entry(resource, node)));
        self.edit_monitor(workload.id, changes, |monitor| monitor.provisioned.extend(entries));
    }

    pub(super) fn provision_for_hold(
        &mut self,
        key: InstanceKey,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let hold =
            self.instance(key).and_then(|instance| instance.hold()).ok_or(Refusal::Overtaken)?;
        let Provisioning::Next(errand) =
            self.provisioning(self.known(key.workload), &hold.revision, hold.node)
        else {
            return Err(Refusal::Overtaken);
        };
        self.send_errand(Errand { slot: key.slot, ..*errand }, changes);
        // It now waits for the errand, and the leader must know to wake it.
        changes.instances.push(key);
        Ok(())
    }

    pub(super) fn record_hook(&mut self, errand: &Errand, hook: Hook, changes: &mut Changes) {
        let entry = entry(errand.resource(), errand.node);
        self.edit_monitor(errand.revision.workload, changes, |monitor| match hook {
            Hook::Provision => _ = monitor.provisioned.insert(entry),
            Hook::Unprovision => _ = monitor.provisioned.remove(&entry),
            Hook::Eligible | Hook::Promote | Hook::Demote | Hook::Resize | Hook::Migrate => {}
        });
    }

    /// A node that is lost leaves the barrier, unless its work was for all.
    pub(super) fn hook_failed(
        &mut self,
        errand: &Errand,
        hook: Hook,
        exit: &Exit,
        note: String,
        changes: &mut Changes,
    ) {
        let (id, resource) = (errand.revision.workload, errand.resource());
        let key = InstanceKey { workload: id, slot: errand.slot };
        let failure = Failure {
            resource: Some(resource.id.clone()),
            exit: exit.clone(),
            stage: FailedAt::Preparing,
            action: MonitorAction::None,
        };
        let Errand { slot, node, epoch, .. } = *errand;
        let blame = Blame { slot, node, epoch, revision: errand.revision.number, failure };
        let current =
            self.known(id).monitor.orchestration.as_ref().map(|orchestration| orchestration.id);
        let excused = *exit == Exit::Fenced && !resource.shared && hook != Hook::Migrate;
        let held_here = self
            .instance(key)
            .and_then(|instance| instance.hold())
            .is_some_and(|hold| hold.node == node && hold.epoch < epoch);
        match errand.orchestration {
            Some(_) if errand.orchestration == current && !excused => {
                // A command that has failed has moved nothing.
                let undone = u32::from(matches!(exit, Exit::Code(_) | Exit::NotStarted(_)));
                self.edit_monitor(id, changes, |monitor| {
                    monitor.orchestration.iter_mut().for_each(|one| one.stage -= undone)
                });
                self.fail(id, note, Some(blame), changes)
            }
            None if held_here && *exit != Exit::Fenced => {
                let now = self.head.time;
                self.edit_instance(key, changes, |instance| {
                    instance.abandon_hold(note, now);
                    // Its output is under the errand's epoch.
                    instance.trouble.iter_mut().for_each(|trouble| trouble.last.epoch = epoch);
                });
            }
            Some(_) | None => {}
        }
    }

    /// The leader, of the nodes that are on their way to provisioning something.
    fn provisioner(&self, workload: &Workload) -> Option<NodeId> {
        let mut holds = self.instances_of(workload.id).filter_map(|(_, instance)| instance.hold());
        match workload.goal() {
            Some(super::Goal::Provisioned) => self.leader_node(workload),
            _ => holds.next().map(|hold| hold.node),
        }
    }
}
