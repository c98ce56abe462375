//! Draining. It is stored intent: it outlives the node, and the slots' ordinary steps carry it out.

use super::{Member, MembershipRefusal};
use crate::name::NodeName;
use crate::state::{Changes, Refusal, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum NodeStatus {
    Ready,
    Draining,
    /// Every instance that it had has exited.
    Drained,
    Lost,
}

impl State {
    pub fn node_status(&self, member: &Member) -> NodeStatus {
        match (member.live_lease(), member.drained) {
            (None, _) => NodeStatus::Lost,
            (Some(_), false) => NodeStatus::Ready,
            (Some(_), true) if self.placements_on(member.id).next().is_some() => {
                NodeStatus::Draining
            }
            (Some(_), true) => NodeStatus::Drained,
        }
    }

    pub(super) fn set_drained(
        &mut self,
        name: &NodeName,
        drained: bool,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let node = self
            .member_named(name)
            .ok_or_else(|| MembershipRefusal::NodeNotFound(name.clone()))?
            .id;
        self.edit_member(node, changes, |member| member.drained = drained);
        changes.room_freed |= !drained;
        self.edit_placements_on(node, changes, |instance, placement| {
            if drained && placement.is_reserved() {
                instance.end(placement.epoch);
            }
        });
        Ok(())
    }
}
