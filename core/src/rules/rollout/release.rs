//! A release: what one file changes. Its workloads start in the order of their parents, and
//! [fail together](super::take_back).

use std::collections::BTreeMap;

use crate::model::spec::{Group, Kin};
use crate::model::{Version, WorkloadId};
use crate::rules::{job, orchestration};
use crate::state::{
    Admitted, Before, Changes, Goal, Membership, Revised, RunResult, State, Workload,
};

/// Those of the group's workloads that are in a release which is still under way. A file that is
/// applied meanwhile takes that over, so that a failure goes back to before both.
pub(crate) fn open_releases(state: &State, group: &Group) -> BTreeMap<WorkloadId, Membership> {
    let members = || {
        let workloads = group.names().filter_map(|name| state.workloads.live(&name).ok());
        workloads.filter_map(|it| Some((it, it.monitor.release?)))
    };
    let open: Vec<Version> =
        members().filter(|(it, _)| is_on_trial(it)).map(|(_, it)| it.release).collect();
    members().filter(|(_, it)| open.contains(&it.release)).map(|(it, part)| (it.id, part)).collect()
}

/// Makes a release of the specs that have just been written.
pub(crate) fn release(
    state: &mut State,
    admitted: &[Admitted],
    open: &BTreeMap<WorkloadId, Membership>,
    changes: &mut Changes,
) {
    let changed = || admitted.iter().filter(|it| it.verdict != Revised::Unchanged);
    let members =
        admitted.iter().filter(|it| it.verdict != Revised::Unchanged || open.contains_key(&it.id));
    let before = |it: &Admitted| match open.get(&it.id).map(|open| open.before) {
        // Nothing had worked before the open release, but its own revision may have since.
        Some(Before::Unproven) if it.verdict != Revised::Unchanged => before(state, it),
        earlier => earlier.unwrap_or_else(|| before(state, it)),
    };
    let members = Vec::from_iter(members.map(|it| (it, before(it))));
    // A file that is wholly new has nothing to go back to.
    if members.len() > 1 && members.iter().any(|(_, it)| matches!(it, Before::Revision(_))) {
        for (&Admitted { id, orchestration, .. }, before) in members {
            let part = Membership { release: state.head.version, orchestration, before };
            state.workloads.edit_monitor(id, changes, |monitor| monitor.release = Some(part));
        }
    }
    for id in changed().map(|it| it.id) {
        if starts_anew(state.workloads.known(id)) {
            run_failed_parents_again(state, id, admitted, changes);
            await_parents(state, id, changes);
        }
    }
}

/// Whether the orchestration that its release began is still running.
pub(super) fn is_on_trial(workload: &Workload) -> bool {
    let running = workload.monitor.orchestration.as_ref().map(|it| it.id);
    running.is_some() && workload.monitor.release.is_some_and(|it| it.orchestration == running)
}

fn before(state: &State, admitted: &Admitted) -> Before {
    let workload = state.workloads.known(admitted.id);
    let last = workload.revisions().rev().nth(1);
    match (last, workload.monitor.good) {
        (None, _) => Before::Absent,
        (Some(last), _) if last.spec.job.is_some() => Before::Revision(last.number),
        // A revision that changes no instance is good as soon as it is written.
        (Some(last), Some(good)) => Before::Revision(good.min(last.number)),
        (Some(_), None) => Before::Unproven,
    }
}

/// Whether the revision is to start programs that have not run yet.
fn starts_anew(workload: &Workload) -> bool {
    match (&workload.spec().job, workload.goal()) {
        (Some(_), goal) => goal == Some(&Goal::Started),
        (None, goal) => goal == Some(&Goal::RolledOut) || workload.monitor.awaits_parents,
    }
}

/// A job of the same file whose last run has not succeeded would keep its child waiting in vain.
fn run_failed_parents_again(
    state: &mut State,
    child: WorkloadId,
    file: &[Admitted],
    changes: &mut Changes,
) {
    let has_failed = |parent: &&Workload| {
        parent.spec().runs_once()
            && (parent.is_active() && parent.goal().is_none() && !job::has_run(state, parent))
            && (job::has_code_to_run(parent)
                || parent.last_run().is_none_or(|run| run.result() != Some(&RunResult::Succeeded)))
            && file.iter().any(|it| it.id == parent.id)
    };
    let parents = state.workloads.relatives(state.workloads.known(child), Kin::Parent);
    for id in Vec::from_iter(parents.into_iter().filter(has_failed).map(|it| it.id)) {
        job::order_run(state, id, None, changes);
        await_parents(state, id, changes);
    }
}

fn await_parents(state: &mut State, id: WorkloadId, changes: &mut Changes) {
    let workload = state.workloads.known(id);
    let mut parents = state.workloads.relatives(workload, Kin::Parent).into_iter();
    if parents.any(|parent| orchestration::holds_up_release(state, parent, workload)) {
        state.workloads.edit_monitor(id, changes, |monitor| monitor.awaits_release = true);
    }
}
