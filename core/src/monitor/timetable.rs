//! Schedules. The log records how far each workload's have been dealt with, so neither an election
//! nor a wall clock that steps back launches a due time again. Of those missed, the last is launched.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Errand, Goal, InstanceCommand, Placement, Purpose};
use crate::event::Reason;
use crate::name::Name;
use crate::state::{Changes, Refusal, State};
use crate::time::{Instant, Now, WallTime};
use crate::workload::{Kind, Schedule, Spec, Workload, WorkloadId};

/// The wall clock may step, so a wait for it is cut into pieces of this length.
const WALL_CHECK: Duration = Duration::from_secs(1);

/// The leader's duty to schedules.
#[derive(Default)]
pub(crate) struct Timetable {
    changed: BTreeSet<WorkloadId>,
    by_time: BTreeSet<(WallTime, WorkloadId)>,
    by_workload: BTreeMap<WorkloadId, WallTime>,
    wake: Option<Instant>,
}

impl Spec {
    /// The job's own schedule, and those of its syncs and tasks with their ids.
    pub fn schedules(&self) -> impl Iterator<Item = (Option<&Name>, &Schedule)> {
        let own = self.job.iter().flat_map(|job| &job.schedule).map(|schedule| (None, schedule));
        let resources = self.template.resources.iter();
        own.chain(resources.filter_map(|one| Some((Some(&one.id), &one.recurring()?.schedule))))
    }
}

impl Workload {
    /// When each of its schedules is due next.
    pub fn next_runs(&self) -> impl Iterator<Item = (Option<&Name>, WallTime)> {
        let schedules = self.spec().schedules().filter(|_| self.is_active());
        schedules
            .filter_map(|(id, schedule)| Some((id, schedule.next_after(self.monitor.due_through)?)))
    }
}

impl Timetable {
    pub fn new(state: &State) -> Self {
        Self { changed: state.workloads().map(|workload| workload.id).collect(), ..Self::default() }
    }

    pub fn notice(&mut self, changes: &Changes) {
        self.changed.extend(&changes.workloads);
    }

    pub fn next(&mut self, state: &State, now: Now) -> Option<InstanceCommand> {
        for id in std::mem::take(&mut self.changed) {
            self.by_workload
                .remove(&id)
                .into_iter()
                .for_each(|due| _ = self.by_time.remove(&(due, id)));
            let runs = state.workload_by_id(id).into_iter().flat_map(Workload::next_runs);
            if let Some(due) = runs.map(|(_, due)| due).min() {
                self.by_workload.insert(id, due);
                self.by_time.insert((due, id));
            }
        }
        let first = self.by_time.first().copied();
        let ahead =
            |due: WallTime| Duration::from_millis(due.0.saturating_sub(now.wall.0).max(0) as u64);
        self.wake = first.map(|(due, _)| now.monotonic + ahead(due).min(WALL_CHECK));
        first.filter(|&(due, _)| due <= now.wall).map(|(_, id)| InstanceCommand::Launch(id))
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        if self.changed.is_empty() { self.wake } else { Some(Instant::ZERO) }
    }
}

impl State {
    pub(super) fn launch_due(
        &mut self,
        id: WorkloadId,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let workload = self
            .workload_by_id(id)
            .filter(|workload| workload.is_active())
            .ok_or(Refusal::Overtaken)?
            .clone();
        let (after, wall) = (workload.monitor.due_through, self.head.wall);
        let schedules = workload.spec().schedules();
        let due: Vec<_> = schedules
            .filter_map(|(id, schedule)| Some((id, schedule.latest(after, wall)?)))
            .collect();
        Refusal::unless(!due.is_empty())?;
        self.edit_monitor(id, changes, |monitor| monitor.due_through = wall);
        for (resource, due) in due {
            match resource {
                Some(resource) => self.launch_recurring(&workload, resource, due, changes),
                None => self.launch_run(&workload, due, changes),
            }
        }
        Ok(())
    }

    fn launch_run(&mut self, job: &Workload, due: WallTime, changes: &mut Changes) {
        let frozen = self.instance(job.first_slot()).is_some_and(|slot| job.is_frozen(slot));
        let skipped = [(frozen, "it is frozen"), (self.has_run(job), "the last one has not ended")];
        match skipped.into_iter().find(|&(holds, _)| holds) {
            Some((_, why)) => {
                self.tell_of(job.id, None, Reason::RunSkipped, format!("a run was skipped: {why}"))
            }
            None => self.order_run(job.id, Some(due), changes),
        }
    }

    /// Only the lowest slot that is up runs it, and not while its last run goes on.
    fn launch_recurring(
        &mut self,
        workload: &Workload,
        resource: &Name,
        due: WallTime,
        changes: &mut Changes,
    ) {
        let stopping = matches!(
            workload.goal(),
            Some(Goal::Stopped { .. } | Goal::Unprovisioned | Goal::Purged)
        );

        let up = self
            .instances_of(workload.id)
            .filter_map(|(_, instance)| instance.current())
            .find(|grant| self.is_serving(grant) && !grant.revision.standby && !stopping);
        let errands = up.map(|grant| self.recurring_errands(workload, grant, resource));
        for errand in errands.into_iter().flatten() {
            let same = |other: &Errand| {
                other.purpose == errand.purpose && other.resource().id == *resource
            };
            if self.errands_of(workload.id).any(same) {
                let note = format!("a run of {resource} was skipped: the last one has not ended");
                self.tell_of(workload.id, None, Reason::RunSkipped, note);
            } else {
                self.send_errand(errand.with("BERTH_DUE", due.0.div_euclid(1000)), changes);
            }
        }
    }

    fn recurring_errands(
        &self,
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
        if found.kind() == Kind::Task {
            return vec![Errand::serving(grant, index, Purpose::Task)];
        }
        let targets = workload
            .monitor
            .listed
            .iter()
            .filter(|&&node| node != grant.node && self.is_live(node));
        targets
            .map(|&node| self.towards(Errand::serving(grant, index, Purpose::Sync(node)), node))
            .collect()
    }
}
