//! Groups that wait for room. They hold their names and nothing else. Whenever room may have come,
//! the leader tries them by priority and then age; one that still does not fit blocks no other.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{Place, PlacementRefusal, Planner};
use crate::catalog::Subject;
use crate::name::FullName;
use crate::state::{Changes, Outcome, Refusal, State};
use crate::time::ClusterTime;
use crate::workload::Group;

pub(super) const MAX_QUEUED_GROUPS: usize = 1000;
/// The least time between two passes over the queue, for each group in it.
const PASS_INTERVAL: Duration = Duration::from_millis(5);
/// The pause after a try, for each unit of the planner's work in it. It is a few times what that
/// work takes, which leaves most of the leader's time to everything else.
const PAUSE_PER_WORK: Duration = Duration::from_micros(2);

crate::number! {
    /// The index of the entry that queued a group.
    QueueId(u64)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Queued {
    pub id: QueueId,
    pub group: Group,
    pub since: ClusterTime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum QueueCommand {
    Enqueue(Group),
    Admit(QueueId, Vec<Place>),
}

type Rank = (Reverse<i32>, QueueId);

#[derive(Clone, Debug, Default)]
pub(crate) struct Queue {
    in_order: OrdMap<Rank, Arc<Queued>>,
    by_workload: OrdMap<FullName, Arc<Queued>>,
}

/// The leader's progress through the queue.
pub(crate) struct QueueWatch {
    /// What is left of this pass, last first.
    to_try: Vec<Rank>,
    /// Since this pass began.
    room_may_have_come: bool,
    /// Whether a waiting group has an affinity, and so may fit once something else is placed.
    wants_company: bool,
    /// A pass starts again only once, so that steady change cannot keep it from ending.
    restarted: bool,
    next_pass: ClusterTime,
    next_try: ClusterTime,
}

impl Queued {
    /// That of its most urgent workload.
    pub fn priority(&self) -> i32 {
        self.group.specs.iter().map(|spec| spec.priority).max().unwrap_or_default()
    }

    fn rank(&self) -> Rank {
        (Reverse(self.priority()), self.id)
    }
}

impl Queue {
    pub fn insert(&mut self, queued: Arc<Queued>) {
        self.by_workload.extend(queued.group.names().map(|name| (name, queued.clone())));
        self.in_order.insert(queued.rank(), queued);
    }

    pub fn records(&self) -> impl Iterator<Item = &Arc<Queued>> {
        self.in_order.values()
    }
}

impl QueueWatch {
    pub fn new() -> Self {
        Self {
            to_try: Vec::new(),
            room_may_have_come: true,
            wants_company: false,
            restarted: false,
            next_pass: ClusterTime::ZERO,
            next_try: ClusterTime::ZERO,
        }
    }

    pub fn notice(&mut self, changes: &Changes) {
        self.room_may_have_come |= changes.room_freed
            || changes.claims_freed
            || (changes.company_arrived && self.wants_company);
    }

    /// Tries one group, since a refusal may take a search.
    pub fn next(
        &mut self,
        state: &State,
        planner: &mut Planner,
        now: ClusterTime,
    ) -> Option<QueueCommand> {
        if now < self.next_try {
            return None;
        }
        if self.to_try.is_empty() && self.room_may_have_come && self.next_pass <= now {
            self.begin(state, now, false);
        }
        let queued = state.queue.in_order.get(&self.to_try.pop()?)?;
        let (before, places) = (planner.work(), state.plan_group(planner, &queued.group));
        self.next_try = now + PAUSE_PER_WORK * (planner.work() - before) as u32;
        let places = places.ok()?;
        if self.room_may_have_come && !self.restarted {
            // It may fit only thanks to room that those ahead of it have not been offered.
            self.begin(state, now, true);
            return None;
        }
        Some(QueueCommand::Admit(queued.id, places))
    }

    pub fn next_deadline(&self, state: &State) -> Option<ClusterTime> {
        match self.to_try.is_empty() {
            false => Some(self.next_try),
            true => (self.room_may_have_come && !state.queue.in_order.is_empty())
                .then_some(self.next_pass.max(self.next_try)),
        }
    }

    fn begin(&mut self, state: &State, now: ClusterTime, restarted: bool) {
        let mut specs = state.queue().flat_map(|queued| &queued.group.specs);
        *self = Self {
            to_try: state.queue.in_order.keys().rev().copied().collect(),
            room_may_have_come: false,
            wants_company: specs.any(|spec| !spec.template.affinity.is_empty()),
            restarted,
            next_pass: now + PASS_INTERVAL * state.queue.in_order.len() as u32,
            next_try: self.next_try,
        };
    }
}

impl State {
    /// In the order in which they are tried.
    pub fn queue(&self) -> impl Iterator<Item = &Queued> {
        self.queue.records().map(Arc::as_ref)
    }

    /// The waiting group that has this workload.
    pub fn queued(&self, workload: &FullName) -> Option<&Queued> {
        self.queue.by_workload.get(workload).map(Arc::as_ref)
    }

    pub(crate) fn execute_queue(
        &mut self,
        command: &QueueCommand,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        self.atomically(changes, |state, changes| match command {
            QueueCommand::Enqueue(group) => state.enqueue(group, changes),
            QueueCommand::Admit(id, places) => {
                let queued = state.queue.records().find(|queued| queued.id == *id).cloned();
                state.admit(&queued.ok_or(Refusal::Overtaken)?.group, places, changes)
            }
        })
    }

    /// Takes out the waiting groups that `group` stands in for. It must have all their workloads.
    pub(crate) fn supersede_queued(
        &mut self,
        group: &Group,
        changes: &mut Changes,
    ) -> Result<(), PlacementRefusal> {
        for workload in group.names() {
            let Some(queued) = self.queued(&workload) else {
                continue;
            };
            if !queued
                .group
                .specs
                .iter()
                .all(|old| group.specs.iter().any(|new| new.name == old.name))
            {
                return Err(PlacementRefusal::NameQueued { workload });
            }
            self.dequeue(&workload, changes);
        }
        Ok(())
    }

    /// Takes out the whole group that has this workload. False if there is none.
    pub(crate) fn dequeue(&mut self, workload: &FullName, changes: &mut Changes) -> bool {
        let Some(queued) = self.queue.by_workload.get(workload).cloned() else {
            return false;
        };
        self.queue.in_order.remove(&queued.rank());
        queued.group.names().for_each(|name| drop(self.queue.by_workload.remove(&name)));
        changes.touch(Subject::Queued(queued.id, queued.group.namespace.clone()));
        true
    }

    fn enqueue(&mut self, group: &Group, changes: &mut Changes) -> Result<Outcome, Refusal> {
        // Everything but room must be in order now, the quota included.
        self.clone().declare(group, Default::default(), &mut Changes::default())?;
        if let Some(same) = group
            .names()
            .next()
            .and_then(|name| self.queued(&name))
            .filter(|queued| queued.group == *group)
        {
            return Ok(Outcome::Queued(same.id));
        }
        self.supersede_queued(group, changes)?;
        if self.queue.in_order.len() >= MAX_QUEUED_GROUPS {
            return Err(PlacementRefusal::QueueFull.into());
        }
        let id = QueueId(self.head.version.0);
        self.queue.insert(Arc::new(Queued { id, group: group.clone(), since: self.head.time }));
        changes.touch(Subject::Queued(id, group.namespace.clone()));
        changes.room_freed = true;
        Ok(Outcome::Queued(id))
    }
}
