//! When each workload's schedules are next due, by the leader's wall clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::{Instant, Now, WallTime, WorkloadId};
use crate::rules::monitor::InstanceCommand;
use crate::state::{Changes, State};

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

impl Timetable {
    pub fn new(state: &State) -> Self {
        Self {
            changed: state.workloads.iter().map(|workload| workload.id).collect(),
            ..Self::default()
        }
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
            let runs =
                state.workloads.get(id).into_iter().flat_map(|it| it.next_runs(state.level()));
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
