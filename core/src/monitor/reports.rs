//! What workers report, and what follows from it.

use serde::{Deserialize, Serialize};

use super::{
    Activity, Condition, Epoch, Failure, InstanceKey, Phase, Placement, ResourceState, RunResult,
};
use crate::event::Reason;
use crate::keeper::Exit;
use crate::membership::NodeId;
use crate::reservation::DEFAULT_TTL;
use crate::state::{Changes, State, Version};
use crate::workload::MonitorAction;

/// A worker's word on a placement, an errand or a leased address. It repeats each until its
/// assignments show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Progress {
    /// Renew the hold, which the worker saw at this version.
    StillHolding(Version),
    /// With a number for each of the template's ports.
    Prepared(Box<[u16]>),
    Abandoned(String),
    Condition(Condition),
    /// Nothing of this revoked grant runs, and nothing will.
    Stopped,
    StopFailed {
        obeyed: u32,
        reason: String,
    },
    ErrandEnded(Exit),
}

impl Placement {
    /// What a node that obeys at once would report next, for stand-ins of one.
    pub(crate) fn obedient_report(&self) -> Option<Progress> {
        let template = self.template();
        match &self.phase {
            Phase::Reserved { prepared: false, .. } => Some(Progress::Prepared(
                template.ports.values().map(|port| port.unwrap_or(1)).collect(),
            )),
            Phase::Granted(is) if is.sequence == 0 || is.obeyed < self.orders.retry => {
                Some(Progress::Condition(is.all_up(self.orders, template.resources.len())))
            }
            Phase::Granted(is) if !self.has_obeyed() => Some(Progress::Condition(Condition {
                sequence: is.sequence + 1,
                obeyed: self.orders.serial,
                ..is.clone()
            })),
            Phase::Revoked { failure: None } => Some(Progress::Stopped),
            Phase::Reserved { .. } | Phase::Granted(_) | Phase::Revoked { .. } => None,
        }
    }

    /// Why a grant that is not up is not, as far as its resources say.
    pub fn cause(&self) -> Option<Failure> {
        let each = self.template().resources.iter().zip(&self.condition()?.resources);
        let mut down = each.filter(|(resource, is)| {
            resource.is_required()
                && !matches!(is.state, ResourceState::Up | ResourceState::Completed)
        });
        let from_resources = down.find_map(|(resource, is)| {
            let exit = is.last_exit.as_deref()?.clone();
            Some(Failure {
                resource: Some(resource.id.clone()),
                exit,
                stage: super::FailedAt::Running,
                action: MonitorAction::None,
            })
        });
        self.failure().cloned().or(from_resources)
    }
}

impl State {
    /// False if the report is not news.
    pub(super) fn record(
        &mut self,
        node: NodeId,
        epoch: Epoch,
        progress: &Progress,
        changes: &mut Changes,
    ) -> bool {
        let Some((key, placement)) = self.placement(node, epoch) else {
            return match progress {
                Progress::ErrandEnded(exit) => self.end_errand(node, epoch, exit, changes),
                _ => self.record_holder(node, epoch, progress, changes),
            };
        };
        let mut new = placement.clone();
        match (progress, &mut new.phase) {
            (Progress::StillHolding(seen), Phase::Reserved { lifetime, .. })
                if lifetime.version == *seen =>
            {
                *lifetime = self.lifetime(DEFAULT_TTL);
            }
            (Progress::Prepared(ports), Phase::Reserved { prepared: prepared @ false, .. })
                if ports.len() == placement.template().ports.len() =>
            {
                (*prepared, new.ports) = (true, ports.clone());
            }
            (Progress::Abandoned(reason), Phase::Reserved { .. }) => {
                return self.abandon(key, reason.clone(), Some(node), changes);
            }
            (Progress::Condition(next), Phase::Granted(last))
                if last.sequence.checked_add(1) == Some(next.sequence)
                    && next.resources.len() == placement.template().resources.len() =>
            {
                self.record_condition(new, next, changes);
                return true;
            }
            (
                Progress::StopFailed { obeyed, reason },
                Phase::Revoked { failure: failure @ None },
            ) if *obeyed >= placement.orders.retry => {
                *failure = Some(reason.clone());
                self.tell_of_placement(&new, Reason::StopFailed, reason);
            }
            (Progress::Stopped, Phase::Revoked { .. }) => {
                self.tell_of_placement(&new, Reason::InstanceStopped, "it has stopped");
                self.edit_instance(key, changes, |instance| instance.end(epoch));
                return true;
            }
            _ => return false,
        }
        self.edit_instance(key, changes, |instance| *instance.edit(epoch) = new);
        true
    }

