//! Provisioning. A resource is provisioned on a node before it first starts there. One node, the
//! workload's *leader node*, goes first and does the shared resources too. To unprovision, it goes
//! last.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::send_errand;
use crate::model::refusal::Refusal;
use crate::model::spec::{Hook, MonitorAction, Resource};
use crate::model::{Exit, Name, NodeId};
use crate::rules::{monitor, rollout};
use crate::state::{
    Blame, Changes, Errand, FailedAt, Failure, Goal, InstanceKey, Purpose, Revision, State,
    Workload,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Provisioned {
    True,
    False,
    Mixed,
}

pub(crate) enum Provisioning {
    Done,
    Next(Box<Errand>),
    Waiting,
}

/// The node that provisions first: that of the lowest slot that has a ready node, or else the first
/// ready node that the workload lists.
pub fn leader_node(state: &State, workload: &Workload) -> Option<NodeId> {
    let placed = state.instances.of(workload.id).filter_map(|(_, instance)| {
        instance
            .hold()
            .or(instance.current())
            .map(|placement| placement.node)
            .or(instance.last_start)
    });
    placed.chain(listed(state, workload)).find(|&node| state.members.is_live(node))
}

/// How far the workload is provisioned, or `None` if it has nothing to provision.
pub fn provisioned(state: &State, workload: &Workload) -> Option<Provisioned> {
    let resources =
        workload.spec().template.resources.iter().filter(|one| one.hook(Hook::Provision).is_some());
    resources.clone().next()?;
    let homes = self::homes(state, workload);
    let mut needed =
        resources.flat_map(|resource| homes.iter().map(move |&node| entry(resource, node)));
    let done = &workload.monitor.provisioned;
    Some(match needed.all(|entry| done.contains(&entry)) {
        _ if done.is_empty() => Provisioned::False,
        true => Provisioned::True,
        false => Provisioned::Mixed,
    })
}

/// The members that the workload lists, is on, or was last on.
pub(crate) fn homes(state: &State, workload: &Workload) -> BTreeSet<NodeId> {
    let instances = state.instances.of(workload.id).map(|(_, instance)| instance);
    let placed = instances.flat_map(|instance| {
        instance.placements.iter().map(|one| one.node).chain(instance.last_start)
    });
    placed.chain(listed(state, workload)).filter(|&node| !state.is_removed(node)).collect()
}

/// A witness runs nothing, even if it is listed.
fn listed(state: &State, workload: &Workload) -> impl Iterator<Item = NodeId> {
    workload.monitor.listed.iter().copied().filter(|&node| !state.members.is_witness(node))
}

pub(crate) fn provisioning(
    state: &State,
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
    let busy = state
        .errands
        .of(workload.id)
        .any(|errand| errand.is_hook() && (shared || errand.node == node));
    if busy || (shared && provisioner(state, workload) != Some(node)) {
        return Provisioning::Waiting;
    }
    Provisioning::Next(Box::new(Errand::new(node, revision, next, Purpose::Hook(Hook::Provision))))
}

/// The next `unprovision` command of each ready node that may go on.
pub(crate) fn unprovisioning(state: &State, workload: &Workload) -> Vec<Errand> {
    let done = &workload.monitor.provisioned;
    let leader = leader_node(state, workload).or_else(|| {
        state.members.iter().find(|member| member.takes_instances()).map(|member| member.id)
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
    let others =
        nodes.into_iter().filter(|&node| Some(node) != leader && state.members.is_live(node));
    let errands: Vec<_> = others.filter_map(|node| next_on(node, false)).collect();
    match errands.is_empty() {
        true => leader.and_then(|leader| next_on(leader, true)).into_iter().collect(),
        false => errands,
    }
}

/// Records as provisioned each resource that has `unprovision` and no `provision`. Someone else
/// provisioned it, on whichever of the workload's nodes it may be.
pub(crate) fn assume_provisioned(state: &mut State, workload: &Workload, changes: &mut Changes) {
    let homes = self::homes(state, workload);
    let resources = workload.spec().template.resources.iter();
    let given = resources
        .filter(|one| one.hook(Hook::Unprovision).is_some() && one.hook(Hook::Provision).is_none());
    let entries = given.flat_map(|resource| homes.iter().map(move |&node| entry(resource, node)));
    state
        .workloads
        .edit_monitor(workload.id, changes, |monitor| monitor.provisioned.extend(entries));
}

pub(crate) fn provision_for_hold(
    state: &mut State,
    key: InstanceKey,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let hold =
        state.instances.get(key).and_then(|instance| instance.hold()).ok_or(Refusal::Overtaken)?;
    let Provisioning::Next(errand) =
        provisioning(state, state.workloads.known(key.workload), &hold.revision, hold.node)
    else {
        return Err(Refusal::Overtaken);
    };
    send_errand(state, Errand { slot: key.slot, ..*errand }, changes);
    // The slot now waits for the errand, and the leader must know to wake it.
    changes.instances.push(key);
    Ok(())
}

pub(super) fn record_hook(state: &mut State, errand: &Errand, hook: Hook, changes: &mut Changes) {
    let entry = entry(errand.resource(), errand.node);
    state.workloads.edit_monitor(errand.revision.workload, changes, |monitor| match hook {
        Hook::Provision => _ = monitor.provisioned.insert(entry),
        Hook::Unprovision => _ = monitor.provisioned.remove(&entry),
        Hook::Eligible | Hook::Promote | Hook::Demote | Hook::Resize | Hook::Migrate => {}
    });
}

/// Follows up a hook that has failed: it fails the hook's orchestration, or gives up the hold that
/// needed it. A hook that died with its node's lease fails no orchestration, unless it was a
/// migration or was for a shared resource.
pub(super) fn hook_failed(
    state: &mut State,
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
    let current = state
        .workloads
        .known(id)
        .monitor
        .orchestration
        .as_ref()
        .map(|orchestration| orchestration.id);
    let excused = *exit == Exit::Fenced && !resource.shared && hook != Hook::Migrate;
    let held_here = state
        .instances
        .get(key)
        .and_then(|instance| instance.hold())
        .is_some_and(|hold| hold.node == node && hold.epoch < epoch);
    match errand.orchestration {
        Some(_) if errand.orchestration == current && !excused => {
            // A command that failed by itself has migrated nothing, so its stage does not count as
            // begun.
            let undone = u32::from(matches!(exit, Exit::Code(_) | Exit::NotStarted(_)));
            state.workloads.edit_monitor(id, changes, |monitor| {
                monitor.orchestration.iter_mut().for_each(|one| one.stage -= undone)
            });
            rollout::take_back(state, id, note, Some(blame), changes)
        }
        None if held_here && *exit != Exit::Fenced => {
            let now = state.head.time;
            monitor::edit_instance(state, key, changes, |instance| {
                instance.abandon_hold(note, now);
                // The hook's output is logged under the errand's epoch, so the blame must point
                // there.
                instance.trouble.iter_mut().for_each(|trouble| trouble.last.epoch = epoch);
            });
        }
        Some(_) | None => {}
    }
}

/// The node that is to provision the shared resources: the leader node during `berth provision`,
/// and otherwise the node of the first hold.
fn provisioner(state: &State, workload: &Workload) -> Option<NodeId> {
    let mut holds = state.instances.of(workload.id).filter_map(|(_, instance)| instance.hold());
    match workload.goal() {
        Some(Goal::Provisioned) => leader_node(state, workload),
        _ => holds.next().map(|hold| hold.node),
    }
}

/// How the monitor's record names a resource on a node.
fn entry(resource: &Resource, node: NodeId) -> (Name, Option<NodeId>) {
    (resource.id.clone(), Some(node).filter(|_| !resource.shared))
}
