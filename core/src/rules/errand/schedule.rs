//! Launching what schedules call for. The log records how far each workload's schedules have been
//! dealt with, so neither an election nor a wall clock that steps back launches a due time again.
//! Of several times that were missed, only the last is launched.

use super::{TARGET_NODE, send_errand, towards};
use crate::format::Level;
use crate::model::refusal::Refusal;
use crate::model::spec::DriverKind;
use crate::model::{Name, WallTime, WorkloadId};
use crate::rules::{job, monitor};
use crate::state::{Changes, Errand, Goal, Placement, Purpose, Reason, State, Workload};

pub(crate) fn launch_due(
    state: &mut State,
    id: WorkloadId,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let workload = state
        .workloads
        .get(id)
        .filter(|workload| workload.is_active())
        .ok_or(Refusal::Overtaken)?
        .clone();
    let (after, wall) = (workload.monitor.due_through, state.head.wall);
    let schedules = workload.spec().schedules();
    let due: Vec<_> = schedules
        .filter_map(|(id, schedule)| Some((id, schedule.latest(after, wall, state.level())?)))
        .collect();
    Refusal::unless(!due.is_empty())?;
    state.workloads.edit_monitor(id, changes, |monitor| monitor.due_through = wall);
    for (resource, due) in due {
        match resource {
            Some(resource) => launch_recurring(state, &workload, resource, due, changes),
            None => launch_run(state, &workload, due, changes),
        }
    }
    Ok(())
}

fn launch_run(state: &mut State, job: &Workload, due: WallTime, changes: &mut Changes) {
    let frozen = state.instances.get(job.first_slot()).is_some_and(|slot| job.is_frozen(slot));
    let skipped =
        [(frozen, "it is frozen"), (job::has_run(state, job), "the last one has not ended")];
    match skipped.into_iter().find(|&(applies, _)| applies) {
        Some((_, why)) => {
            state.tell_of(job.id, None, Reason::RunSkipped, format!("a run was skipped: {why}"))
        }
        None => job::order_run(state, job.id, Some(due), changes),
    }
}

/// Launches a sync or a task beside the lowest slot that is up. It is skipped while its last run
/// goes on.
fn launch_recurring(
    state: &mut State,
    workload: &Workload,
    resource: &Name,
    due: WallTime,
    changes: &mut Changes,
) {
    let stopping =
        matches!(workload.goal(), Some(Goal::Stopped { .. } | Goal::Unprovisioned | Goal::Purged));

    let up =
        state.instances.of(workload.id).filter_map(|(_, instance)| instance.current()).find(
            |grant| monitor::is_serving(state, grant) && !grant.revision.standby && !stopping,
        );
    let errands = up.map(|grant| recurring_errands(state, workload, grant, resource));
    for errand in errands.into_iter().flatten() {
        // A machine that has rejoined is another node, and its last sync may be going on.
        let is_namesake = |other: &Errand| {
            state.level() > Level::One && other.env.get(TARGET_NODE) == errand.env.get(TARGET_NODE)
        };
        let same = |other: &Errand| {
            other.resource().id == *resource
                && (other.purpose == errand.purpose || is_namesake(other))
        };
        if state.errands.of(workload.id).any(same) {
            let note = format!("a run of {resource} was skipped: the last one has not ended");
            state.tell_of(workload.id, None, Reason::RunSkipped, note);
        } else {
            send_errand(state, errand.with("BERTH_DUE", due.0.div_euclid(1000)), changes);
        }
    }
}

fn recurring_errands(
    state: &State,
    workload: &Workload,
    grant: &Placement,
    resource: &Name,
) -> Vec<Errand> {
    let mut resources = grant.template().resources.iter().enumerate();
    let Some((index, found)) =
        resources.find(|(_, one)| one.id == *resource && one.recurring().is_some())
    else {
        return Vec::new();
    };
    if found.kind() == DriverKind::Task {
        return vec![Errand::serving(grant, index, Purpose::Task)];
    }
    let targets = workload
        .monitor
        .listed
        .iter()
        .filter(|&&node| node != grant.node && state.members.is_live(node));
    targets
        .map(|&node| towards(state, Errand::serving(grant, index, Purpose::Sync(node)), node))
        .collect()
}
