//! Which servers vote. The leader raises the voters to the largest odd number that it can, one at
//! a time, and a failure never lowers it.

use super::{NodeId, RaftRole};
use crate::lease::Length;
use crate::state::{Changes, Refusal, State};

/// The learner to promote now. An even number of voters tolerates no more failures than one fewer,
/// so the step from an odd number waits until the next one can follow.
pub(crate) fn next_voter(state: &State, caught_up: impl Fn(NodeId) -> bool) -> Option<NodeId> {
    let with = |role| state.servers().filter(move |server| server.raft_role == Some(role));
    let voters = with(RaftRole::Voter).count();
    let to_next_odd = 1 + voters % 2;
    if voters + to_next_odd > usize::from(state.settings().max_voters) {
        return None;
    }
    // The founder's lease has no end until its keeper has acknowledged one. More voters would seem
    // to tolerate its death, yet nothing of it could ever move.
    let mut leases = with(RaftRole::Voter).filter_map(|server| server.live_lease());
    if leases.any(|lease| lease.longest == Length::Unbounded) {
        return None;
    }
    let ready = with(RaftRole::Learner).filter(|s| s.live_lease().is_some() && caught_up(s.id));
    let ready: Vec<_> = ready.map(|server| server.id).collect();
    (ready.len() >= to_next_odd).then(|| ready[0])
}

impl State {
    pub(super) fn make_voter(
        &mut self,
        node: NodeId,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let role = self.member(node).and_then(|member| member.raft_role);
        Refusal::unless(role == Some(RaftRole::Learner))?;
        self.edit_member(node, changes, |member| member.raft_role = Some(RaftRole::Voter));
        changes.raft_roles.push((node, RaftRole::Voter));
        Ok(())
    }
}
