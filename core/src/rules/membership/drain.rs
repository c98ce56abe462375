//! Draining and freezing a node. Each is stored intent: it outlives the node, and the slots' ordinary
//! steps carry it out.

use crate::model::refusal::Refusal;
use crate::model::{NodeId, NodeName};
use crate::rules::monitor;
use crate::state::{Changes, InstanceKey, Member, State, Subject};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NodeStatus {
    Ready,
    Draining,
    /// The node is drained, and every instance that it had has exited.
    Drained,
    Maintenance,
    /// The node has joined, and has yet to take its first lease.
    Starting,
    Lost,
}

pub fn node_status(state: &State, member: &Member) -> NodeStatus {
    match (member.live_lease(), member.is_emptying()) {
        (None, _) if member.is_starting() => NodeStatus::Starting,
        (None, _) => NodeStatus::Lost,
        (Some(_), true)
            if state.instances.placements_on(member.id).next().is_some()
                || state.errands.on(member.id).next().is_some() =>
        {
            NodeStatus::Draining
        }
        _ if member.maintenance.is_some() => NodeStatus::Maintenance,
        (Some(_), true) => NodeStatus::Drained,
        (Some(_), false) => NodeStatus::Ready,
    }
}

/// A drained node's status depends on what is left on it, so its watchers must hear of each change
/// to that.
pub(crate) fn touch_if_drained(state: &State, node: NodeId, changes: &mut Changes) {
    if state.members.get(node).is_some_and(Member::is_emptying) {
        changes.touch(Subject::Node(node));
    }
}

/// Whether the node has carried out the latest orders of all its grants, such as to freeze.
pub fn has_obeyed(state: &State, member: &Member) -> bool {
    state.instances.placements_on(member.id).all(|(_, placement)| placement.has_obeyed())
}

pub(super) fn set_node_frozen(
    state: &mut State,
    name: &NodeName,
    frozen: bool,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let node = state.members.id_of(name)?;
    state.members.edit(node, changes, |member| member.frozen = frozen);
    changes.room_freed |= !frozen;
    monitor::edit_placements_on(state, node, changes, |instance, placement| {
        if frozen
            && placement.is_reserved()
            && !(instance.ordered && instance.last_start == Some(node))
        {
            instance.end(placement.epoch);
        }
    });
    Ok(())
}

pub(super) fn set_drained(
    state: &mut State,
    name: &NodeName,
    drained: bool,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let node = state.members.id_of(name)?;
    state.members.edit(node, changes, |member| member.drained = drained);
    changes.room_freed |= !drained;
    let standbys = state.workloads.iter().filter(|workload| workload.standby.is_some());
    changes.instances.extend(standbys.map(|workload| InstanceKey::standby(workload.id, node)));
    follow_emptying(state, node, changes);
    Ok(())
}

/// Has the leader look at each of the node's slots, and ends the holds on a node that is to be empty.
pub(super) fn follow_emptying(state: &mut State, node: NodeId, changes: &mut Changes) {
    let is_emptying = state.members.get(node).is_some_and(Member::is_emptying);
    monitor::edit_placements_on(state, node, changes, |instance, placement| {
        if is_emptying && placement.is_reserved() {
            instance.end(placement.epoch);
        }
    });
}
