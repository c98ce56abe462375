//! Errands: commands that a node runs once for a workload. Each has an epoch of its own, and ends
//! with its node's lease at the latest, so none is ever run again or left running unseen.

mod copies;
mod provision;
mod schedule;

pub(crate) use copies::{next_breach, record_breach};
pub use provision::{Provisioned, leader_node, provisioned};
pub(crate) use provision::{
    Provisioning, assume_provisioned, homes, provision_for_hold, provisioning, unprovisioning,
};
pub(crate) use schedule::launch_due;

use super::{membership, monitor, workload};
use crate::model::spec::{Hook, variable};
use crate::model::{Epoch, Exit, NodeId, WorkloadId};
use crate::state::{Changes, Errand, Purpose, Reason, State, Subject};
use copies::record_copy;
use provision::{hook_failed, record_hook};

const TARGET_NODE: &str = "BERTH_TARGET_NODE";

/// Gives the errand an epoch, and assigns it to its node, which must have a lease.
pub(super) fn send_errand(state: &mut State, errand: Errand, changes: &mut Changes) {
    state.head.last_epoch += 1;
    let errand = Errand { epoch: Epoch(state.head.last_epoch), since: state.head.time, ..errand };
    changes.placements.push((errand.node, errand.epoch));
    changes.workloads.push(errand.revision.workload);
    changes.touch(Subject::Workload(errand.revision.workload, errand.revision.full_name()));
    membership::touch_if_drained(state, errand.node, changes);
    state.errands.insert(errand);
}

/// Calls off the workload's errands that run these hooks, so that a hook that hangs does not block
/// what an operator does about it.
pub(super) fn call_off(state: &mut State, id: WorkloadId, hooks: &[Hook], changes: &mut Changes) {
    let named = |errand: &&Errand| hooks.iter().any(|&hook| errand.purpose == Purpose::Hook(hook));
    for errand in state.errands.of(id).filter(named).cloned().collect::<Vec<_>>() {
        changes.placements.push((errand.node, errand.epoch));
        state.errands.insert(Errand { called_off: true, ..errand });
    }
}

/// Adds to the errand the variables that tell its command where `target` is.
pub(super) fn towards(state: &State, mut errand: Errand, target: NodeId) -> Errand {
    let profile = state.members.get(target).map(|member| &member.profile);
    let address = profile.map(|profile| profile.address.ip().to_string());
    for (name, location) in state.volumes.locations(&errand.revision, target) {
        let path = profile.and_then(|profile| location.on(profile)).map(|found| found.path());
        errand.env.extend(path.map(|path| (variable("TARGET_VOLUME", &name), path)));
    }
    errand
        .with(TARGET_NODE, state.members.name_of(target))
        .with("BERTH_TARGET_ADDRESS", address.unwrap_or_default())
}

pub(super) fn end_errands_on(state: &mut State, node: NodeId, changes: &mut Changes) {
    for epoch in state.errands.on(node).map(|errand| errand.epoch).collect::<Vec<_>>() {
        end_errand(state, node, epoch, &Exit::Fenced, changes);
    }
}

/// Records how an errand ended. Returns false if there is no such errand.
pub(super) fn end_errand(
    state: &mut State,
    node: NodeId,
    epoch: Epoch,
    exit: &Exit,
    changes: &mut Changes,
) -> bool {
    let Some(errand) = state.errands.remove(node, epoch) else {
        return false;
    };
    let (id, resource, wall) = (errand.revision.workload, &errand.resource().id, state.head.wall);

    changes.placements.push((node, epoch));
    membership::touch_if_drained(state, node, changes);
    let what = match errand.purpose {
        Purpose::Task => format!("the task {resource}"),
        Purpose::Sync(target) => {
            format!("the sync {resource} to {}", state.members.name_of(target))
        }
        Purpose::Hook(hook) => format!("the `{hook}` command of {resource}"),
    };
    let note = format!("{what} on {} {exit}", state.members.name_of(node));
    let reason = if *exit == Exit::SUCCESS { Reason::RunSucceeded } else { Reason::RunFailed };
    state.tell_of(id, Some(node), reason, note.clone());
    let declared = state.workloads.known(id).spec().template.resource(resource).is_some();
    state.workloads.edit_monitor(id, changes, |monitor| {
        if declared && !errand.is_hook() {
            monitor.results.insert(resource.clone(), (wall, exit.clone()));
        }
    });
    match (errand.purpose, *exit == Exit::SUCCESS) {
        (Purpose::Task, _) | (Purpose::Sync(_), false) => {}
        (Purpose::Sync(target), true) => record_copy(state, &errand, target, changes),
        (Purpose::Hook(hook), true) => record_hook(state, &errand, hook, changes),
        (Purpose::Hook(_), false) if errand.called_off => monitor::rouse_slots(state, id, changes),
        (Purpose::Hook(hook), false) => hook_failed(state, &errand, hook, exit, note, changes),
    }
    workload::forget_if_ended(state, id, changes);
    true
}
