//! The leader's side of leases: when it last heard from each node, and which has been silent for
//! too long. None of it is replicated; a new leader counts from the moment that it took office.

use std::collections::BTreeSet;
use std::time::Duration;

use fnv::FnvBuildHasher;
use hashbrown::HashMap;

use crate::model::{Instant, LeaseId, Length, NodeId, with_drift};
use crate::rules::lease;
use crate::rules::lease::LeaseCommand;
use crate::state::State;

#[derive(Default)]
pub(crate) struct LeaseWatch {
    watches: HashMap<NodeId, Heard, FnvBuildHasher>,
    checks: BTreeSet<(Instant, NodeId)>,
}

struct Heard {
    lease: LeaseId,
    heard: Instant,
    longest: Length,
    /// When to look at the lease next, which is no later than it could expire. Kill margins are
    /// worked out only then.
    check_at: Option<Instant>,
}

impl Heard {
    fn runs_out(&self) -> Option<Instant> {
        match self.longest {
            Length::Bounded(longest) => Some(self.heard + with_drift(longest)),
            Length::Unbounded => None,
        }
    }
}

impl LeaseWatch {
    /// Follows a change in the node's lease or placements.
    pub fn refresh(&mut self, node: NodeId, state: &State, now: Instant) {
        let old = self.forget(node);
        let Some(lease) = state.members.get(node).and_then(|member| member.live_lease()) else {
            return;
        };
        let heard = old.filter(|old| old.lease == lease.id).map_or(now, |old| old.heard);
        let watch = Heard { lease: lease.id, heard, longest: lease.longest, check_at: None };
        self.watch(node, Heard { check_at: watch.runs_out(), ..watch });
    }

    /// Counts the node's silence from now. Returns false if the lease is over, or its expiry has
    /// been proposed.
    pub fn hear(&mut self, node: NodeId, lease: LeaseId, now: Instant) -> bool {
        let watch = self.watches.get_mut(&node).filter(|watch| watch.lease == lease);
        watch.map(|watch| watch.heard = now).is_some()
    }

    /// The next expiry to propose.
    pub fn pop_expired(&mut self, state: &State, term: u64, now: Instant) -> Option<LeaseCommand> {
        while let Some(&(at, node)) = self.checks.first()
            && at <= now
        {
            let watch = self.forget(node).expect("every check has its watch");
            let silence: Duration = now.since(watch.heard);
            let fatal = lease::fatal_silence(state, node);
            if fatal.is_some_and(|fatal| silence >= fatal) {
                return Some(LeaseCommand::Expire { node, lease: watch.lease, term, silence });
            }
            let check_at = fatal.map(|fatal| watch.heard + fatal);
            self.watch(node, Heard { check_at, ..watch });
        }
        None
    }

    /// The nodes whose leases will run out within `soon`, unless they are heard from.
    pub fn failing(&self, now: Instant, soon: Duration) -> impl Iterator<Item = NodeId> {
        let due = self.checks.iter().take_while(move |&&(at, _)| at <= now + soon);
        due.map(|&(_, node)| node)
            .filter(move |node| self.watches[node].runs_out().is_some_and(|at| at <= now + soon))
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.checks.first().map(|&(at, _)| at)
    }

    fn watch(&mut self, node: NodeId, watch: Heard) {
        self.checks.extend(watch.check_at.map(|at| (at, node)));
        self.watches.insert(node, watch);
    }

    fn forget(&mut self, node: NodeId) -> Option<Heard> {
        let watch = self.watches.remove(&node)?;
        if let Some(at) = watch.check_at {
            self.checks.remove(&(at, node));
        }
        Some(watch)
    }
}
