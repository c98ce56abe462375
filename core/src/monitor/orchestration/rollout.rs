//! What a new revision sets going, and the way back from one that fails.

use std::sync::Arc;

use super::{Goal, OrchestrationId, Verdict};
use crate::monitor::{Blame, Instance};
use crate::state::{Changes, State};
use crate::workload::{Cause, Group, Kin, Workload, WorkloadId};

impl State {
    /// Whether it has instances, and each slot's is up and in date.
    pub(crate) fn runs_as_declared(&self, workload: &Workload) -> bool {
        let grants = || self.wanted_slots(workload).filter_map(|(_, instance)| instance.current());
        let in_date = |grant| self.is_serving(grant) && !self.is_outdated(grant, workload);
        grants().any(|grant| !grant.revision.standby && in_date(grant))
            && grants().filter(|grant| self.is_live(grant.node)).all(in_date)
    }

    /// Begins what the revision just written calls for, if anything. `old` is the workload before
    /// it, unless it is new.
    pub(crate) fn follow_revision(
        &mut self,
        id: WorkloadId,
        old: Option<&Workload>,
        changes: &mut Changes,
    ) -> Option<OrchestrationId> {
        let workload = self.known(id).clone();
        let goal = old.map_or(Some(Goal::Started), |old| self.goal_of_revision(old, &workload));
        let starts = old.is_none_or(|old| old.spec().disabled);
        let awaits_parents = starts && !self.relatives(&workload, Kin::Parent).is_empty();
        let carries_on =
            goal.is_none() && old.is_some_and(|old| old.monitor.good == Some(old.revision.number));
        self.edit_monitor(id, changes, |monitor| {
            monitor.awaits_parents |= awaits_parents;
            monitor.halted &= !goal.as_ref().is_some_and(Goal::is_rollout);
            monitor.good = monitor.good.max(carries_on.then_some(workload.revision.number));
        });
        let goal = goal?;
        let scheduled = workload.spec().job.as_ref().is_some_and(|job| job.schedule.is_some());
        let from = if let Goal::Scaled { from } = goal { from } else { 0 };
        let wanted: Vec<_> = self.wanted_slots(&workload).map(|(key, _)| key).collect();
        for key in wanted.into_iter().filter(|key| goal != Goal::Capped && key.slot >= from) {
            self.edit_instance(key, changes, |instance| {
                instance.frozen &= old.is_some();
                instance.forget_failures();
                instance.ordered |= match workload.spec().job {
                    Some(_) => !scheduled,
                    None => instance.current().is_none() && !workload.is_frozen(instance),
                };
            });
        }
        Some(self.begin(id, goal, changes))
    }

    /// Takes up a halted rollout where it was left.
    pub(crate) fn resume_rollout(
        &mut self,
        id: WorkloadId,
        changes: &mut Changes,
    ) -> OrchestrationId {
        self.edit_monitor(id, changes, |monitor| monitor.halted = false);
        self.edit_slots(id, changes, |_, instance| Instance::retry(instance));
        self.begin(id, Goal::RolledOut, changes)
    }

    /// Goes back to the last good revision, or halts if it may not or cannot.
    pub(super) fn fail_rollout(
        &mut self,
        id: WorkloadId,
        reason: String,
        blame: Option<Blame>,
        changes: &mut Changes,
    ) {
        let workload = self.known(id).clone();
        self.edit_monitor(id, changes, |monitor| monitor.failed.insert(workload.revision.number));
        let good = workload.monitor.good.and_then(|number| workload.revision_numbered(number));
        let good = good
            .filter(|good| workload.spec().update.auto_rollback && good.spec != *workload.spec());
        let Some(good) = good else {
            return self.give_up(id, Verdict::Failed, Some(reason), blame, changes);
        };
        let group = Group { namespace: good.namespace.clone(), specs: vec![good.spec.clone()] };
        let rolled_back = self.atomically(changes, |state, changes| {
            state.conclude(id, Verdict::Failed, Some(reason.clone()), blame.clone(), changes);
            let declared = state.declare(&group, Cause::RolledBack(good.number), changes)?;
            let failed = state.endings.back_mut().expect("it has just ended");
            Arc::make_mut(failed).followed_by = declared.admitted[0].orchestration;
            Ok(())
        });
        if let Err(refusal) = rolled_back {
            let reason =
                format!("{reason}; and it cannot go back to revision {}: {refusal}", good.number);
            self.give_up(id, Verdict::Failed, Some(reason), blame, changes);
        }
    }

    fn goal_of_revision(&self, old: &Workload, new: &Workload) -> Option<Goal> {
        let (was, is) = (old.spec(), new.spec());
        let mut grants = self.wanted_slots(new).filter_map(|(_, instance)| instance.current());
        let scaled = new.revision.cause == Cause::Scaled;
        let rolls = !was.template.runs_like(&is.template)
            || old.goal().is_some_and(Goal::is_rollout)
            || (grants.any(|grant| self.is_outdated(grant, new))
                && !(scaled && old.monitor.halted));
        let starts = was.disabled != is.disabled
            || was.job != is.job
            || matches!(old.goal(), Some(Goal::Started | Goal::Scaled { .. }));
        match new.revision.cause {
            _ if is.disabled && !was.disabled => Some(Goal::Scaled { from: old.target() }),
            _ if is.job.is_some() => {
                (was.template != is.template || starts).then_some(Goal::Started)
            }
            Cause::RolledBack(_) => Some(Goal::RolledBack),
            _ if rolls => Some(Goal::RolledOut),
            _ if starts && !scaled => Some(Goal::Started),
            _ if scaled || was.topology.target() != is.topology.target() => {
                Some(Goal::Scaled { from: old.target() })
            }
            _ if was.template != is.template => Some(Goal::Capped),
            // New rules may let a slot that has no node have one.
            _ => (!was.places_like(is)).then_some(Goal::Started),
        }
    }
}