    /// False if the slot has no hold.
    pub(crate) fn abandon(
        &mut self,
        key: InstanceKey,
        reason: String,
        reporter: Option<NodeId>,
        changes: &mut Changes,
    ) -> bool {
        let Some(hold) = self.instance(key).and_then(|instance| instance.hold()) else {
            return false;
        };
        let (note, now) = (
            format!("{}: it could not start: {reason}", self.whereabouts(hold.slot, hold.node)),
            self.head.time,
        );
        self.tell_of(key.workload, reporter, Reason::InstanceFailed, note);
        self.edit_instance(key, changes, |instance| instance.abandon_hold(reason, now));
        true
    }

    /// Such as `slot 2 on n1`.
    pub(super) fn whereabouts(&self, slot: u32, node: NodeId) -> String {
        let node = self.node_name(node);
        super::standby::node_of(slot)
            .map_or_else(|| format!("slot {slot} on {node}"), |_| format!("the standby on {node}"))
    }

    fn record_condition(&mut self, old: Placement, next: &Condition, changes: &mut Changes) {
        let (key, epoch, now) = (old.key(), old.epoch, self.head.time);
        let mut new = Placement { phase: Phase::Granted(next.clone()), ..old.clone() };
        let restarted = old.required_restarts() != new.required_restarts();
        new.up_since = new.is_up().then(|| old.up_since.filter(|_| !restarted).unwrap_or(now));
        let action = |placement: &Placement| placement.failure().map(|failure| failure.action);
        let failure = new.failure().filter(|_| action(&old) != action(&new)).cloned();
        let changed = old.condition().is_some_and(|last| last.activity != next.activity);
        match (&next.activity, &failure) {
            (_, Some(failure)) => self.tell_of_placement(&new, Reason::InstanceFailed, failure),
            (Activity::Up, _) if changed => {
                self.tell_of_placement(&new, Reason::InstanceUp, "it is up")
            }
            (Activity::Degraded | Activity::Halted, _) if changed => {
                let cause =
                    new.cause().map_or("it is not healthy".to_owned(), |cause| cause.to_string());
                self.tell_of_placement(&new, Reason::InstanceDegraded, cause);
            }
            _ => {}
        }

        let ended = match (&next.activity, &failure) {
            _ if new.revision.spec.job.is_none() => None,
            (_, Some(failure)) => Some(RunResult::Failed(failure.clone())),
            (Activity::Completed, None) => Some(RunResult::Succeeded),
            (_, None) => None,
        };
        let blame = failure.map(|failure| new.blame(failure));
        let frozen = new.orders.frozen;
        // It was told to start while its node was away, and does not by itself.
        let is_owed = next.activity == Activity::Halted
            && new.has_obeyed()
            && self.instance(key).is_some_and(|instance| {
                instance.hold().is_none() && self.known(key.workload).owes_start(instance)
            });
        self.edit_instance(key, changes, |instance| {
            *instance.edit(epoch) = new;

            match blame {
                _ if ended.is_some() => instance.revoke(epoch),
                Some(blame) if blame.failure.action == MonitorAction::FreezeStop && !frozen => {
                    instance.revoke(epoch);
                    instance.freeze();
                    instance.remember(blame, now);
                }
                Some(blame) => instance.remember(blame, now),
                None if is_owed => instance.edit(epoch).orders.order_retry(),
                None => {}
            }
        });
        if let Some(result) = ended {
            self.end_run(key.workload, epoch, result, changes);
        }
        if key.standby_node().is_some() {
            self.rouse_slots(key.workload, changes);
        }
    }

    fn tell_of_placement(
        &mut self,
        placement: &Placement,
        reason: Reason,
        what: impl std::fmt::Display,
    ) {
        let note = format!(
            "{}, epoch {}: {what}",
            self.whereabouts(placement.slot, placement.node),
            placement.epoch
        );
        self.tell_of(placement.revision.workload, Some(placement.node), reason, note);
    }
}
