//! What is due for a workload as a whole: its orchestration's next act, the end of its wait for its
//! parents, the fate of a run, or the breach of an RPO.

use super::barrier::{Act, Next, blame_for, next_for};
use super::{conclude, describe_wait};
use crate::model::refusal::Refusal;
use crate::model::spec::{Kin, Topology};
use crate::model::{ClusterTime, Epoch, Name, NodeId, WorkloadId, earliest};
use crate::rules::{errand, job, monitor, rollout, status, volume, workload};
use crate::state::{
    Blame, Changes, Errand, Goal, Instance, Orchestration, Placement, RunResult, State, StopCause,
    Verdict, Workload,
};

enum Due {
    ParentsUp,
    RunInterrupted(Epoch),
    RunHopeless(Blame),
    Breach((Name, NodeId)),
    Act(Act),
}

/// When to propose `Advance` for the workload, unless something changes first. The answer may be
/// `now`.
pub(crate) fn advance_at(state: &State, id: WorkloadId, now: ClusterTime) -> Option<ClusterTime> {
    due(state, state.workloads.get(id)?, now).map_or_else(|later| later, |_| Some(now))
}

/// The first parent that keeps the workload from starting.
pub(crate) fn awaited_parent<'a>(state: &'a State, workload: &Workload) -> Option<&'a Workload> {
    state.workloads.relatives(workload, Kin::Parent).into_iter().find(|parent| {
        (workload.monitor.awaits_parents && !lets_start(state, parent, workload))
            || (workload.monitor.awaits_release && holds_up_release(state, parent, workload))
    })
}

/// A new revision waits for its parents that are jobs, and for those that the same file is
/// replacing. A job that runs once also needs the others up.
pub(crate) fn holds_up_release(state: &State, parent: &Workload, child: &Workload) -> bool {
    let is_ahead = parent.goal() == Some(&Goal::RolledOut)
        && parent.revision.version == child.revision.version;
    let has_job = parent.spec().job.is_some() || child.spec().runs_once();
    is_ahead || job::has_code_to_run(parent) || (has_job && !lets_start(state, parent, child))
}

fn lets_start(state: &State, parent: &Workload, child: &Workload) -> bool {
    let has_begun = |(_, slot): (_, &Instance)| {
        let mut resources =
            slot.current().and_then(Placement::condition).into_iter().flat_map(|it| &it.resources);
        resources.any(|it| it.pid.is_some() || it.last_exit.is_some())
    };
    lets_children_start(state, parent)
        || (child.spec().parents_started.contains(&parent.spec().name)
            && state.instances.of(parent.id).any(has_begun))
}

pub(crate) fn advance(
    state: &mut State,
    id: WorkloadId,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let workload = state.workloads.get(id).ok_or(Refusal::Overtaken)?;
    match due(state, workload, state.head.time).map_err(|_| Refusal::Overtaken)? {
        Due::ParentsUp => {
            let deadline = state.head.time + workload.spec().update.deadline;
            state.workloads.edit_monitor(id, changes, |monitor| {
                // The parents of a release have deadlines of their own.
                if std::mem::take(&mut monitor.awaits_release) {
                    monitor.orchestration.iter_mut().for_each(|it| it.deadline = deadline);
                }
                monitor.awaits_parents = false;
            });
            let workload = state.workloads.known(id).clone();
            monitor::edit_slots(state, id, changes, |_, instance| {
                if workload.owes_start(instance) {
                    instance.retry()
                }
            });
        }
        Due::RunInterrupted(epoch) => {
            job::end_run(state, id, epoch, RunResult::Interrupted, changes)
        }
        Due::RunHopeless(blame) => job::give_up_run(state, id, blame, changes),
        Due::Breach(copy) => errand::record_breach(state, id, copy, changes),
        Due::Act(act) => self::act(state, id, act, changes),
    }
    Ok(())
}

