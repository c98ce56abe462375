//! Whether a slot calls for a new placement, and when. Every start comes from here, or from a move
//! that an operator asked for.

use super::{Goal, Instance, InstanceKey, Placement};
use crate::state::State;
use crate::time::ClusterTime;
use crate::workload::{MonitorAction, Orchestrate, Workload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    Now,
    /// After a back-off, or once its lost node has had its time to return.
    At(ClusterTime),
}

impl Workload {
    pub fn goal(&self) -> Option<&Goal> {
        self.monitor.orchestration.as_ref().map(|orchestration| &orchestration.goal)
    }

    pub(crate) fn is_frozen(&self, instance: &Instance) -> bool {
        self.monitor.frozen || instance.frozen
    }

    /// Whether the slot starts and moves with nobody asking.
    pub(super) fn heals(&self, instance: &Instance) -> bool {
        let spec = self.spec();
        spec.orchestrate == Orchestrate::Ha && spec.job.is_none() && !self.is_frozen(instance)
    }

    pub(super) fn may_start(&self, instance: &Instance) -> bool {
        instance.ordered || self.heals(instance)
    }

    /// Whether the slot's grant was told to start, and nothing holds that start back any longer.
    pub(super) fn owes_start(&self, instance: &Instance) -> bool {
        instance.ordered
            && instance.current().is_some()
            && self.spec().job.is_none()
            && !self.monitor.awaits_parents
    }
}

impl State {
    pub(crate) fn need(&self, key: InstanceKey) -> Need {
        let (Some(workload), Some(instance)) =
            (self.workload_by_id(key.workload), self.instance(key))
        else {
            return Need::Nothing;
        };
        if !self.wants(workload, key.slot)
            || instance.hold().is_some()
            || self.orphan(workload, instance).is_some()
        {
            return Need::Nothing;
        }
        let retry_at = instance.trouble.as_ref().map(|trouble| trouble.retry_at());
        let soon = retry_at.filter(|&at| at > self.head.time).map_or(Need::Now, Need::At);
        let when = |called_for: bool| if called_for { soon } else { Need::Nothing };
        let Some(grant) = instance.current() else {
            return when(workload.may_start(instance));
        };
        let member = self.member(grant.node);
        match member.and_then(|member| member.lease?.expired_at) {
            _ if workload.spec().job.is_some() => Need::Nothing,
            Some(_) if grant.revision.standby || !workload.may_start(instance) => Need::Nothing,
            Some(lost_at) => Need::At(
                (lost_at + workload.spec().replace_after).max(retry_at.unwrap_or_default()),
            ),
            None => when(
                member.is_some_and(|member| member.drained)
                    || self.is_due_for_replacement(grant, workload)
                    || self.switches(workload, instance, grant),
            ),
        }
    }

    /// Whether the slot should have an instance.
    pub(crate) fn wants(&self, workload: &Workload, slot: u32) -> bool {
        match super::standby::node_of(slot) {
            Some(node) => self.wants_standby(workload, node),
            None => slot < workload.target(),
        }
    }

    /// The slot's latest grant, if that is on a lost node and the workload does not move by itself.
    /// It may have been revoked, on the way to a new revision on the same node.
    pub(super) fn orphan<'a>(
        &self,
        workload: &Workload,
        instance: &'a Instance,
    ) -> Option<&'a Placement> {
        let latest =
            instance.placements.last().filter(|latest| instance.last_start == Some(latest.node));
        let stays = workload.spec().orchestrate != Orchestrate::Ha && workload.spec().job.is_none();
        instance
            .current()
            .or(latest)
            .filter(|grant| stays && !grant.revision.standby && !self.is_live(grant.node))
    }

    /// Whether the workload's spec now calls for something else in this placement's stead.
    pub fn is_outdated(&self, placement: &Placement, workload: &Workload) -> bool {
        workload.revision_for(placement.slot).is_none_or(|latest| {
            placement.revision.version != latest.version
                && (*placement.template() != latest.spec.template
                    || self.member(placement.node).is_none_or(|member| !latest.spec.allows(member)))
        })
    }

    /// Whether a rollout or a restart has yet to get to this grant.
    pub(super) fn is_due_for_replacement(&self, grant: &Placement, workload: &Workload) -> bool {
        let orchestration = workload.monitor.orchestration.as_ref();
        let restarts = orchestration.is_some_and(|orchestration| {
            matches!(orchestration.goal, Goal::Restarted { force } if force || !grant.revision.standby)
                && grant.epoch <= orchestration.after
        });
        let told = workload.goal().is_some_and(Goal::is_rollout);
        let rolls = told || !(workload.monitor.halted || grant.orders.frozen);
        restarts
            || (rolls && self.is_outdated(grant, workload))
            || ((told || !grant.orders.frozen) && self.pins_standby(workload, grant))
    }

    /// Whether the grant has failed, and the answer to that is another placement.
    pub(super) fn switches(
        &self,
        workload: &Workload,
        instance: &Instance,
        grant: &Placement,
    ) -> bool {
        let own = grant.failure().is_some_and(|failure| failure.action == MonitorAction::Switch);
        let beneath = !grant.revision.standby
            && workload.spec().monitor_action() == MonitorAction::Switch
            && self.standby_failure(workload, grant.node).is_some();
        (own || beneath) && (instance.ordered || (workload.heals(instance) && !grant.orders.frozen))
    }
}
