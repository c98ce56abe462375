//! Removing a node, and an operator's word that one is off.
//!
//! A removed node can no longer confirm a stop, so its record stays as a tombstone, under another
//! name, for as long as it has a grant. A voter is demoted first, by an entry of its own: a node that
//! is shut out can then never be needed for a quorum, even by a server that is behind.

use serde::{Deserialize, Serialize};

use super::{Member, MembershipRefusal, NodeId, Outlook, RaftRole, Roles};
use crate::event::{Object, Reason};
use crate::name::{MAX_NAME_BYTES, NodeName};
use crate::state::{Changes, Outcome, Refusal, State};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Departure {
    /// Its name or id.
    pub node: NodeName,
    pub remove: bool,
    /// Remove it even though it has a lease.
    pub force: bool,
    /// The operator attests that nothing runs on it.
    pub off: bool,
}

/// What the leader does next about a [`Departure`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum DepartureStep {
    Propose,
    First(NodeId, RaftRole),
    HandOver,
    Wait,
}

impl State {
    /// False for an id that this state has yet to hear of.
    pub fn is_removed(&self, node: NodeId) -> bool {
        self.member(node).map_or(node.0 <= self.head.last_node, |member| member.removed)
    }

    /// `renews`: whether the leader has just heard from a node's agent.
    pub(crate) fn departure_step(
        &self,
        departure: &Departure,
        outlook: &Outlook,
        renews: impl Fn(NodeId) -> bool,
    ) -> Result<DepartureStep, MembershipRefusal> {
        let member = self.departing(departure)?;
        let in_touch = |node| (outlook.in_touch)(node);
        if departure.off && (renews(member.id) || in_touch(member.id)) {
            return Err(MembershipRefusal::NodeAnswers(member.name.clone()));
        }
        let demotes = departure.remove && member.raft_role == Some(RaftRole::Voter);
        let others: Vec<_> = self.voters().map(|it| it.id).filter(|&it| it != member.id).collect();
        let has_quorum = others.iter().filter(|&&other| in_touch(other)).count() > others.len() / 2;
        let successor = || self.ready_learners(outlook).first().map(|learner| learner.id);
        Ok(match demotes {
            _ if departure.off && !outlook.settled => DepartureStep::Wait,
            false => DepartureStep::Propose,
            true if has_quorum && member.id == outlook.leader => DepartureStep::HandOver,
            true if has_quorum => DepartureStep::First(member.id, RaftRole::Learner),
            true => match others.is_empty().then(successor).flatten() {
                Some(learner) => DepartureStep::First(learner, RaftRole::Voter),
                None if !outlook.settled => DepartureStep::Wait,
                None => return Err(MembershipRefusal::QuorumAtStake(member.name.clone())),
            },
        })
    }

    pub(super) fn depart(
        &mut self,
        departure: &Departure,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let member = self.departing(departure)?;
        let node = member.id;
        if departure.remove {
            Refusal::unless(member.raft_role != Some(RaftRole::Voter))?;
            self.forget_removed();
            self.remove_member(node, changes);
        }
        if departure.off {
            self.confirm_off(node, changes);
        }
        Ok(Outcome::Departed(node))
    }

    pub(crate) fn remove_member(&mut self, node: NodeId, changes: &mut Changes) {
        let old = self.member(node).expect("the command checked the node").clone();
        let mut names = (0u32..).map(|taken| {
            let again = if taken == 0 { String::new() } else { format!("-{taken}") };
            let name = format!("{:.*}-removed-{node}{again}", MAX_NAME_BYTES / 2, old.name);
            name.parse().expect("it is a valid name")
        });
        let name = names.find(|name| self.member_named(name).is_none()).expect("one is free");
        self.edit_member(node, changes, |member| {
            (member.name, member.removed, member.drained, member.frozen) =
                (name, true, true, false);
            member.roles = Roles { server: false, worker: false, ingress: false };
            (member.raft_role, member.maintenance) = (None, None);
            member.profile.pools.clear();
        });
        if old.roles.server {
            self.revise_directory();
            changes.raft_roles.push((node, None));
        }
        self.tell(Object::Node(node), None, Reason::NodeRemoved, format!("it was {}", old.name));
        // Under a lease an errand may still be running. The expiry ends it.
        if old.live_lease().is_none() {
            self.end_errands_on(node, changes);
        }
        self.edit_placements_on(node, changes, |instance, placement| {
            if placement.is_reserved() {
                instance.end(placement.epoch);
            } else if !placement.is_fenced() || old.live_lease().is_some() {
                instance.revoke(placement.epoch);
            }
        });
        self.pass_erasures_on(node, changes);
        self.relist(&old.name, changes);
        self.revise_lease_lengths(changes);
    }

    /// Drops the tombstones that hold nothing.
    pub(super) fn forget_removed(&mut self) {
        let gone = self.members.removed.iter().copied().filter(|&node| self.is_gone(node));
        for node in gone.collect::<Vec<_>>() {
            self.members.remove(node);
            self.assignment_versions.remove(node);
        }
    }

    /// It has been removed, and nothing of it is left.
    pub(super) fn is_gone(&self, node: NodeId) -> bool {
        self.is_removed(node) && !self.is_live(node) && self.account(node).instances == 0
    }

    fn confirm_off(&mut self, node: NodeId, changes: &mut Changes) {
        if let Some(lease) = self.member(node).and_then(Member::live_lease) {
            self.expire_lease(node, lease, changes);
        }
        let note = "an operator has confirmed that it is off".to_owned();
        self.tell(Object::Node(node), None, Reason::NodeFenced, note);
        self.edit_member(node, changes, |member| member.fence_failure = None);
        self.edit_placements_on(node, changes, |instance, placement| instance.end(placement.epoch));
    }

    fn departing(&self, departure: &Departure) -> Result<&Member, MembershipRefusal> {
        let member =
            self.find_member(&departure.node).filter(|it| !it.removed || !departure.remove);
        let member =
            member.ok_or_else(|| MembershipRefusal::NodeNotFound(departure.node.clone()))?;
        match member.live_lease().is_some() && !departure.force && !departure.off {
            true => Err(MembershipRefusal::NodeIsLive(member.name.clone())),
            false => Ok(member),
        }
    }
}
