//! What both the world and its checkers read off the records of a state.

use berth_core::model::{NodeId, RaftRole};
use berth_core::state::{Ending, State};

pub(crate) fn voters(state: &State) -> Vec<NodeId> {
    let voters = state.members.iter().filter(|member| member.raft_role == Some(RaftRole::Voter));
    voters.map(|member| member.id).collect()
}

/// The orchestrations that have ended between the two states, newest first.
pub(crate) fn new_endings<'a>(
    before: &State,
    after: &'a State,
) -> impl Iterator<Item = &'a Ending> + use<'a> {
    let last = before.endings.iter().next_back().map(|ending| ending.orchestration.id);
    after.endings.iter().rev().take_while(move |ending| Some(ending.orchestration.id) != last)
}
