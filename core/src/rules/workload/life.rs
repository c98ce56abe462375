//! How long a workload lives: stopping and starting it, its maximum age and its idle time-out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{delete_workload, put_workload};
use crate::model::refusal::{Refusal, WorkloadRefusal};
use crate::model::spec::{MAX_SPEC_DURATION, OnExpiry};
use crate::model::{FullName, NodeId, WorkloadId};
use crate::rules::{monitor, orchestration};
use crate::state::{Changes, Life, Outcome, Reason, State, StopCause, Workload};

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
        LifeChange::Extend(_) if life.stopped.is_some() => {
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
    let limit = if cause == StopCause::Idle { "idle_timeout" } else { "max_age" };
    state.tell_of(id, None, Reason::Expired, format!("it has reached its {limit}"));
    if workload.spec().expiry.then == OnExpiry::Delete {
        return delete_workload(state, &workload.revision.full_name(), changes);
    }
    orchestration::supersede(state, id, "its expiry", changes);
    stop_workload(state, id, cause, changes);
    Ok(Outcome::Done)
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
    workload.life.stopped.get_or_insert((state.head.time, cause));
    put_workload(state, &workload, changes);
    // The workload's standbys may have to go, even if it was stopped already.
    monitor::align_slots(state, id, changes);
}

/// Ends the workload's stop, if it was stopped. Its age, and the age of its syncs' copies, then
/// count from now.
pub(crate) fn resume_workload(state: &mut State, id: WorkloadId, changes: &mut Changes) {
    let now = state.head.time;
    if state.workloads.known(id).life.stopped.is_some() {
        state.workloads.edit_monitor(id, changes, |monitor| {
            monitor.copies.values_mut().for_each(|copy| copy.as_of = now)
        });
        put_workload(
            state,
            &Workload { life: Life::new(now), ..state.workloads.known(id).clone() },
            changes,
        );
    }
}
