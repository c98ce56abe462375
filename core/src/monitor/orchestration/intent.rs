//! An operator's requests: whether each is refused, what it changes at once, and the goal it sets.

use std::mem::discriminant;

use serde::{Deserialize, Serialize};

use super::barrier::{Act, Advancement, Awaited, Next};
use super::{Goal, OrchestrationId, Verdict};
use crate::monitor::{Instance, InstanceKey};
use crate::name::FullName;
use crate::placement::ByteCount;
use crate::state::{Changes, Outcome, Refusal, State};
use crate::workload::{Hook, Kin, Workload, WorkloadId, WorkloadRefusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Intent {
    /// `recursive`: its parents too, and theirs.
    Start {
        recursive: bool,
    },
    /// `recursive`: its children too, and theirs. `interrupt`: without waiting for syncs.
    Stop {
        recursive: bool,
        interrupt: bool,
    },
    /// `force`: its standbys too.
    Restart {
        force: bool,
    },
    /// The whole workload, unless a slot is given.
    Freeze {
        slot: Option<u32>,
    },
    Unfreeze {
        slot: Option<u32>,
    },
    Provision,
    Unprovision,
    Purge,
    Resize {
        size: ByteCount,
    },
    Abort,
    /// Forget failures, and try again.
    Clear,
    /// As `Start`, even for an unclaimed record that may be running somewhere.
    ForceStart,
}

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum OrchestrationRefusal {
    #[error(
        "{workload} is busy with orchestration {id}, whose goal is {goal}: wait for it, or end it with `berth abort`"
    )]
    Busy { workload: FullName, id: OrchestrationId, goal: String },
    #[error("{0} has no orchestration to abort")]
    NothingToAbort(FullName),
    #[error("{0} is disabled: apply it without `disabled`")]
    WorkloadDisabled(FullName),
    #[error("{0} is a job, which cannot be restarted or moved: `berth start` runs it again")]
    NotForJob(FullName),
    #[error("no resource of {workload} has a `{hook}` command")]
    NoHook { workload: FullName, hook: Hook },
    #[error("--live moves one instance that is up, and {0} has not exactly one to move")]
    NotLive(FullName),
}

impl Workload {
    /// The refusal of a request while its orchestration runs.
    pub(crate) fn busy(&self) -> Option<Refusal> {
        let orchestration = self.monitor.orchestration.as_ref()?;
        let (id, goal) = (orchestration.id, orchestration.goal.name().to_owned());
        Some(OrchestrationRefusal::Busy { workload: self.revision.full_name(), id, goal }.into())
    }
}

impl State {
    /// With `recursive`, the named workload's orchestration comes first in the outcome.
    pub(crate) fn orchestrate(
        &mut self,
        name: &FullName,
        intent: Intent,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let force = intent == Intent::ForceStart;
        let intent = if force { Intent::Start { recursive: false } } else { intent };
        let named = vec![self.live_workload(name)?];
        let workloads = match intent {
            Intent::Start { recursive: true } => self.lineage(named, &[Kin::Parent]),
            Intent::Stop { recursive: true, .. } => self.lineage(named, &[Kin::Child]),
            _ => named,
        };
        // A parent job that has done its work is not run again.
        let done = |one: &Workload| {
            matches!(intent, Intent::Start { .. })
                && one.spec().job.is_some()
                && self.lets_children_start(one)
        };
        let enabled = workloads.iter().enumerate().filter(|(at, one)| {
            *at == 0 || !(one.spec().disabled || done(one) || one.monitor.unclaimed.is_some())
        });
        let ids: Vec<_> = enabled.map(|(_, workload)| workload.id).collect();
        self.atomically(changes, |state, changes| {
            let begun = ids.into_iter().map(|id| {
                if let Intent::Start { .. } = intent {
                    state.claim(id, force, changes)?;
                }
                state.check_claimed(&state.known(id).revision.full_name())?;
                state.intend(id, intent, changes)
            });
            begun.collect::<Result<_, _>>().map(Outcome::Orchestrating)
        })
    }

    /// Refuses a request while an orchestration runs, unless all that is left of that is to see its
    /// instances stay up: it then succeeds. A rollout is never cut short so.
    pub(crate) fn make_way(
        &mut self,
        id: WorkloadId,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let workload = self.known(id);
        let Some(orchestration) = &workload.monitor.orchestration else {
            return Ok(());
        };
        let act = match self.next_for(workload, orchestration, self.head.time) {
            Next::Act(act @ Act::Succeed(_)) if orchestration.goal != Goal::Purged => act,
            Next::Wait(Advancement { awaited: Awaited::Health, .. })
                if orchestration.goal != Goal::RolledOut =>
            {
                Act::Succeed(None)
            }
            Next::Act(_) | Next::Wait(_) => return workload.busy().map_or(Ok(()), Err),
        };
        self.act(id, act, changes);
        Ok(())
    }

