//! Maintenance: a longer lease, with which a node's instances outlast its upgrade or restart.

use std::time::Duration;

use super::MembershipCommand;
use crate::model::refusal::{MembershipRefusal, Refusal};
use crate::model::{ClusterTime, NodeId, RaftRole};
use crate::rules::lease;
use crate::state::{Changes, Maintenance, Member, State};

const MAX_MAINTENANCE: Duration = Duration::from_secs(24 * 60 * 60);

/// Whether every keeper that the node's maintenance bears on has the longer lease.
pub fn is_safe_to_stop(state: &State, member: &Member) -> bool {
    let has_it = |one: &Member| one.live_lease().is_none_or(|lease| !lease.awaits_keeper);
    member.maintenance.is_some_and(|maintenance| match maintenance.for_all {
        true => state.members.iter().all(has_it),
        false => has_it(member),
    })
}

/// The longest lease that any maintenance calls for on this node.
pub(crate) fn maintenance_lease(state: &State, node: NodeId) -> Option<Duration> {
    let bearing = state.members.maintenances().filter(|(id, it)| *id == node || it.for_all);
    bearing.map(|(_, maintenance)| maintenance.lease).max()
}

pub(crate) fn next_maintenance_end(state: &State) -> Option<(ClusterTime, MembershipCommand)> {
    let (node, first) =
        state.members.maintenances().min_by_key(|(_, maintenance)| maintenance.until)?;
    Some((first.until, MembershipCommand::EndMaintenance(node)))
}

pub(super) fn maintain(
    state: &mut State,
    node: NodeId,
    lease: Duration,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let member = state.members.get(node).ok_or(Refusal::Overtaken)?;
    if lease.is_zero() || lease > MAX_MAINTENANCE {
        return Err(MembershipRefusal::MaintenanceOutOfRange.into());
    }
    if member.live_lease().is_none() {
        return Err(MembershipRefusal::NodeIsLost(member.name.clone()).into());
    }
    let stays =
        |it: &&Member| it.id != node && it.maintenance.is_none() && state.members.is_live(it.id);
    let for_all = member.raft_role == Some(RaftRole::Voter)
        && state.members.voters().filter(stays).count() <= state.members.voters().count() / 2;
    let maintenance = Maintenance { lease, until: state.head.time + lease, for_all };
    state.members.edit(node, changes, |member| member.maintenance = Some(maintenance));
    lease::revise_lease_lengths(state, changes);
    Ok(())
}

pub(super) fn end_maintenance(state: &mut State, node: NodeId, changes: &mut Changes) {
    if state.members.get(node).is_some_and(|member| member.maintenance.is_some()) {
        state.members.edit(node, changes, |member| member.maintenance = None);
        lease::revise_lease_lengths(state, changes);
        changes.room_freed = true;
    }
}
