//! Seeking a lease, once all that had to die with the last one has, and following its renewals. The
//! same requests correct the node's profile.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::RngCore;

use super::Agent;
use super::assignments::Assignments;
use super::lease::Tenure;
use crate::model::{
    Epoch, Instant, LeaseId, Length, LogEvent, Mark, NodeId, RENEW_INTERVAL, Renewed, Version,
    with_drift,
};
use crate::state::kill_margin;
use crate::wire::{Outbox, Report, ToServer};

/// In a large start a node may have to wait this long for its turn in a server's feed.
const FEED_PATIENCE: Duration = Duration::from_secs(15);

impl Agent {
    pub(super) fn follow_lease(&mut self, now: Instant, rng: &mut impl RngCore, out: &mut Outbox) {
        if self.assignments.lease.is_some_and(|latest| self.tenure.observe(latest, now, rng, out)) {
            self.next_heartbeat = now;
        }
    }

    pub(super) fn renewed(
        &mut self,
        from: NodeId,
        renewed: Renewed,
        now: Instant,
        out: &mut Outbox,
    ) {
        if !self.tenure.renewed(renewed, now, out) {
            return;
        }
        if self.catch_up_to.is_none() && self.assignments.version < renewed.assignments {
            out.mark(Mark::WaitedForFreshAssignments);
        }
        self.catch_up_to.get_or_insert(renewed.assignments);
        // A server that relays answers but not assignments is of no use, so its answer does not
        // count. A server that is merely behind with them is busy, as the next would be, and is
        // kept.
        if self.assignments.version >= self.announced {
            self.fed_at = Some(now);
        }
        let patience = if self.has_caught_up() { FEED_PATIENCE } else { RENEW_INTERVAL };
        if self.fed_at.is_some_and(|at| now < at + patience) {
            self.contacts.answered(from, now.since(renewed.sent));
        }
        self.announced = self.announced.max(renewed.assignments);
    }

    /// When to ask for a lease or to correct the profile, if either is called for.
    pub(super) fn request_at(&self) -> Option<Instant> {
        if self.assignments.version == Version(0) {
            return None;
        }
        if self.assignments.profile_digest != self.profile_digest {
            return Some(self.next_request);
        }
        self.clear_at().map(|at| at.max(self.next_request))
    }

    pub(super) fn request(&mut self, now: Instant, out: &mut Outbox) {
        let report = if self.assignments.profile_digest == self.profile_digest {
            // The last lease may have ended unseen, with a keeper or while this process was down.
            if let Some(last) = self.assignments.lease.filter(|it| it.length != Length::Unbounded) {
                self.log_lapse(last.id, out);
            }
            let lingering = self.work.trees.all().filter(|(_, tree)| tree.fenced);
            // What a revived cluster does not know of may be a copy of any slot that it has here.
            let doubted = self.assignments.placements.keys().filter(|_| {
                self.assignments.lease.is_some_and(|lease| lease.is_of_revival())
                    && self.has_strays()
            });
            let lingering = lingering.map(|(id, _)| id.epoch).chain(doubted.copied()).collect();
            self.tenure
                .acquire(self.assignments.lease, now.since(self.keeper_born), lingering)
                .map(Report::Acquire)
        } else {
            Some(Report::Describe(Box::new(self.profile.clone())))
        };
        report.into_iter().for_each(|report| self.send(&ToServer::Report(report), out));
    }

    /// For a node that seeks a lease: when all that had to die with the last one, or with the last
    /// keeper, has done so or has failed to. `None` while that is not known.
    pub(super) fn clear_at(&self) -> Option<Instant> {
        if !matches!(self.tenure, Tenure::Seeking { .. })
            || self.work.trees.all().any(|(_, tree)| tree.fenced && tree.stop_failure.is_none())
            || !self.anchored_before_revival().is_empty()
        {
            return None;
        }
        let Assignments { placements, errands, addresses, .. } = &self.assignments;
        let dying =
            with_drift(kill_margin(placements.values(), errands.values(), !addresses.is_empty()));
        Some(self.keeper_born + dying)
    }

    /// A restored or recovered cluster may not know what is anchored here, so all of that must die
    /// before the node takes a lease from it. A backup may be from before the node's first lease.
    pub(super) fn anchored_before_revival(&self) -> BTreeSet<Epoch> {
        let is_revived = matches!(self.tenure, Tenure::Seeking { .. })
            && self.assignments.version > Version(0)
            && self.assignments.lease.is_none_or(|lease| lease.is_of_revival());
        let trees = self.work.trees.all().take_while(|_| is_revived);
        trees.filter(|(_, tree)| tree.anchored).map(|(id, _)| id.epoch).collect()
    }

    /// Whether something that is not assigned has yet to stop, or to fail to.
    pub(super) fn has_strays(&self) -> bool {
        let mut trees = self.work.trees.all();
        trees.any(|(id, tree)| !self.assignments.has(id.epoch) && tree.stop_failure.is_none())
    }

    pub(super) fn log_lapse(&mut self, lease: LeaseId, out: &mut Outbox) {
        if lease > self.lapsed {
            self.lapsed = lease;
            out.event(LogEvent::LeaseLapsed(lease));
        }
    }
}
