//! The record of one slot, and what it costs the nodes that it is placed on.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::keeper::{Exit, SELF_KILL_DELAY};
use crate::membership::NodeId;
use crate::placement::{Claim, GpuSet, Seat};
use crate::reservation::Lifetime;
use crate::workload::{OnDisconnect, Revision, RevisionIndex, RevisionTable, Template, WorkloadId};

/// From SIGKILL until a tree is gone, apart from its memory.
const KILL_TIME: Duration = Duration::from_millis(150);
const KILL_TIME_PER_GIB: Duration = Duration::from_millis(100);
/// A node's trees die together, and share its cores to do so.
const KILL_TIME_PER_OTHER_TREE: Duration = Duration::from_millis(1);

crate::number! {
    /// Names one placement. Epochs only grow, so a workload can use its own as a fencing token.
    Epoch(u64)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InstanceKey {
    pub workload: WorkloadId,
    pub slot: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instance<R = Arc<Revision>> {
    /// Oldest first. Only the last can be reserved.
    pub placements: Vec<Placement<R>>,
    pub hint: Option<Hint>,
    /// The node of its latest grant, even once that has ended.
    pub last_start: Option<NodeId>,
}

/// What the planner should know of the slot's last placement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hint {
    /// It ended with the node's lease, and the node is back.
    Return(NodeId),
    /// The node did not get it ready, for this reason.
    Avoid(NodeId, String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Placement<R = Arc<Revision>> {
    pub epoch: Epoch,
    pub slot: u32,
    pub node: NodeId,
    pub gpus: GpuSet,
    pub revision: R,
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// The node has room for it, and may not start it.
    Reserved {
        lifetime: Lifetime,
        prepared: bool,
    },
    Granted(Condition),
    /// The node must stop it, and it may still be running.
    Revoked,
}

/// What the node last reported of a grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    Starting,
    Running {
        pid: u32,
        restarts: u32,
    },
    /// It will be started again in place, after a back-off.
    Exited {
        exit: Exit,
        restarts: u32,
    },
}

impl Condition {
    pub fn restarts(&self) -> u32 {
        match *self {
            Self::Starting => 0,
            Self::Running { restarts, .. } | Self::Exited { restarts, .. } => restarts,
        }
    }
}

impl<R> Placement<R> {
    pub fn is_reserved(&self) -> bool {
        matches!(self.phase, Phase::Reserved { .. })
    }

    pub fn is_granted(&self) -> bool {
        matches!(self.phase, Phase::Granted(_))
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Granted(Condition::Running { .. }))
    }

    pub fn seat(&self) -> Seat {
        Seat { node: self.node, gpus: self.gpus }
    }

    pub fn lifetime(&self) -> Option<Lifetime> {
        match self.phase {
            Phase::Reserved { lifetime, .. } => Some(lifetime),
            Phase::Granted(_) | Phase::Revoked => None,
        }
    }

    fn with_revision<S>(&self, revision: S) -> Placement<S> {
        let Self { epoch, slot, node, gpus, .. } = *self;
        Placement { epoch, slot, node, gpus, revision, phase: self.phase.clone() }
    }
}

impl Placement {
    pub fn template(&self) -> &Template {
        &self.revision.spec.template
    }

    pub fn is_fenced(&self) -> bool {
        self.template().on_disconnect == OnDisconnect::Stop
    }

    /// How long after its lease's deadline the instance may take to die.
    pub fn kill_margin(&self) -> Duration {
        let mebibytes = self.template().demand.memory.0.div_ceil(1 << 20) as u32;
        SELF_KILL_DELAY + KILL_TIME + KILL_TIME_PER_GIB * mebibytes / 1024
    }

    /// Whether `self` must end before `later` is granted. On one node they would share the room.
    pub(super) fn blocks(&self, later: &Placement) -> bool {
        self.epoch < later.epoch
            && (self.is_fenced() || later.is_fenced() || self.node == later.node)
    }

    pub(crate) fn pack(&self, table: &mut RevisionTable) -> Placement<RevisionIndex> {
        self.with_revision(table.index(&self.revision))
    }
}

impl Placement<RevisionIndex> {
    pub(crate) fn unpack(&self, revisions: &[Arc<Revision>]) -> Option<Placement> {
        Some(self.with_revision(self.revision.resolve(revisions)?))
    }
}

/// How long it may take until all of a node's placements that may have been started are dead.
pub(crate) fn kill_margin<'a>(placements: impl Iterator<Item = &'a Placement>) -> Duration {
    let started = placements.filter(|placement| !placement.is_reserved());
    let margins = started.map(Placement::kill_margin);
    let (count, longest) = margins
        .fold((0u32, Duration::ZERO), |(count, longest), margin| (count + 1, longest.max(margin)));
    longest + KILL_TIME_PER_OTHER_TREE * count.saturating_sub(1)
}

impl Default for Instance {
    fn default() -> Self {
        Self { placements: Vec::new(), hint: None, last_start: None }
    }
}

impl Instance {
    /// The reserved placement.
    pub fn hold(&self) -> Option<&Placement> {
        self.placements.last().filter(|placement| placement.is_reserved())
    }

    /// The newest grant that has not been revoked.
    pub fn current(&self) -> Option<&Placement> {
        self.placements.iter().rfind(|placement| placement.is_granted())
    }

    pub fn placement(&self, epoch: Epoch) -> Option<&Placement> {
        self.placements.iter().find(|placement| placement.epoch == epoch)
    }

    pub(crate) fn claim_on(&self, node: NodeId) -> Claim {
        let mut claim = Claim { node, ..Claim::default() };
        for placement in self.placements.iter().filter(|placement| placement.node == node) {
            claim.add(
                placement.template(),
                placement.gpus,
                placement.is_reserved(),
                placement.phase != Phase::Revoked,
            );
        }
        claim
    }

    pub(crate) fn set_phase(&mut self, epoch: Epoch, phase: Phase) {
        let placement = self.placements.iter_mut().find(|placement| placement.epoch == epoch);
        placement.expect("the command checked the epoch").phase = phase;
    }

    pub(crate) fn revoke(&mut self, epoch: Epoch) {
        self.set_phase(epoch, Phase::Revoked);
    }

    /// Only for a placement that never started, or that is known to have stopped.
    pub(crate) fn end(&mut self, epoch: Epoch) {
        self.placements.retain(|placement| placement.epoch != epoch);
    }

    pub(crate) fn abandon_hold(&mut self, reason: String) {
        if let Some(hold) = self.placements.pop_if(|placement| placement.is_reserved()) {
            self.hint = Some(Hint::Avoid(hold.node, reason));
        }
    }

    pub(crate) fn pack(&self, table: &mut RevisionTable) -> Instance<RevisionIndex> {
        let placements = self.placements.iter().map(|placement| placement.pack(table)).collect();
        Instance { placements, hint: self.hint.clone(), last_start: self.last_start }
    }
}

impl Instance<RevisionIndex> {
    pub(crate) fn unpack(self, revisions: &[Arc<Revision>]) -> Option<Instance> {
        let placements = self.placements.iter().map(|placement| placement.unpack(revisions));
        Some(Instance {
            placements: placements.collect::<Option<_>>()?,
            hint: self.hint,
            last_start: self.last_start,
        })
    }
}