    /// For a request that needs a service with instances.
    pub(crate) fn check_runs(&self, workload: &Workload) -> Result<(), Refusal> {
        let name = workload.revision.full_name();
        self.check_claimed(&name)?;
        match workload.life.stopped {
            _ if workload.spec().disabled => {
                Err(OrchestrationRefusal::WorkloadDisabled(name).into())
            }
            _ if workload.spec().job.is_some() => Err(OrchestrationRefusal::NotForJob(name).into()),
            Some(_) => Err(WorkloadRefusal::WorkloadStopped(name).into()),
            None => Ok(()),
        }
    }

    pub(crate) fn check_hook(&self, workload: &Workload, hook: Hook) -> Result<(), Refusal> {
        let refusal = || {
            OrchestrationRefusal::NoHook { workload: workload.revision.full_name(), hook }.into()
        };
        workload.spec().template.has_hook(hook).then_some(()).ok_or_else(refusal)
    }

    fn intend(
        &mut self,
        id: WorkloadId,
        intent: Intent,
        changes: &mut Changes,
    ) -> Result<OrchestrationId, Refusal> {
        let workload = self.known(id).clone();
        let name = workload.revision.full_name();
        let running = workload.monitor.orchestration.as_ref().map(|orchestration| orchestration.id);
        match intent {
            Intent::Start { .. } if workload.spec().disabled => {
                Err(OrchestrationRefusal::WorkloadDisabled(name).into())
            }
            Intent::Start { .. } | Intent::ForceStart => {
                let begun = self.join_or_begin(id, Goal::Started, changes)?;
                self.start(id, changes);
                Ok(begun)
            }
            Intent::Stop { interrupt, .. } => {
                self.begin_stop(id, Goal::Stopped { interrupt }, changes)
            }
            Intent::Restart { force } => {
                self.check_runs(&workload)?;
                self.make_way(id, changes)?;
                self.order_starts(id, changes, Instance::forget_failures);
                Ok(self.begin(id, Goal::Restarted { force }, changes))
            }
            Intent::Freeze { slot } => self.set_frozen(&workload, slot, true, changes),
            Intent::Unfreeze { slot } => self.set_frozen(&workload, slot, false, changes),
            Intent::Provision => {
                let begun = self.join_or_begin(id, Goal::Provisioned, changes)?;
                self.edit_monitor(id, changes, |monitor| monitor.dismantled = false);
                Ok(begun)
            }
            Intent::Unprovision => self.begin_stop(id, Goal::Unprovisioned, changes),
            Intent::Purge => {
                if workload.goal() != Some(&Goal::Purged) {
                    self.supersede(id, "a purge", changes);
                    self.call_off(id, &[Hook::Provision], changes);
                }
                self.begin_stop(id, Goal::Purged, changes)
            }
            Intent::Resize { size } => {
                let volumes = workload.spec().template.volumes.iter();
                let mut written = volumes.filter(|used| !used.read_only).peekable();
                if written.peek().is_none() {
                    self.check_hook(&workload, Hook::Resize)?;
                }
                self.make_way(id, changes)?;
                for used in written {
                    self.grow_volume(&name.sibling(&used.name), size, changes)?;
                }
                Ok(self.begin(id, Goal::Resized { size }, changes))
            }
            Intent::Abort => {
                let aborted = running.ok_or(OrchestrationRefusal::NothingToAbort(name))?;
                self.call_off(id, &[Hook::Provision, Hook::Unprovision, Hook::Resize], changes);
                self.give_up(
                    id,
                    Verdict::Aborted,
                    Some("an operator asked".to_owned()),
                    None,
                    changes,
                );
                Ok(aborted)
            }
            Intent::Clear => Ok(self.clear(&workload, running, changes)),
        }
    }

    /// A request for the goal that is being worked on joins that orchestration.
    fn join_or_begin(
        &mut self,
        id: WorkloadId,
        goal: Goal,
        changes: &mut Changes,
    ) -> Result<OrchestrationId, Refusal> {
        let joined = self.edit_monitor(id, changes, |monitor| {
            let same = monitor
                .orchestration
                .as_mut()
                .filter(|one| discriminant(&one.goal) == discriminant(&goal))?;
            same.goal = goal.clone();
            Some(same.id)
        });
        joined
            .map_or_else(|| self.make_way(id, changes).map(|()| self.begin(id, goal, changes)), Ok)
    }

