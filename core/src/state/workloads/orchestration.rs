//! The orchestration that is under way on a workload, and its goal.

use serde::{Deserialize, Serialize};

use super::Workload;
use super::Workloads;
use crate::model::WorkloadId;
use crate::model::refusal::{OrchestrationRefusal, Refusal};
use crate::model::{ByteCount, ClusterTime, Epoch, OrchestrationId, WallTime};
use crate::state::Changes;
use crate::state::{InstanceKey, Move};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Orchestration {
    pub id: OrchestrationId,
    pub goal: Goal,
    /// The workload's when it began.
    pub revision: u32,
    pub began_at: WallTime,
    pub deadline: ClusterTime,
    /// Every later epoch was made while it ran.
    pub after: Epoch,
    /// How many of its stages have begun, or for a rollout whether it is past its canaries.
    pub(crate) stage: u32,
    /// How many slots were done when its deadline was last set.
    pub(crate) done: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Goal {
    Started,
    /// `interrupt`: without waiting for running syncs.
    Stopped {
        interrupt: bool,
    },
    /// `force`: its standbys too.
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
    /// From this many slots.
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

    /// Whether a new revision may have set it.
    pub(crate) fn is_for_revision(&self) -> bool {
        self.is_rollout() || matches!(self, Self::Started | Self::Scaled { .. } | Self::Capped)
    }

    pub(crate) fn is_rollout(&self) -> bool {
        matches!(self, Self::RolledOut | Self::RolledBack)
    }
}

impl Workload {
    /// The slot of a live switch, from the moment that some of it may be running on the other node.
    pub(crate) fn migrated_slot(&self) -> Option<InstanceKey> {
        match self.monitor.orchestration.as_ref()? {
            Orchestration { goal: Goal::Placed { moves, live: true }, stage: 1.., .. } => {
                Some(moves.first()?.key)
            }
            _ => None,
        }
    }

    /// The refusal of a request while its orchestration runs.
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
