//! Maintenance: a longer lease, with which a node's instances outlast its upgrade or restart.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Member, MembershipCommand, MembershipRefusal, NodeId, RaftRole};
use crate::state::{Changes, Refusal, State};
use crate::time::ClusterTime;

const MAX_MAINTENANCE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Maintenance {
    pub lease: Duration,
    pub until: ClusterTime,
    /// The quorum depends on the node, so every lease is as long.
    pub for_all: bool,
}

impl State {
    /// Whether every keeper that the node's maintenance bears on has the longer lease.
    pub fn is_safe_to_stop(&self, member: &Member) -> bool {
        let has_it = |one: &Member| one.live_lease().is_none_or(|lease| !lease.awaits_keeper);
        member.maintenance.is_some_and(|maintenance| match maintenance.for_all {
            true => self.members().all(has_it),
            false => has_it(member),
        })
    }

    /// The longest lease that any maintenance calls for on this node.
    pub(crate) fn maintenance_lease(&self, node: NodeId) -> Option<Duration> {
        let bearing = self.maintenances().filter(|(id, it)| *id == node || it.for_all);
        bearing.map(|(_, maintenance)| maintenance.lease).max()
    }

    pub(crate) fn next_maintenance_end(&self) -> Option<(ClusterTime, MembershipCommand)> {
        let (node, first) = self.maintenances().min_by_key(|(_, maintenance)| maintenance.until)?;
        Some((first.until, MembershipCommand::EndMaintenance(node)))
    }

    pub(super) fn maintain(
        &mut self,
        node: NodeId,
        lease: Duration,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let member = self.member(node).ok_or(Refusal::Overtaken)?;
        if lease.is_zero() || lease > MAX_MAINTENANCE {
            return Err(MembershipRefusal::MaintenanceOutOfRange.into());
        }
        if member.live_lease().is_none() {
            return Err(MembershipRefusal::NodeIsLost(member.name.clone()).into());
        }
        let stays = |it: &&Member| it.id != node && it.maintenance.is_none() && self.is_live(it.id);
        let for_all = member.raft_role == Some(RaftRole::Voter)
            && self.voters().filter(stays).count() <= self.voters().count() / 2;
        let maintenance = Maintenance { lease, until: self.head.time + lease, for_all };
        self.edit_member(node, changes, |member| member.maintenance = Some(maintenance));
        self.revise_lease_lengths(changes);
        Ok(())
    }

    pub(super) fn end_maintenance(&mut self, node: NodeId, changes: &mut Changes) {
        if self.members.maintained.contains(&node) {
            self.edit_member(node, changes, |member| member.maintenance = None);
            self.revise_lease_lengths(changes);
            changes.room_freed = true;
        }
    }

    fn maintenances(&self) -> impl Iterator<Item = (NodeId, Maintenance)> {
        let nodes = self.members.maintained.iter();
        nodes.filter_map(|&node| Some((node, self.member(node)?.maintenance?)))
    }
}