    fn start(&mut self, id: WorkloadId, changes: &mut Changes) {
        let workload = self.known(id).clone();
        let is_down = self
            .instances_of(id)
            .filter_map(|(_, instance)| instance.current())
            .all(|grant| grant.revision.standby || !grant.is_up());
        let awaits_parents = is_down && !self.relatives(&workload, Kin::Parent).is_empty();
        let wall = self.head.wall;
        self.edit_monitor(id, changes, |monitor| {
            (monitor.dismantled, monitor.awaits_parents) = (false, awaits_parents);
            if workload.life.stopped.is_some() {
                monitor.due_through = monitor.due_through.max(wall);
            }
        });
        self.resume_workload(id, changes);
        match &workload.spec().job {
            // What has failed in place is told to try again once its parents are up.
            None if awaits_parents => self.order_starts(id, changes, Instance::forget_failures),
            None => self.order_starts(id, changes, Instance::retry),
            // Starting a stopped schedule is not a call for a run.
            Some(job) if job.schedule.is_some() && workload.life.stopped.is_some() => {}
            Some(_) if self.has_run(&workload) => {}
            Some(_) => self.order_run(id, None, changes),
        }
    }

    /// Orders a start of each slot that is not up, after `prepare`.
    fn order_starts(
        &mut self,
        id: WorkloadId,
        changes: &mut Changes,
        prepare: impl Fn(&mut Instance),
    ) {
        for key in self.wanted_slots(self.known(id)).map(|(key, _)| key).collect::<Vec<_>>() {
            self.edit_instance(key, changes, |instance| {
                prepare(instance);
                instance.ordered |= instance.current().is_none_or(|grant| !grant.is_up());
            });
        }
    }

    /// It stops in this same entry, if it has nothing to wait for.
    fn begin_stop(
        &mut self,
        id: WorkloadId,
        goal: Goal,
        changes: &mut Changes,
    ) -> Result<OrchestrationId, Refusal> {
        let begun = self.join_or_begin(id, goal, changes)?;
        self.edit_slots(id, changes, |_, instance| instance.retry_stops());
        let workload = self.known(id);
        let next = workload
            .monitor
            .orchestration
            .as_ref()
            .map(|one| self.next_for(workload, one, self.head.time));
        if let Some(Next::Act(Act::Stop)) = next {
            self.act(id, Act::Stop, changes);
        }
        Ok(begun)
    }

    fn set_frozen(
        &mut self,
        workload: &Workload,
        slot: Option<u32>,
        frozen: bool,
        changes: &mut Changes,
    ) -> Result<OrchestrationId, Refusal> {
        let id = workload.id;
        if let Some(slot) =
            slot.filter(|&slot| self.instance(InstanceKey { workload: id, slot }).is_none())
        {
            let (workload, slots) = (workload.revision.full_name(), workload.slots());
            return Err(WorkloadRefusal::SlotNotFound { workload, slot, slots }.into());
        }
        let begun =
            self.join_or_begin(id, if frozen { Goal::Frozen } else { Goal::Unfrozen }, changes)?;
        // To thaw one slot of a frozen workload, the others are frozen each on its own.
        let runs = self.serving_slots(workload) > 0;
        let splits = workload.monitor.frozen && !frozen && slot.is_some();
        self.edit_monitor(id, changes, |monitor| {
            monitor.frozen = if slot.is_none() { frozen } else { monitor.frozen && frozen }
        });
        self.edit_slots(id, changes, |key, instance| {
            match (slot.is_none_or(|slot| slot == key.slot), frozen) {
                (true, true) => {
                    let own = instance.frozen || slot.is_some();
                    instance.freeze();
                    instance.frozen = own;
                }
                (true, false) => {
                    instance.frozen = false;
                    // It was added while frozen.
                    instance.ordered |=
                        runs && key.slot < workload.target() && instance.last_start.is_none();
                }
                (false, _) => instance.frozen |= splits,
            }
        });
        Ok(begun)
    }

    fn clear(
        &mut self,
        workload: &Workload,
        running: Option<OrchestrationId>,
        changes: &mut Changes,
    ) -> OrchestrationId {
        let id = workload.id;
        let active = workload.is_active() && workload.spec().job.is_none();
        let last_failed = workload.monitor.runs.last().is_some_and(|run| run.blame().is_some());
        self.edit_slots(id, changes, |key, instance| {
            let failed = instance.trouble.is_some()
                || instance.current().is_some_and(|grant| grant.failure().is_some());
            instance.ordered |=
                failed && active && (key.slot < workload.target() || key.standby_node().is_some());
            match workload.spec().job {
                Some(_) => instance.retry_stops(),
                None => instance.retry(),
            }
        });
        if let Some(running) = running {
            return running;
        }
        match workload.life.stopped {
            Some(_) => self.begin(id, Goal::Stopped { interrupt: false }, changes),
            None if workload.monitor.halted => self.resume_rollout(id, changes),
            None => {
                if workload.is_active()
                    && last_failed
                    && workload.spec().job.is_some()
                    && !self.has_run(workload)
                {
                    self.order_run(id, None, changes);
                }
                self.begin(id, Goal::Started, changes)
            }
        }
    }
}
