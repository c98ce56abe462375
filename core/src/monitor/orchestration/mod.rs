//! Orchestrations: what an operator has asked of a workload, from the request to its verdict. A
//! workload has one at a time, each has a deadline, and none inherits another's progress.

mod advance;
mod barrier;
mod intent;
mod rollout;
mod running;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use barrier::{Advancement, Awaited};
pub use intent::{Intent, OrchestrationRefusal};

use super::{Blame, Epoch, Instance, InstanceKey, Move};
use crate::event::Reason;
use crate::name::FullName;
use crate::placement::ByteCount;
use crate::state::{Changes, State};
use crate::time::{ClusterTime, WallTime};
use crate::workload::{Workload, WorkloadId};

/// How many are remembered once they have ended.
pub const MAX_ENDED_ORCHESTRATIONS: usize = 2048;

crate::number! {
    OrchestrationId(u64)
}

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

/// An orchestration that is over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    pub workload: FullName,
    pub orchestration: Orchestration,
    pub at: WallTime,
    pub verdict: Verdict,
    /// Why it did not succeed, or what a success left undone.
    pub reason: Option<String>,
    pub blame: Option<Blame>,
    /// The rollback that its failure began.
    pub followed_by: Option<OrchestrationId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Succeeded,
    Failed,
    Aborted,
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
}

impl State {
    /// The workload on which this one is running.
    pub fn orchestrated_by(&self, id: OrchestrationId) -> Option<&Workload> {
        self.workload_by_id(*self.workloads.orchestrated.get(&id)?)
    }

    /// In the order in which they ended.
    pub fn endings(&self) -> impl DoubleEndedIterator<Item = &Ending> {
        self.endings.iter().map(Arc::as_ref)
    }

    pub fn ending(&self, id: OrchestrationId) -> Option<&Ending> {
        self.endings().rfind(|ending| ending.orchestration.id == id)
    }

    /// The workload must have none.
    pub(crate) fn begin(
        &mut self,
        id: WorkloadId,
        goal: Goal,
        changes: &mut Changes,
    ) -> OrchestrationId {
        self.head.last_orchestration += 1;
        let (workload, number) = (self.known(id), OrchestrationId(self.head.last_orchestration));
        assert!(workload.goal().is_none(), "a workload has one orchestration at a time");
        let orchestration = Orchestration {
            id: number,
            revision: workload.revision.number,
            began_at: self.head.wall,
            deadline: self.head.time + workload.spec().update.deadline,
            after: Epoch(self.head.last_epoch),
            stage: 0,
            done: 0,
            goal,
        };
        let note = format!(
            "orchestration {number} began, with the goal {} at revision {}",
            orchestration.goal.name(),
            orchestration.revision
        );
        self.tell_of(id, None, Reason::OrchestrationBegan, note);
        self.workloads.orchestrated.insert(number, id);
        self.edit_monitor(id, changes, |monitor| monitor.orchestration = Some(orchestration));
        self.rouse_slots(id, changes);
        number
    }

    /// Ends the workload's orchestration, if it has one, and leaves its slots as they are.
    pub(crate) fn conclude(
        &mut self,
        id: WorkloadId,
        verdict: Verdict,
        reason: Option<String>,
        blame: Option<Blame>,
        changes: &mut Changes,
    ) {
        if self.known(id).goal().is_none() {
            return;
        }
        let taken = self.edit_monitor(id, changes, |monitor| monitor.orchestration.take());
        let orchestration = taken.expect("it has a goal");
        self.workloads.orchestrated.remove(&orchestration.id);
        let (event, word) = match verdict {
            Verdict::Succeeded => (Reason::OrchestrationSucceeded, "succeeded"),
            Verdict::Failed => (Reason::OrchestrationFailed, "failed"),
            Verdict::Aborted => (Reason::OrchestrationAborted, "was aborted"),
        };
        let why = reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
        let note = format!(
            "orchestration {} ({}) {word}{why}",
            orchestration.id,
            orchestration.goal.name()
        );
        self.tell_of(id, None, event, note);
        let (workload, at) = (self.known(id).revision.full_name(), self.head.wall);
        if self.endings.len() == MAX_ENDED_ORCHESTRATIONS {
            self.endings.pop_front();
        }
        self.endings.push_back(Arc::new(Ending {
            workload,
            orchestration,
            at,
            verdict,
            reason,
            blame,
            followed_by: None,
        }));
        self.rouse_slots(id, changes);
    }

    pub(crate) fn supersede(&mut self, id: WorkloadId, by: &str, changes: &mut Changes) {
        let reason = Some(format!("it was superseded by {by}"));
        match self.known(id).goal() {
            // What a rollout or a start has begun, the next takes on.
            None
            | Some(Goal::Started | Goal::Scaled { .. } | Goal::RolledOut | Goal::RolledBack) => {
                self.conclude(id, Verdict::Aborted, reason, None, changes)
            }
            Some(_) => self.give_up(id, Verdict::Aborted, reason, None, changes),
        }
    }

    pub(crate) fn fail(
        &mut self,
        id: WorkloadId,
        reason: String,
        blame: Option<Blame>,
        changes: &mut Changes,
    ) {
        match self.known(id).goal() {
            Some(Goal::RolledOut) => self.fail_rollout(id, reason, blame, changes),
            _ => self.give_up(id, Verdict::Failed, Some(reason), blame, changes),
        }
    }

    /// Ends it, and takes back the starts and moves that it had ordered. What has been done stays.
    fn give_up(
        &mut self,
        id: WorkloadId,
        verdict: Verdict,
        reason: Option<String>,
        blame: Option<Blame>,
        changes: &mut Changes,
    ) {
        let workload = self.known(id).clone();
        let halts = workload.goal() == Some(&Goal::RolledOut)
            || (verdict == Verdict::Aborted && workload.goal() == Some(&Goal::RolledBack));
        self.conclude(id, verdict, reason, blame, changes);
        self.edit_monitor(id, changes, |monitor| monitor.halted |= halts);
        let owed: BTreeSet<_> = self
            .instances_of(id)
            .filter(|(_, instance)| self.is_owed_start(&workload, instance))
            .map(|(key, _)| key)
            .collect();
        let migrated = workload.migrated_slot();
        self.edit_slots(id, changes, |key, instance| {
            match instance.current().map(|grant| grant.epoch) {
                // What has migrated must not be restarted where it was.
                Some(source) if migrated == Some(key) && instance.hold().is_some() => {
                    instance.revoke(source);
                    instance.ordered = true;
                }
                _ if owed.contains(&key) => {}
                grant => {
                    if grant.is_some() || !workload.heals(instance) {
                        instance.drop_hold();
                    }
                    instance.ordered = false;
                }
            }
        });
    }

    /// Whether the slot's start stands even though the orchestration is given up: a schedule called for
    /// it, or its instance has been taken down to make way.
    fn is_owed_start(&self, workload: &Workload, instance: &Instance) -> bool {
        let replaces = matches!(
            workload.goal(),
            Some(Goal::Restarted { .. } | Goal::Placed { .. } | Goal::RolledOut | Goal::RolledBack)
        );
        let made_way = replaces
            && instance.current().is_none()
            && instance.hold().is_some()
            && instance.last_start.is_some();
        let orphaned = self.orphan(workload, instance).is_some() && !workload.is_frozen(instance);
        workload.monitor.due.is_some() || made_way || orphaned
    }
}
