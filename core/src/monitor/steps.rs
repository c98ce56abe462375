//! The next step of a slot. It is a pure function of the state, so a new leader needs no handover.

use super::{Instance, InstanceCommand, InstanceKey, Phase, Placement};
use crate::state::State;
use crate::time::ClusterTime;
use crate::workload::{Orchestrate, Workload, WorkloadId};

/// Whether a slot needs a new placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    Nothing,
    Now,
    /// Its grant is on a lost node, and is replaced at this time.
    At(ClusterTime),
}

pub(super) enum Step {
    Rest,
    Propose(InstanceCommand),
    Place,
    WaitUntil(ClusterTime),
    /// Once no other slot is being replaced: a rollout or a drain takes down one at a time.
    ProposeInTurn(InstanceCommand),
    /// Another grant still has a single-writer volume attached.
    WaitForVolume,
}

impl State {
    pub(crate) fn need(&self, key: InstanceKey) -> Need {
        let (Some(workload), Some(instance)) =
            (self.workload_by_id(key.workload), self.instance(key))
        else {
            return Need::Nothing;
        };
        if key.slot >= workload.target() || instance.hold().is_some() {
            return Need::Nothing;
        }
        if self.orphan(workload, instance).is_some() {
            return Need::Nothing;
        }
        let Some(grant) = instance.current() else {
            return Need::Now;
        };
        let member = self.member(grant.node);
        match member.and_then(|member| member.lease?.expired_at) {
            Some(lost_at) => Need::At(lost_at + workload.spec().replace_after),
            None if member.is_some_and(|member| member.drained) => Need::Now,
            None if self.is_outdated(grant, workload) => Need::Now,
            None => Need::Nothing,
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
        instance.current().or(latest).filter(|grant| {
            workload.spec().orchestrate != Orchestrate::Ha && !self.is_live(grant.node)
        })
    }

    /// Whether the workload's spec now calls for something else in this placement's stead.
    pub(super) fn is_outdated(&self, placement: &Placement, workload: &Workload) -> bool {
        let spec = workload.spec();
        placement.revision.version != workload.revision.version
            && (*placement.template() != spec.template
                || self.member(placement.node).is_none_or(|member| !spec.allows(member)))
    }

    pub(super) fn step(&self, key: InstanceKey, now: ClusterTime) -> Step {
        let Some(instance) = self.instance(key) else {
            return Step::Rest;
        };
        if let Some(grant) = self.superseded(instance) {
            return Step::Propose(InstanceCommand::Revoke(key, grant.epoch));
        }
        if let Some(hold) = instance.hold() {
            return self.step_towards_promotion(key, instance, hold);
        }
        match self.need(key) {
            Need::Nothing => Step::Rest,
            Need::At(time) if time > now => Step::WaitUntil(time),
            Need::Now | Need::At(_) => Step::Place,
        }
    }

    /// An older grant overlaps its successor only while it serves and the successor does not.
    fn superseded<'a>(&self, instance: &'a Instance) -> Option<&'a Placement> {
        let current = instance.current()?;
        let mut older =
            instance.placements.iter().filter(|p| p.is_granted() && p.epoch < current.epoch);
        older.find(|older| self.is_serving(current) || !self.is_serving(older))
    }

    fn step_towards_promotion(
        &self,
        key: InstanceKey,
        instance: &Instance,
        hold: &Placement,
    ) -> Step {
        let mut blockers = instance.placements.iter().filter(|earlier| earlier.blocks(hold));
        if !matches!(hold.phase, Phase::Reserved { prepared: true, .. })
            || blockers.clone().any(|blocker| !blocker.is_granted())
        {
            return Step::Rest;
        }
        let writer =
            self.volume_holder(hold).map(|(_, attachment)| instance.placement(attachment.epoch));
        let own_writer = writer.flatten().filter(|writer| writer.is_granted());
        if writer.is_some() && own_writer.is_none() {
            return Step::WaitForVolume;
        }
        match blockers.next().or(own_writer) {
            None => Step::Propose(InstanceCommand::Promote(key, hold.epoch)),
            Some(blocker) if self.is_serving(blocker) => {
                Step::ProposeInTurn(InstanceCommand::Revoke(key, blocker.epoch))
            }
            Some(blocker) => Step::Propose(InstanceCommand::Revoke(key, blocker.epoch)),
        }
    }

    /// Whether some slot is down on its way to the current spec, and waits for no lost node.
    pub(super) fn is_replacing(&self, id: WorkloadId) -> bool {
        let Some(workload) = self.workload_by_id(id) else {
            return false;
        };
        self.instances_of(id).filter(|(key, _)| key.slot < workload.target()).any(
            |(_, instance)| {
                !instance.placements.is_empty()
                    && instance.placements.iter().all(|p| !p.is_running() && self.is_live(p.node))
                    && instance.current().is_none_or(|grant| !self.is_outdated(grant, workload))
            },
        )
    }

    pub(super) fn is_serving(&self, placement: &Placement) -> bool {
        placement.is_running() && self.is_live(placement.node)
    }
}
