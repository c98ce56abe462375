//! How long a workload lives: stopping and starting it, its maximum age and its idle time-out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{delete_workload, put_workload};
use crate::model::refusal::{Refusal, WorkloadRefusal};
use crate::model::spec::{Kin, MAX_SPEC_DURATION, OnExpiry};
use crate::model::{FullName, NodeId, WorkloadId};
use crate::rules::{monitor, orchestration};
use crate::state::{Changes, Goal, Life, Outcome, Reason, State, StopCause, Workload};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum LifeChange {
    /// Adds this much to the workload's maximum age.
    Extend(Duration),
    /// The workload is in use, so its idle time-out starts again.
    Touch,
}

pub(super) fn change_life(
    state: &mut State,
    name: &FullName,
    change: LifeChange,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    let (mut workload, now) = (state.workloads.live(name)?.clone(), state.head.time);
    let life = &mut workload.life;
    match change {
        LifeChange::Extend(by) if by.is_zero() || by > MAX_SPEC_DURATION => {
            return Err(WorkloadRefusal::InvalidExtension(by).into());
        }
        LifeChange::Extend(_) if workload.revision.spec.expiry.max_age.is_none() => {
            return Err(WorkloadRefusal::NoMaxAge(name.clone()).into());
        }
        LifeChange::Extend(_) if life.stopped.is_some_and(|(_, it)| it != StopCause::Asleep) => {
            return Err(WorkloadRefusal::WorkloadStopped(name.clone()).into());
        }
        LifeChange::Extend(by) => life.extended_by = life.extended_by.saturating_add(by),
        LifeChange::Touch => life.active_at = now,
    }
    put_workload(state, &workload, changes);
    Ok(Outcome::Done)
}

pub(crate) fn take_usage(
    state: &mut State,
    node: NodeId,
    names: &[FullName],
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    state.members.get(node).filter(|member| member.roles.ingress).ok_or(Refusal::Overtaken)?;
    for name in names {
        let idles = |it: &Workload| it.spec().expiry.idle_timeout.is_some();
        if state.workloads.live(name).is_ok_and(idles) {
            orchestration::wake(state, name, "traffic has come", changes);
            change_life(state, name, LifeChange::Touch, changes)?;
        }
    }
    Ok(Outcome::Done)
}

/// Stops or deletes a workload whose time is up. It checks the time again, so an extension or a
/// touch that commits first wins.
pub(super) fn expire_workload(
    state: &mut State,
    id: WorkloadId,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    let workload = state.workloads.get(id).ok_or(Refusal::Overtaken)?.clone();
    let (_, cause) =
        workload.expires().filter(|&(at, _)| at <= state.head.time).ok_or(Refusal::Overtaken)?;
    // A stop that an operator has asked for, and that still waits, must not end as a sleep.
    let is_to_stop =
        matches!(workload.goal(), Some(Goal::Stopped { .. } | Goal::Unprovisioned | Goal::Purged));
    let sleeps = cause == StopCause::Idle
        && workload.spec().sleeps()
        && !is_to_stop
        && !has_run(state, &workload);
    if sleeps && is_needed(state, &workload) {
        return change_life(state, &workload.revision.full_name(), LifeChange::Touch, changes);
    }
    let limit = if cause == StopCause::Idle { "idle_timeout" } else { "max_age" };
    state.tell_of(id, None, Reason::Expired, format!("it has reached its {limit}"));
    if workload.spec().expiry.then == OnExpiry::Delete {
        return delete_workload(state, &workload.revision.full_name(), changes);
    }
    let cause = if sleeps { StopCause::Asleep } else { cause };
    orchestration::supersede(state, id, "its expiry", changes);
    stop_workload(state, id, cause, changes);
    Ok(Outcome::Done)
}

/// Whether it is a sandbox whose command has ended for good. Waking would run that again.
fn has_run(state: &State, workload: &Workload) -> bool {
    let resources = &workload.spec().template.resources;
    let mut grants = state.instances.of(workload.id).filter_map(|(_, it)| it.current());
    resources.iter().any(|it| it.sandbox.is_some() && it.restarts == 0)
        && grants.any(|grant| grant.has_finished() || grant.failure().is_some())
}

/// Whether somebody waits for the workload, or a child of it may be using it.
fn is_needed(state: &State, workload: &Workload) -> bool {
    let runs = |child: &&Workload| {
        (child.is_active() && !child.spec().runs_once())
            || child.goal().is_some()
            || state.instances.of(child.id).any(|(_, it)| !it.placements.is_empty())
    };
    workload.goal().is_some() || state.workloads.relatives(workload, Kin::Child).iter().any(runs)
}

pub(crate) fn stop_workload(
    state: &mut State,
    id: WorkloadId,
    cause: StopCause,
    changes: &mut Changes,
) {
    state
        .workloads
        .edit_monitor(id, changes, |monitor| (monitor.due, monitor.awaits_parents) = (None, false));
    let mut workload = state.workloads.known(id).clone();
    workload.life.stopped.take_if(|(_, cause)| *cause == StopCause::Asleep);
    workload.life.stopped.get_or_insert((state.head.time, cause));
    put_workload(state, &workload, changes);
    // The workload's standbys may have to go, even if it was stopped already.
    monitor::align_slots(state, id, changes);
}

/// Ends the workload's stop, if it was stopped. The age of its syncs' copies then counts from now,
/// and so does its own unless it was only asleep.
pub(crate) fn resume_workload(state: &mut State, id: WorkloadId, changes: &mut Changes) {
    let now = state.head.time;
    if state.workloads.known(id).life.stopped.is_some() {
        state.workloads.edit_monitor(id, changes, |monitor| {
            monitor.copies.values_mut().for_each(|copy| copy.as_of = now)
        });
        let workload = state.workloads.known(id).clone();
        let woken = Life { active_at: now, stopped: None, ..workload.life };
        let life = if workload.is_asleep() { woken } else { Life::new(now) };
        put_workload(state, &Workload { life, ..workload }, changes);
    }
}
