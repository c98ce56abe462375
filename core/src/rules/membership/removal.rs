//! Removing a node, and an operator's word that one is off.
//!
//! A removed node can no longer confirm a stop, so its record stays as a tombstone, under another
//! name, for as long as it has a grant. A voter is demoted first, by an entry of its own: a node that
//! is shut out can then never be needed for a quorum, even by a server that is behind.

use serde::{Deserialize, Serialize};

use super::{revise_addresses, revise_directory};
use crate::model::refusal::{MembershipRefusal, Refusal};
use crate::model::{MAX_NAME_BYTES, NodeId, NodeName, RaftRole, Roles, first_free};
use crate::rules::{errand, lease, monitor, volume, workload};
use crate::state::{Changes, Member, Object, Outcome, Reason, State};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Departure {
    /// The node's name or id.
    pub node: NodeName,
    pub remove: bool,
    /// Remove the node even though it has a lease.
    pub force: bool,
    /// The operator attests that nothing runs on the node.
    pub off: bool,
}

pub(super) fn depart(
    state: &mut State,
    departure: &Departure,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    let member = departing(state, departure)?;
    let node = member.id;
    if departure.remove {
        Refusal::unless(member.raft_role != Some(RaftRole::Voter))?;
        forget_removed(state);
        remove_member(state, node, changes);
    }
    if departure.off {
        confirm_off(state, node, changes);
    }
    Ok(Outcome::Departed(node))
}

pub(crate) fn remove_member(state: &mut State, node: NodeId, changes: &mut Changes) {
    let old = state.members.get(node).expect("the command checked the node").clone();
    let stem = format!("{:.*}-removed-{node}", MAX_NAME_BYTES / 2, old.name);
    let name = first_free(&stem, |name| state.members.named(name).is_none());
    state.members.edit(node, changes, |member| {
        (member.name, member.removed, member.drained, member.frozen) = (name, true, true, false);
        member.roles = Roles { server: false, worker: false, ingress: false };
        (member.raft_role, member.maintenance) = (None, None);
        member.profile.pools.clear();
    });
    if old.roles.server {
        revise_directory(state);
        changes.raft_roles.push((node, None));
    }
    state.tell(Object::Node(node), None, Reason::NodeRemoved, format!("it was {}", old.name));
    // While the node has a lease, an errand may still be running there. The lease's expiry will end
    // it.
    if old.live_lease().is_none() {
        errand::end_errands_on(state, node, changes);
    }
    monitor::edit_placements_on(state, node, changes, |instance, placement| {
        if placement.is_reserved() {
            instance.end(placement.epoch);
        } else if !placement.is_leased() || old.live_lease().is_some() {
            instance.revoke(placement.epoch);
        }
    });
    volume::pass_erasures_on(state, node, changes);
    volume::leave_copies(state, node, &old.name, changes);
    revise_addresses(state);
    workload::relist(state, &old.name, changes);
    lease::revise_lease_lengths(state, changes);
}

/// Drops the tombstones of removed nodes of which nothing is left.
pub(super) fn forget_removed(state: &mut State) {
    let gone = state.members.tombstones().filter(|&node| is_gone(state, node));
    for node in gone.collect::<Vec<_>>() {
        state.members.remove(node);
        state.assignment_versions.remove(node);
    }
}

/// Whether the node has been removed, and has neither a lease nor an instance left.
pub(super) fn is_gone(state: &State, node: NodeId) -> bool {
    state.is_removed(node)
        && !state.members.is_live(node)
        && state.ledger.account(node).instances == 0
}

fn confirm_off(state: &mut State, node: NodeId, changes: &mut Changes) {
    if let Some(lease) = state.members.get(node).and_then(Member::live_lease) {
        lease::expire_lease(state, node, lease, changes);
    }
    let note = "an operator has confirmed that it is off".to_owned();
    state.tell(Object::Node(node), None, Reason::NodeFenced, note);
    state.members.edit(node, changes, |member| member.fence_failure = None);
    monitor::edit_placements_on(state, node, changes, |instance, placement| {
        instance.end(placement.epoch)
    });
}

pub(crate) fn departing<'a>(
    state: &'a State,
    departure: &Departure,
) -> Result<&'a Member, MembershipRefusal> {
    let member = state.members.find(&departure.node).filter(|it| !it.removed || !departure.remove);
    let member = member.ok_or_else(|| MembershipRefusal::NodeNotFound(departure.node.clone()))?;
    match member.live_lease().is_some() && !departure.force && !departure.off {
        true => Err(MembershipRefusal::NodeIsLive(member.name.clone())),
        false => Ok(member),
    }
}
