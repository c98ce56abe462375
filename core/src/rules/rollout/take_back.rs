//! The way back from a revision that has failed: for its workload, and for the rest of its release.

use super::release::is_on_trial;
use crate::model::refusal::Refusal;
use crate::model::spec::{Group, Spec};
use crate::model::{OrchestrationId, WorkloadId};
use crate::rules::{monitor, orchestration, workload};
use crate::state::{Before, Blame, Cause, Changes, Goal, State, Verdict, Workload};

/// Ends the workload's orchestration as failed. If that was for a new revision, it goes back to the
/// last good one, or halts if it may not or cannot.
pub(crate) fn take_back(
    state: &mut State,
    id: WorkloadId,
    mut reason: String,
    blame: Option<Blame>,
    changes: &mut Changes,
) {
    let culprit = state.workloads.known(id).clone();
    if culprit.goal() == Some(&Goal::RolledOut) {
        let number = culprit.revision.number;
        state.workloads.edit_monitor(id, changes, |monitor| monitor.failed.insert(number));
    }
    for going in ways_back(state, &culprit) {
        let ending = (reason.clone(), blame.clone());
        let tried = state.atomically(changes, |state, changes| {
            go_back(state, &culprit, &going, ending, changes)
        });
        let Err(refusal) = tried else { return };
        reason += &match going[..] {
            [(own, Before::Revision(number))] if own == id => {
                format!("; and it cannot go back to revision {number}: {refusal}")
            }
            _ => format!("; and its file cannot go back: {refusal}"),
        };
    }
    orchestration::give_up(state, id, Verdict::Failed, Some(reason), blame, changes);
}

/// The workloads that go back, and to what: the whole release, or failing that the culprit alone.
fn ways_back(state: &State, culprit: &Workload) -> Vec<Vec<(WorkloadId, Before)>> {
    let can_go = |workload: &Workload, before: Before| {
        workload.spec().update.auto_rollback
            && match before {
                // A new workload that has failed stays, for its logs.
                Before::Absent => workload.id != culprit.id,
                Before::Unproven => false,
                Before::Revision(number) => {
                    workload.revision_numbered(number).is_some_and(|it| it.spec != *workload.spec())
                }
            }
    };
    let release = culprit
        .monitor
        .release
        .filter(|_| is_on_trial(culprit) && culprit.spec().update.auto_rollback);
    let all = release.iter().flat_map(|own| {
        state.workloads.in_namespace(&culprit.revision.namespace).filter_map(|it| {
            let part = it.monitor.release.filter(|part| part.release == own.release)?;
            (!it.deleted && can_go(it, part.before)).then_some((it.id, part.before))
        })
    });
    let good = culprit.monitor.good.filter(|_| culprit.goal() == Some(&Goal::RolledOut));
    let alone =
        good.map(Before::Revision).filter(|&it| can_go(culprit, it)).map(|it| (culprit.id, it));
    let ways = [Vec::from_iter(all), Vec::from_iter(alone)];
    let mut ways = Vec::from_iter(ways.into_iter().filter(|it| !it.is_empty()));
    ways.dedup();
    ways
}

fn go_back(
    state: &mut State,
    culprit: &Workload,
    going: &[(WorkloadId, Before)],
    (reason, blame): (String, Option<Blame>),
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let failed = culprit.monitor.orchestration.as_ref().expect("it is failing").id;
    if going.iter().any(|&(id, _)| id == culprit.id) {
        orchestration::conclude(state, culprit.id, Verdict::Failed, Some(reason), blame, changes);
    } else {
        orchestration::give_up(state, culprit.id, Verdict::Failed, Some(reason), blame, changes);
    }
    let (mut earlier, mut begun) = (Vec::new(), Vec::new());
    for &(id, before) in going {
        if is_on_trial(state.workloads.known(id)) {
            let reason = format!("{} has failed, so its file is taken back", culprit.spec().name);
            orchestration::conclude(state, id, Verdict::Aborted, Some(reason), None, changes);
        }
        match before {
            Before::Revision(number) => earlier.push((disown(state, id, number, changes), number)),
            Before::Absent | Before::Unproven => {
                begun.push((id, workload::begin_delete(state, id, changes)))
            }
        }
    }
    if !earlier.is_empty() {
        let specs = earlier.iter().map(|(spec, _)| spec.clone()).collect();
        let cause = |spec: &Spec| {
            let own = earlier.iter().find(|(it, _)| it.name == spec.name);
            Cause::RolledBack(own.expect("it is of the group").1)
        };
        let group = Group::new(culprit.revision.namespace.clone(), specs);
        let admitted = workload::declare_each(state, &group, &cause, changes)?.admitted;
        begun.extend(admitted.iter().filter_map(|it| Some((it.id, it.orchestration?))));
    }
    link(state, (culprit.id, failed), &begun);
    Ok(())
}

/// Marks the workload's revision as one that has failed, and returns the spec that it goes back to.
fn disown(state: &mut State, id: WorkloadId, good: u32, changes: &mut Changes) -> Spec {
    let workload = state.workloads.known(id).clone();
    let is_job = workload.spec().job.is_some();
    state.workloads.edit_monitor(id, changes, |monitor| {
        monitor.failed.insert(workload.revision.number);
        monitor.good = monitor.good.min(Some(good));
    });
    let earlier = &workload.revision_numbered(good).expect("it was looked for").spec;
    // A run that has begun is left to end, since a migration cut short does the most harm. One that a
    // schedule has ordered is made by the earlier revision.
    if is_job {
        monitor::edit_instance(state, workload.first_slot(), changes, |slot| {
            slot.drop_hold();
            slot.ordered &= workload.spec().is_scheduled() && earlier.is_scheduled();
        });
    }
    earlier.clone()
}

/// Lets a client that follows the failed orchestration find those that it began.
fn link(
    state: &mut State,
    (culprit, failed): (WorkloadId, OrchestrationId),
    begun: &[(WorkloadId, OrchestrationId)],
) {
    if let Some(ending) = state.endings.get_mut(failed) {
        ending.followed_by = begun.iter().find(|(id, _)| *id == culprit).map(|&(_, it)| it);
        ending.takes_back =
            begun.iter().filter(|(id, _)| *id != culprit).map(|&(_, it)| it).collect();
    }
}
