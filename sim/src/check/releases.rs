//! A file is released as one. New code starts only after the file's jobs among its parents have
//! succeeded. When one workload fails, the others that the file changed go back, and none goes back
//! unless one has.

use berth_core::model::spec::Group;
use berth_core::model::{FullName, OrchestrationId, Version, WorkloadId};
use berth_core::state::{Cause, Ending, Goal, Run, State, Verdict, Workload};
use berth_core::wire::Change;
use std::collections::BTreeMap;

use super::progress::is_parent;
use super::require;
use crate::excuse::Excuse;
use crate::rule::Judgement;
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, World, new_endings, orchestrations};

/// Each workload that a file has changed, until it changes again.
#[derive(Default)]
pub(super) struct Releases(Vec<Changed>);

struct Changed {
    id: WorkloadId,
    /// The entry that applied the file.
    version: Version,
    orchestration: Option<OrchestrationId>,
    was: Was,
    /// It is to run other programs than before.
    is_new_code: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Was {
    Absent,
    /// This revision was wholly up, and nothing was under way.
    Well(u32),
    Unsettled,
}

impl Checker for Releases {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let (Happening::TreeStarted(label), Some(machine)) = (&record.what, record.node) else {
            return Ok(());
        };
        let Some(tree) = world.machines[machine].trees.last().filter(|it| it.is_of_instance())
        else {
            return Ok(());
        };
        let is_own =
            |it: &&Changed| (it.id, it.version) == (tree.revision.workload, tree.revision.version);
        let Some(own) = self.0.iter().find(is_own).filter(|it| it.is_new_code) else {
            return Ok(());
        };
        let workload = |it: &Changed| {
            world.committed.workloads.get(it.id).expect("it is kept only while it is there")
        };
        for job in
            self.0.iter().filter(|it| it.version == own.version && it.is_new_code).map(workload)
        {
            let table = &world.written(job.spec()).table;
            // A job whose run was given up before it began stands as its last run of that code left it.
            let is_of_this_code = |run: &&Run| {
                let mut ran = job.revisions().filter(|it| it.number == run.revision);
                job.goal().is_none() && ran.any(|it| it.spec.template == job.spec().template)
            };
            let runs = job.monitor.runs.iter().filter(|run| run.revision == job.revision.number);
            let mut runs = runs.chain(job.monitor.runs.last().filter(is_of_this_code));
            require!(
                table.runs_for.is_none()
                    || table.schedule.is_some()
                    || table.disabled
                    || !is_parent(job, workload(own))
                    || runs.any(|run| world.readiness.has_completed(run.epoch)),
                "{label} starts before its file's {} has succeeded",
                job.spec().name
            );
            let mut grants =
                world.committed.instances.of(job.id).flat_map(|(_, slot)| &slot.placements);
            require!(
                table.runs_for.is_some()
                    || job.goal() != Some(&Goal::RolledOut)
                    || !is_parent(job, workload(own))
                    || grants.any(|it| it.revision.version == own.version
                        && world.readiness.has_been_ready(it))
                    || self.0.iter().any(|it| it.id == job.id && !matches!(it.was, Was::Well(_))),
                "{label} starts before its file's {} has been replaced",
                job.spec().name
            );
        }
        Ok(())
    }

    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let state = &world.committed;
        if before.incarnation() != state.incarnation() {
            self.0.clear();
            return Ok(());
        }
        let failures =
            Vec::from_iter(new_endings(before, state).filter(|it| it.verdict == Verdict::Failed));
        failures.iter().try_for_each(|failure| self.fail_together(world, before, failure))?;
        if world.last_request().is_none() {
            go_back_for_a_cause(world, before, &failures)?;
        }
        let open = self.still_open(before);
        self.0.retain(|it| {
            state
                .workloads
                .get(it.id)
                .is_some_and(|now| now.revision.version == it.version && !now.deleted)
        });
        if let Some(Change::Apply(group) | Change::ApplyIf(group, _)) =
            world.last_request().filter(|_| before.floor() > 1)
        {
            self.note(world, before, group, &open);
        }
        Ok(())
    }
}

impl Releases {
    /// The revision that each workload would go back to, of the files that are still being released.
    fn still_open(&self, state: &State) -> BTreeMap<WorkloadId, u32> {
        let is_rolling = |it: &Changed| {
            state.workloads.get(it.id).is_some_and(|now| {
                now.goal() == Some(&Goal::RolledOut)
                    && now.monitor.orchestration.as_ref().map(|it| it.id) == it.orchestration
            })
        };
        let is_open = |own: &&Changed| {
            self.0.iter().any(|it| it.version == own.version && it.id != own.id && is_rolling(it))
        };
        let well = |it: &Changed| {
            if let Was::Well(number) = it.was { Some((it.id, number)) } else { None }
        };
        self.0.iter().filter(is_open).filter_map(well).collect()
    }

