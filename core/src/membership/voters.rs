//! Which servers vote. The leader changes one at a time, towards the largest odd number that it can
//! have, spread over zones. A dead voter gives way only to a learner that has been promoted first, so
//! a failure never lowers their number.

use std::time::Duration;

use super::{Member, Mode, NodeId, RaftRole};
use crate::lease::Length;
use crate::state::{Changes, Refusal, State};
use crate::time::ClusterTime;

/// How long a voter is lost before it is swapped, so that a reboot changes nothing.
pub(super) const SWAP_AFTER: Duration = Duration::from_secs(10);
const ZONE_LABEL: &str = "zone";

/// What the leader knows beyond the state.
pub(crate) struct Outlook<'a> {
    pub leader: NodeId,
    pub time: ClusterTime,
    /// It has led long enough to have heard from every node that is up.
    pub settled: bool,
    /// The server has just answered it.
    pub in_touch: &'a dyn Fn(NodeId) -> bool,
    pub caught_up: &'a dyn Fn(NodeId) -> bool,
}

impl State {
    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.servers().filter(|server| server.raft_role == Some(RaftRole::Voter))
    }

    pub(crate) fn next_voter_change(&self, outlook: &Outlook) -> Option<(NodeId, RaftRole)> {
        let eligible = self.servers().filter(|server| server.mode == Mode::Full).count();
        let target = (eligible.min(self.settings().max_voters.into()).max(1) - 1) | 1;
        let voters = self.voters().count();
        let absent = |server: &Member| !(outlook.in_touch)(server.id);
        let dead = |server: &Member| {
            let lost_at = server.lease.and_then(|lease| lease.expired_at);
            absent(server) && lost_at.is_some_and(|at| at + SWAP_AFTER <= outlook.time)
        };
        let has_dead = outlook.settled && self.voters().any(dead);
        let ready = self.ready_learners(outlook);
        let promote = ready.first().map(|learner| (learner.id, RaftRole::Voter));
        let demote = || {
            let others =
                self.voters().filter(|voter| outlook.settled && voter.id != outlook.leader);
            let worst =
                others.max_by_key(|it| (dead(it), absent(it), self.voters_beside(it), it.id));
            worst.map(|voter| (voter.id, RaftRole::Learner))
        };
        if voters > target {
            return demote();
        }
        if voters.is_multiple_of(2) {
            return promote.or_else(|| demote().filter(|_| has_dead));
        }
        // An even number tolerates no more failures than one fewer, so the step from an odd number
        // waits until the next one can follow.
        let grows = voters < target && ready.len() >= 2;
        let most = self.voters().map(|voter| self.voters_beside(voter)).max().unwrap_or(0);
        let spreads = voters == target
            && !self.voters().any(absent)
            && ready.first().is_some_and(|learner| self.voters_beside(learner) + 2 <= most);
        promote.filter(|_| grows || has_dead || spreads)
    }

    /// Those that could vote now, from the zone with fewest voters on.
    pub(super) fn ready_learners(&self, outlook: &Outlook) -> Vec<&Member> {
        // The founder's lease has no end until its keeper has acknowledged one. More voters would seem
        // to tolerate its death, yet nothing of it could ever move.
        let mut leases = self.voters().filter_map(|server| server.live_lease());
        if leases.any(|lease| lease.longest == Length::Unbounded) {
            return Vec::new();
        }
        let is_ready = |server: &&Member| {
            (server.raft_role, server.mode) == (Some(RaftRole::Learner), Mode::Full)
                && server.live_lease().is_some()
                && server.maintenance.is_none()
                && self.keyring.is_held_by(server.id)
                && (outlook.in_touch)(server.id)
                && (outlook.caught_up)(server.id)
        };
        let mut ready: Vec<_> = self.servers().filter(is_ready).collect();
        ready.sort_by_key(|learner| self.voters_beside(learner));
        ready
    }

    pub(super) fn set_raft_role(
        &mut self,
        node: NodeId,
        role: RaftRole,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let old = self.member(node).and_then(|member| member.raft_role);
        Refusal::unless(old.is_some_and(|old| old != role))?;
        Refusal::unless(role == RaftRole::Voter || self.voters().count() > 1)?;
        self.edit_member(node, changes, |member| member.raft_role = Some(role));
        changes.raft_roles.push((node, Some(role)));
        Ok(())
    }

    /// The voters in its zone.
    fn voters_beside(&self, server: &Member) -> usize {
        let zone = server.profile.labels.get(ZONE_LABEL);
        self.voters().filter(|voter| voter.profile.labels.get(ZONE_LABEL) == zone).count()
    }
}
