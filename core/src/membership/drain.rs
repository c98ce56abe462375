//! Draining and freezing a node. Each is stored intent: it outlives the node, and the slots' ordinary
//! steps carry it out.

use super::{Member, NodeId};
use crate::catalog::Subject;
use crate::name::NodeName;
use crate::state::{Changes, Refusal, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NodeStatus {
    Ready,
    Draining,
    /// Every instance that it had has exited.
    Drained,
    Maintenance,
    Lost,
}

impl State {
    pub fn node_status(&self, member: &Member) -> NodeStatus {
        match (member.live_lease(), member.drained) {
            (None, _) => NodeStatus::Lost,
            (Some(_), true)
                if self.placements_on(member.id).next().is_some()
                    || self.errands_on(member.id).next().is_some() =>
            {
                NodeStatus::Draining
            }
            _ if member.maintenance.is_some() => NodeStatus::Maintenance,
            (Some(_), true) => NodeStatus::Drained,
            (Some(_), false) => NodeStatus::Ready,
        }
    }

    /// What a drained node has decides its status, so its watchers must hear of each change to that.
    pub(crate) fn touch_if_drained(&self, node: NodeId, changes: &mut Changes) {
        if self.member(node).is_some_and(|member| member.drained) {
            changes.touch(Subject::Node(node));
        }
    }

    /// Whether its grants have all been told of their latest orders, such as to freeze.
    pub fn has_obeyed(&self, member: &Member) -> bool {
        self.placements_on(member.id).all(|(_, placement)| placement.has_obeyed())
    }

    pub(super) fn set_node_frozen(
        &mut self,
        name: &NodeName,
        frozen: bool,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let node = self.node_named(name)?;
        self.edit_member(node, changes, |member| member.frozen = frozen);
        changes.room_freed |= !frozen;
        self.edit_placements_on(node, changes, |instance, placement| {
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
        &mut self,
        name: &NodeName,
        drained: bool,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let node = self.node_named(name)?;
        self.edit_member(node, changes, |member| member.drained = drained);
        changes.room_freed |= !drained;
        let standbys = self.workloads().filter(|workload| workload.standby.is_some());
        changes.instances.extend(
            standbys.map(|workload| crate::monitor::InstanceKey::standby(workload.id, node)),
        );
        self.edit_placements_on(node, changes, |instance, placement| {
            if drained && placement.is_reserved() {
                instance.end(placement.epoch);
            }
        });
        Ok(())
    }
}
