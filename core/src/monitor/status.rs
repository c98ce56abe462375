//! What to tell a user about a workload and its instances, worked out from the state alone.

use std::fmt;

use super::steps::Step;
use super::{Condition, Hint, Instance, InstanceKey, Phase, Placement};
use crate::name::{Name, NodeName};
use crate::placement::{PlacementRefusal, Policy};
use crate::state::State;
use crate::workload::{Topology, Workload};

#[derive(Clone, Debug)]
pub struct WorkloadStatus<'a> {
    pub status: Status,
    /// Slots that have an instance running on a ready node.
    pub running: u32,
    /// Every slot runs the current spec, and nothing is left to stop on a ready node.
    pub settled: bool,
    /// One for each placement, and one for each slot that needs a place.
    pub instances: Vec<InstanceStatus<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Up,
    Warn,
    Down,
    Deleting,
}

#[derive(Clone, Debug)]
pub struct InstanceStatus<'a> {
    pub slot: u32,
    pub state: InstanceState,
    pub placement: Option<&'a Placement>,
    pub waiting: Option<Waiting>,
    /// Fenced, on a node that cannot promise it.
    pub weakly_fenced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum InstanceState {
    /// It has no node.
    Pending,
    Reserved,
    Starting,
    Running,
    /// It will be started again.
    Exited,
    Stopping,
    /// Its node is lost, and it may still be running there.
    Lost,
    /// As `Lost`, and it stays its node's until that returns or an operator moves it.
    Orphaned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Waiting {
    Room(PlacementRefusal),
    /// The node is preparing it, after an earlier attempt that failed for this reason.
    Retry(String),
    EarlierCopy(NodeName),
    Turn,
    Volume(Name),
    /// Its policy leaves the choice of node to an operator.
    Operator,
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Room(refusal) => refusal.fmt(f),
            Self::Retry(reason) => write!(f, "preparing again, after this failure: {reason}"),
            Self::EarlierCopy(node) => {
                write!(f, "waiting until the earlier copy on {node} has stopped")
            }
            Self::Turn => f.write_str("waiting for its turn: one instance is replaced at a time"),
            Self::Volume(volume) => {
                write!(f, "waiting until the volume {volume} has no other writer")
            }
            Self::Operator => {
                f.write_str("waiting for an operator to name a node, with `berth switch --to`")
            }
        }
    }
}

impl State {
    pub fn workload_status(&self, workload: &Workload) -> WorkloadStatus<'_> {
        let (mut running, mut settled, mut instances) = (0, true, Vec::new());
        let mut room = None;
        for (key, instance) in self.instances_of(workload.id) {
            let wanted = key.slot < workload.target();
            running += u32::from(instance.placements.iter().any(|p| self.is_serving(p)));
            let done = |p: &Placement| self.is_serving(p) && !self.is_outdated(p, workload);
            settled &= !wanted || instance.current().is_some_and(done);
            settled &= instance.placements.iter().all(|p| done(p) || !self.is_live(p.node));

            // Newest first, so that a slot's first row is the one that matters.
            if matches!(self.step(key, self.time()), Step::Place) {
                settled = false;
                let waiting = room.get_or_insert_with(|| match workload.spec().policy() {
                    Policy::None => Some(Waiting::Operator),
                    _ => self.why_waiting(key).map(Waiting::Room),
                });
                instances.push(InstanceStatus {
                    slot: key.slot,
                    state: InstanceState::Pending,
                    placement: None,
                    waiting: waiting.clone(),
                    weakly_fenced: false,
                });
            }
            let placements = instance.placements.iter().rev();
            instances.extend(
                placements.map(|placement| self.placement_status(key, instance, placement)),
            );
        }
        let status = match workload.spec().topology {
            _ if workload.deleted => Status::Deleting,
            _ if running == 0 => Status::Down,
            Topology::Flex { min, max, .. } if !(min..=max).contains(&running) => Status::Warn,
            Topology::Flex { .. } | Topology::Failover => Status::Up,
        };
        WorkloadStatus { status, running, settled, instances }
    }

    fn placement_status<'a>(
        &self,
        key: InstanceKey,
        instance: &Instance,
        placement: &'a Placement,
    ) -> InstanceStatus<'a> {
        let orphan = self.workload_by_id(key.workload).and_then(|w| self.orphan(w, instance));
        let state = match placement.phase {
            _ if orphan.is_some_and(|orphan| orphan.epoch == placement.epoch) => {
                InstanceState::Orphaned
            }
            _ if !self.is_live(placement.node) => InstanceState::Lost,
            Phase::Reserved { .. } => InstanceState::Reserved,
            Phase::Granted(Condition::Starting) => InstanceState::Starting,
            Phase::Granted(Condition::Running { .. }) => InstanceState::Running,
            Phase::Granted(Condition::Exited { .. }) => InstanceState::Exited,
            Phase::Revoked => InstanceState::Stopping,
        };
        let weak = self.member(placement.node).is_some_and(|member| member.profile.weakly_fenced);
        InstanceStatus {
            slot: key.slot,
            state,
            placement: Some(placement),
            waiting: self.waiting(instance, placement),
            weakly_fenced: weak && placement.is_fenced(),
        }
    }

    fn waiting(&self, instance: &Instance, hold: &Placement) -> Option<Waiting> {
        match (&hold.phase, &instance.hint) {
            (Phase::Reserved { prepared: false, .. }, Some(Hint::Avoid(_, reason))) => {
                Some(Waiting::Retry(reason.clone()))
            }
            (Phase::Reserved { prepared: true, .. }, _) => {
                let mut blockers =
                    instance.placements.iter().filter(|earlier| earlier.blocks(hold));
                match blockers.clone().find(|blocker| !blocker.is_granted()) {
                    Some(blocker) => {
                        Some(Waiting::EarlierCopy(self.member(blocker.node)?.name.clone()))
                    }
                    None => blockers
                        .next()
                        .map(|_| Waiting::Turn)
                        .or(self.volume_holder(hold).map(|(volume, _)| Waiting::Volume(volume))),
                }
            }
            _ => None,
        }
    }
}
