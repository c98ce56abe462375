//! The orchestration that is under way on a workload, and its goal.

use serde::{Deserialize, Serialize};

use super::Workload;
use super::Workloads;
use crate::model::WorkloadId;
use crate::model::refusal::{OrchestrationRefusal, Refusal};
use crate::model::{ByteCount, ClusterTime, Epoch, OrchestrationId, WallTime};
use crate::state::{Changes, Move};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Orchestration {
    pub id: OrchestrationId,
    pub goal: Goal,
    /// The number of the workload's revision when the orchestration began.
    pub revision: u32,
    pub began_at: WallTime,
    pub deadline: ClusterTime,
    /// The last epoch before the orchestration began, which tells its own placements from older
    /// ones.
    pub after: Epoch,
    /// How many stages have begun. In a rollout this is 0 until it is past its canaries.
    pub(crate) stage: u32,
    /// How many slots were done when the deadline was last set.
    pub(crate) done: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Goal {
    Started,
    /// With `interrupt`, the stop does not wait for running syncs.
    Stopped {
        interrupt: bool,
    },
    /// With `force`, the standbys restart too.
    Restarted {
        force: bool,
    },
    /// The moves are in the order of their slots.
    Placed {
        moves: Vec<Move>,
        live: bool,
    },
    Frozen,
    Unfrozen,
    Provisioned,
    Unprovisioned,
    Deleted,
    Purged,
    /// `from` is how many slots the workload had before.
    Scaled {
        from: u32,
    },
    Capped,
    Resized {
        size: ByteCount,
    },
    RolledOut,
    RolledBack,
}

impl Goal {
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// Whether a new revision may have set this goal.
    pub(crate) fn is_for_revision(&self) -> bool {
        self.is_rollout() || matches!(self, Self::Started | Self::Scaled { .. } | Self::Capped)
    }

    pub(crate) fn is_rollout(&self) -> bool {
        matches!(self, Self::RolledOut | Self::RolledBack)
    }
}

impl Workload {
    /// The move of a live switch, from the moment that some of its instance may be running on the
    /// other node.
    pub(crate) fn migration(&self) -> Option<Move> {
        match self.monitor.orchestration.as_ref()? {
            Orchestration { goal: Goal::Placed { moves, live: true }, stage: 1.., .. } => {
                moves.first().copied()
            }
            _ => None,
        }
    }

    /// The refusal that a request gets while the workload has an orchestration, if it has one.
    pub(crate) fn busy(&self) -> Option<Refusal> {
        let orchestration = self.monitor.orchestration.as_ref()?;
        let (id, goal) = (orchestration.id, orchestration.goal.name().to_owned());
        Some(OrchestrationRefusal::Busy { workload: self.revision.full_name(), id, goal }.into())
    }

    /// Whether only the canaries of a rollout may go.
    pub(crate) fn is_trying_canaries(&self) -> bool {
        let orchestration = self.monitor.orchestration.as_ref();
        self.spec().update.canaries > 0
            && orchestration.is_some_and(|one| one.goal == Goal::RolledOut && one.stage == 0)
    }
}

impl Workloads {
    pub(crate) fn begin_orchestration(
        &mut self,
        id: WorkloadId,
        orchestration: Orchestration,
        changes: &mut Changes,
    ) {
        self.orchestrated.insert(orchestration.id, id);
        self.edit_monitor(id, changes, |monitor| monitor.orchestration = Some(orchestration));
    }

    pub(crate) fn end_orchestration(
        &mut self,
        id: WorkloadId,
        changes: &mut Changes,
    ) -> Option<Orchestration> {
        let ended = self.edit_monitor(id, changes, |monitor| monitor.orchestration.take())?;
        self.orchestrated.remove(&ended.id);
        Some(ended)
    }
}
