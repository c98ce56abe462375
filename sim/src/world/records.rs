//! What both the world and its checkers read off the records of a state.

use berth_core::model::{FullName, NodeId, RaftRole};
use berth_core::state::{Ending, Orchestration, State};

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

/// Every orchestration that the state has, with its workload, and its ending unless it still runs.
pub(crate) fn orchestrations(
    state: &State,
) -> impl Iterator<Item = (FullName, &Orchestration, Option<&Ending>)> {
    let ended = state.endings.iter().map(|it| (it.workload.clone(), &it.orchestration, Some(it)));
    let running = state.workloads.iter().filter_map(|workload| {
        Some((workload.revision.full_name(), workload.monitor.orchestration.as_ref()?, None))
    });
    ended.chain(running)
}
