//! Whenever room may have come, the leader tries the queued groups by priority and then by age. One
//! that still does not fit blocks no other.

use std::time::Duration;

use super::plan_group;
use crate::leader::Planner;
use crate::model::ClusterTime;
use crate::rules::placement::QueueCommand;
use crate::state::{Changes, Rank, State};

/// The least time between two passes over the queue, for each group in it.
const PASS_INTERVAL: Duration = Duration::from_millis(5);
/// The pause after a try, for each unit of the planner's work in it. It is a few times what that
/// work takes, which leaves most of the leader's time to everything else.
const PAUSE_PER_WORK: Duration = Duration::from_micros(2);

/// The leader's progress through the queue.
pub(crate) struct QueueWatch {
    /// The groups that are left in this pass, with the next one last.
    to_try: Vec<Rank>,
    /// Whether room may have come since this pass began.
    room_may_have_come: bool,
    /// Whether a waiting group has an affinity, and so may fit once something else is placed.
    wants_company: bool,
    /// A pass starts again only once, so that steady change cannot keep it from ending.
    restarted: bool,
    next_pass: ClusterTime,
    next_try: ClusterTime,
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

    /// Tries only one group in a call, since a refusal may take a search.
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
        let queued = state.queue.at(self.to_try.pop()?)?;
        let (before, places) = (planner.work(), plan_group(state, planner, &queued.group));
        self.next_try = now + PAUSE_PER_WORK * (planner.work() - before) as u32;
        let places = places.ok()?;
        if self.room_may_have_come && !self.restarted {
            // The group may fit only thanks to room that those ahead of it have not been offered.
            self.begin(state, now, true);
            return None;
        }
        Some(QueueCommand::Admit(queued.id, places))
    }

    pub fn next_deadline(&self, state: &State) -> Option<ClusterTime> {
        match self.to_try.is_empty() {
            false => Some(self.next_try),
            true => (self.room_may_have_come && state.queue.len() > 0)
                .then_some(self.next_pass.max(self.next_try)),
        }
    }

    fn begin(&mut self, state: &State, now: ClusterTime, restarted: bool) {
        let mut specs = state.queue.iter().flat_map(|queued| &queued.group.specs);
        *self = Self {
            to_try: state.queue.ranks().rev().collect(),
            room_may_have_come: false,
            wants_company: specs.any(|spec| !spec.template.affinity.is_empty()),
            restarted,
            next_pass: now + PASS_INTERVAL * state.queue.len() as u32,
            next_try: self.next_try,
        };
    }
}