    fn note(
        &mut self,
        world: &World,
        before: &State,
        group: &Group,
        open: &BTreeMap<WorkloadId, u32>,
    ) {
        let state = &world.committed;
        // A later file takes over what it names, even if it changes nothing there.
        self.0.retain(|it| {
            state
                .workloads
                .get(it.id)
                .is_some_and(|it| group.names().all(|name| name != it.revision.full_name()))
        });
        let written = group.names().filter_map(|name| state.workloads.named(&name));
        for new in written.filter(|it| it.revision.version == state.version()) {
            let old = before.workloads.get(new.id);
            let build = |it: &Workload| it.spec().template.env.clone();
            self.0.push(Changed {
                id: new.id,
                version: state.version(),
                orchestration: new.monitor.orchestration.as_ref().map(|it| it.id),
                was: open.get(&new.id).map_or_else(
                    || old.map_or(Was::Absent, |old| was(before, old)),
                    |&it| Was::Well(it),
                ),
                is_new_code: new.goal().is_some() && old.is_none_or(|old| build(old) != build(new)),
            });
        }
    }

    fn fail_together(&self, world: &World, before: &State, failure: &Ending) -> Judgement {
        let Some(culprit) =
            self.0.iter().find(|it| it.orchestration == Some(failure.orchestration.id))
        else {
            return Ok(());
        };
        let members = || self.0.iter().filter(|it| it.version == culprit.version);
        let may_go = |it: &Changed| {
            before
                .workloads
                .get(it.id)
                .is_some_and(|it| world.written(it.spec()).table.auto_rollback != Some(false))
        };
        let is_refused = failure.reason.as_ref().is_some_and(|it| it.contains("cannot go back"));
        if !may_go(culprit) || !members().any(|it| matches!(it.was, Was::Well(_))) {
            return Ok(());
        }
        for member in members().filter(|it| it.id != culprit.id && may_go(it)) {
            let now = world.committed.workloads.get(member.id).filter(|it| !it.deleted);
            let is_back = match member.was {
                // The earlier revisions may name it, as they did one of its name that has been deleted.
                Was::Absent => now.is_none_or(|new| {
                    let earlier = members()
                        .filter_map(|it| before.workloads.get(it.id)?.revisions().rev().nth(1));
                    earlier.map(|it| &it.spec).any(|it| {
                        it.parents.iter().chain(&it.children).any(|kin| *kin == new.spec().name)
                    })
                }),
                Was::Well(number) => now.is_some_and(|it| {
                    matches!(it.revision.cause, Cause::RolledBack(to) if to <= number)
                        && it.revision.version > member.version
                }),
                Was::Unsettled => true,
            };
            require!(
                is_back || world.excuses.grant(Excuse::RollbackRefused, is_refused),
                "{} has failed, and {} does not go back with it",
                failure.workload.name,
                before.workloads.get(member.id).map_or("?", |it| it.spec().name.as_str())
            );
        }
        Ok(())
    }
}

/// The new workloads that this entry deletes, since another of their file has failed.
pub(super) fn unmade(before: &State, state: &State) -> impl Iterator<Item = FullName> {
    let taken_back = Vec::from_iter(new_endings(before, state).flat_map(|it| &it.takes_back));
    let all = orchestrations(state).take(if taken_back.is_empty() { 0 } else { usize::MAX });
    let deletions =
        all.filter(move |(_, it, _)| it.goal == Goal::Deleted && taken_back.contains(&&it.id));
    deletions.map(|(name, ..)| name)
}

fn was(state: &State, workload: &Workload) -> Was {
    let mut grants = state.instances.of(workload.id).map(|(_, slot)| slot.current());
    let is_up = grants.all(|it| {
        it.is_some_and(|it| it.is_up() && it.revision.version == workload.revision.version)
    });
    let has_ended_well =
        state.endings.iter().rfind(|it| it.workload == workload.revision.full_name());
    let has_ended_well = has_ended_well.is_some_and(|it| {
        it.verdict == Verdict::Succeeded && it.orchestration.revision == workload.revision.number
    });
    match is_up && has_ended_well && workload.goal().is_none() && workload.target() > 0 {
        true => Was::Well(workload.revision.number),
        false => Was::Unsettled,
    }
}

/// No client has asked for this entry.
fn go_back_for_a_cause(world: &World, before: &State, failures: &[&Ending]) -> Judgement {
    let unmade = Vec::from_iter(unmade(before, &world.committed));
    for workload in world.committed.workloads.iter() {
        let is_rolled_back = workload.revision.version > before.version()
            && matches!(workload.revision.cause, Cause::RolledBack(_));
        let name = workload.revision.full_name();
        let shares_a_file = |failure: &&Ending| {
            let mut changes = world.clients.iter().filter_map(|client| client.change());
            failure.workload == name
                || changes.any(|change| {
                    let (Change::Apply(group)
                    | Change::ApplyOrQueue(group)
                    | Change::ApplyIf(group, _)
                    | Change::Create(group)) = change
                    else {
                        return false;
                    };
                    group.names().filter(|it| [&name, &failure.workload].contains(&it)).count() == 2
                })
        };
        let is_asked = world.clients.iter().any(|it| {
            it.answer.is_none()
                && matches!(it.change(), Some(Change::Rollback(of, _)) if *of == name)
        });
        require!(
            !(is_rolled_back || unmade.contains(&name))
                || is_asked
                || failures.iter().any(shares_a_file),
            "{name} goes back, though nothing of its file has failed"
        );
    }
    Ok(())
}
