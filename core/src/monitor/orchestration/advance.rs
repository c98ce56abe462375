//! What is due for a workload as a whole: its orchestration's next act, the end of its wait for its
//! parents, the fate of a run, or the breach of an RPO.

use super::barrier::{Act, Next};
use super::{Goal, Verdict};
use crate::membership::NodeId;
use crate::monitor::{Blame, Epoch, Errand, RunResult};
use crate::name::Name;
use crate::state::{Changes, Refusal, State};
use crate::time::{ClusterTime, earliest};
use crate::workload::{Kin, StopCause, Topology, Workload, WorkloadId};

enum Due {
    ParentsUp,
    RunInterrupted(Epoch),
    RunHopeless(Blame),
    Breach((Name, NodeId)),
    Act(Act),
}

impl State {
    /// When to propose `Advance`, unless something changes first. It may be `now`.
    pub(in crate::monitor) fn advance_at(
        &self,
        id: WorkloadId,
        now: ClusterTime,
    ) -> Option<ClusterTime> {
        self.due(self.workload_by_id(id)?, now).map_or_else(|later| later, |_| Some(now))
    }

    /// The first parent that keeps it from starting.
    pub(crate) fn awaited_parent(&self, workload: &Workload) -> Option<&Workload> {
        self.relatives(workload, Kin::Parent)
            .into_iter()
            .find(|parent| !self.lets_children_start(parent))
    }

    pub(in crate::monitor) fn advance(
        &mut self,
        id: WorkloadId,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let workload = self.workload_by_id(id).ok_or(Refusal::Overtaken)?;
        match self.due(workload, self.head.time).map_err(|_| Refusal::Overtaken)? {
            Due::ParentsUp => {
                self.edit_monitor(id, changes, |monitor| monitor.awaits_parents = false);
                let workload = self.known(id).clone();
                self.edit_slots(id, changes, |_, instance| {
                    if workload.owes_start(instance) {
                        instance.retry()
                    }
                });
            }
            Due::RunInterrupted(epoch) => self.end_run(id, epoch, RunResult::Interrupted, changes),
            Due::RunHopeless(blame) => self.give_up_run(id, blame, changes),
            Due::Breach(copy) => self.record_breach(id, copy, changes),
            Due::Act(act) => self.act(id, act, changes),
        }
        Ok(())
    }

    pub(super) fn act(&mut self, id: WorkloadId, act: Act, changes: &mut Changes) {
        let deadline = self.head.time + self.known(id).spec().update.deadline;
        let orchestration = self.known(id).monitor.orchestration.as_ref().map(|one| one.id);
        let mut edit = |state: &mut Self, edit: &dyn Fn(&mut super::Orchestration)| {
            state.edit_monitor(id, changes, |monitor| {
                monitor.orchestration.iter_mut().for_each(edit)
            });
        };
        match act {
            Act::Extend(done) => edit(self, &|one| (one.done, one.deadline) = (done, deadline)),
            Act::Stage(errands) => {
                edit(self, &|one| one.stage += 1);
                errands.into_iter().for_each(|errand| {
                    self.send_errand(Errand { orchestration, ..errand }, changes)
                });
                self.rouse_slots(id, changes);
            }
            Act::Stop => {
                let dismantles =
                    matches!(self.known(id).goal(), Some(Goal::Unprovisioned | Goal::Purged));
                if dismantles {
                    self.assume_provisioned(&self.known(id).clone(), changes);
                    self.edit_monitor(id, changes, |monitor| monitor.dismantled = true);
                }
                self.stop_workload(id, StopCause::Asked, changes);
            }
            Act::Succeed(note) => self.succeed(id, note, changes),
            Act::Fail(reason, blame) => self.fail(id, reason, blame, changes),
        }
    }

    fn succeed(&mut self, id: WorkloadId, note: Option<String>, changes: &mut Changes) {
        let workload = self.known(id).clone();
        let works = self.runs_as_declared(&workload);
        let goal = workload.goal();
        let lost: Vec<_> =
            self.homes(&workload).into_iter().filter(|&node| !self.is_live(node)).collect();
        self.edit_monitor(id, changes, |monitor| match goal {
            Some(Goal::Unprovisioned) => monitor
                .provisioned
                .retain(|(_, node)| node.is_some_and(|node| lost.contains(&node))),
            Some(
                Goal::Started
                | Goal::Scaled { .. }
                | Goal::Capped
                | Goal::RolledOut
                | Goal::RolledBack,
            ) if works => {
                monitor.good = Some(workload.revision.number);
            }
            _ => {}
        });
        self.conclude(id, Verdict::Succeeded, note, None, changes);
        if goal == Some(&Goal::Purged) {
            self.bury(id, changes);
            self.delete_unused_volumes(&workload.revision, changes);
        }
    }

    /// The error is when to look again.
    fn due(&self, workload: &Workload, now: ClusterTime) -> Result<Due, Option<ClusterTime>> {
        if workload.monitor.awaits_parents && self.awaited_parent(workload).is_none() {
            return Ok(Due::ParentsUp);
        }
        if let Some(epoch) = self.interrupted_run(workload) {
            return Ok(Due::RunInterrupted(epoch));
        }
        if let Some(blame) = self.hopeless_run(workload) {
            return Ok(Due::RunHopeless(blame.clone()));
        }
        let breach_at = match self.next_breach(workload) {
            Some((at, copy)) if at <= now => return Ok(Due::Breach(copy)),
            breach => breach.map(|(at, _)| at),
        };
        let Some(orchestration) = &workload.monitor.orchestration else {
            return Err(breach_at);
        };
        match self.next_for(workload, orchestration, now) {
            Next::Act(act) => Ok(Due::Act(act)),
            Next::Wait(wait) if orchestration.deadline <= now => {
                let reason = format!(
                    "its deadline passed while {}",
                    self.describe_wait(workload, &wait.awaited)
                );
                Ok(Due::Act(Act::Fail(reason, self.blame_for(workload, &wait.awaited))))
            }
            Next::Wait(wait) => {
                Err(earliest([breach_at, wait.until, Some(orchestration.deadline)]))
            }
        }
    }

    /// A job that runs once must have succeeded. Anything else must have its minimum up.
    pub(super) fn lets_children_start(&self, parent: &Workload) -> bool {
        let spec = parent.spec();
        let needed = match spec.topology {
            Topology::Failover => 1,
            Topology::Flex { min, target, .. } => min.max(1).min(target),
        };
        match &spec.job {
            _ if spec.disabled => true,
            Some(job) if job.schedule.is_some() => true,
            Some(_) => {
                !self.has_run(parent)
                    && parent
                        .monitor
                        .runs
                        .last()
                        .is_some_and(|run| run.result() == Some(&RunResult::Succeeded))
            }
            None => self.serving_slots(parent) >= needed,
        }
    }
}