pub(super) fn act(state: &mut State, id: WorkloadId, act: Act, changes: &mut Changes) {
    let deadline = state.head.time + state.workloads.known(id).spec().update.deadline;
    let orchestration = state.workloads.known(id).monitor.orchestration.as_ref().map(|one| one.id);
    let mut edit = |state: &mut State, edit: &dyn Fn(&mut Orchestration)| {
        state
            .workloads
            .edit_monitor(id, changes, |monitor| monitor.orchestration.iter_mut().for_each(edit));
    };
    match act {
        Act::Extend(done) => edit(state, &|one| (one.done, one.deadline) = (done, deadline)),
        Act::Stage(errands) => {
            edit(state, &|one| one.stage += 1);
            errands.into_iter().for_each(|errand| {
                errand::send_errand(state, Errand { orchestration, ..errand }, changes)
            });
            monitor::rouse_slots(state, id, changes);
        }
        Act::Stop => {
            let dismantles = matches!(
                state.workloads.known(id).goal(),
                Some(Goal::Unprovisioned | Goal::Purged)
            );
            if dismantles {
                errand::assume_provisioned(state, &state.workloads.known(id).clone(), changes);
                state.workloads.edit_monitor(id, changes, |monitor| monitor.dismantled = true);
            }
            workload::stop_workload(state, id, StopCause::Asked, changes);
        }
        Act::Succeed(note) => succeed(state, id, note, changes),
        Act::Fail(reason, blame) => rollout::take_back(state, id, reason, blame, changes),
    }
}

fn succeed(state: &mut State, id: WorkloadId, note: Option<String>, changes: &mut Changes) {
    let workload = state.workloads.known(id).clone();
    let works = rollout::runs_as_declared(state, &workload);
    let goal = workload.goal();
    let lost: Vec<_> = errand::homes(state, &workload)
        .into_iter()
        .filter(|&node| !state.members.is_live(node))
        .collect();
    state.workloads.edit_monitor(id, changes, |monitor| match goal {
        Some(Goal::Unprovisioned) => {
            monitor.provisioned.retain(|(_, node)| node.is_some_and(|node| lost.contains(&node)))
        }
        Some(
            Goal::Started | Goal::Scaled { .. } | Goal::Capped | Goal::RolledOut | Goal::RolledBack,
        ) if works => {
            monitor.good = Some(workload.revision.number);
        }
        _ => {}
    });
    conclude(state, id, Verdict::Succeeded, note, None, changes);
    if goal == Some(&Goal::Purged) {
        workload::bury(state, id, changes);
        volume::delete_unused_volumes(state, &workload.revision, changes);
    }
}

/// What is due for the workload now. If nothing is, the error says when to look again.
fn due(state: &State, workload: &Workload, now: ClusterTime) -> Result<Due, Option<ClusterTime>> {
    if workload.is_held_back() && awaited_parent(state, workload).is_none() {
        return Ok(Due::ParentsUp);
    }
    if let Some(epoch) = job::interrupted_run(state, workload) {
        return Ok(Due::RunInterrupted(epoch));
    }
    if let Some(blame) = job::hopeless_run(state, workload) {
        return Ok(Due::RunHopeless(blame.clone()));
    }
    let breach_at = match errand::next_breach(state, workload) {
        Some((at, copy)) if at <= now => return Ok(Due::Breach(copy)),
        breach => breach.map(|(at, _)| at),
    };
    let Some(orchestration) = &workload.monitor.orchestration else {
        return Err(breach_at);
    };
    match next_for(state, workload, orchestration, now) {
        Next::Act(act) => Ok(Due::Act(act)),
        Next::Wait(wait) if orchestration.deadline <= now => {
            let reason = format!(
                "its deadline passed while {}",
                describe_wait(state, workload, &wait.awaited)
            );
            Ok(Due::Act(Act::Fail(reason, blame_for(state, workload, &wait.awaited))))
        }
        Next::Wait(wait) => {
            // Once its time has passed, it waits for something else.
            let until = wait.until.filter(|&at| at > now);
            Err(earliest([breach_at, until, Some(orchestration.deadline)]))
        }
    }
}

/// A job that runs once must have succeeded before its children start. A service must have its
/// minimum up. A parent that is disabled or scheduled keeps nobody waiting.
pub(super) fn lets_children_start(state: &State, parent: &Workload) -> bool {
    let spec = parent.spec();
    let needed = match spec.topology {
        Topology::Failover | Topology::EveryNode => parent.size().min(1),
        Topology::Flex { min, target, .. } => min.max(1).min(target),
    };
    match &spec.job {
        _ if spec.disabled || spec.is_scheduled() => true,
        Some(_) => {
            !job::has_run(state, parent)
                && parent.last_run().is_some_and(|run| run.result() == Some(&RunResult::Succeeded))
        }
        None => status::serving_slots(state, parent) >= needed,
    }
}
