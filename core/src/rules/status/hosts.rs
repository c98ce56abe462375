//! The nodes to ask for a workload's logs.

use std::collections::BTreeSet;

use crate::model::NodeId;
use crate::state::{Member, State, Workload};

/// The state says only where a workload ran lately. Up to this many workers, all are asked.
const MAX_WORKERS_SEARCHED: usize = 64;

/// The nodes on which the workload has an instance now, and so may print more.
pub fn current_hosts(state: &State, workload: &Workload) -> BTreeSet<NodeId> {
    let placements = state.instances.of(workload.id).flat_map(|(_, it)| &it.placements);
    placements.map(|placement| placement.node).collect()
}

/// The workers that may have the workload's logs.
pub fn log_holders<'a>(state: &'a State, workload: &Workload) -> Vec<&'a Member> {
    let mut workers = Vec::from_iter(state.members.iter().filter(|member| member.roles.worker));
    if workers.len() > MAX_WORKERS_SEARCHED {
        let mut hosts = current_hosts(state, workload);
        hosts.extend(former_hosts(state, workload));
        workers.retain(|member| hosts.contains(&member.id));
    }
    workers
}

/// The nodes of each last start, failure and run of the workload that the state remembers.
fn former_hosts(state: &State, workload: &Workload) -> Vec<NodeId> {
    let name = workload.revision.full_name();
    let instances = state.instances.of(workload.id).flat_map(|(_, instance)| {
        instance.trouble.iter().map(|trouble| trouble.last.node).chain(instance.last_start)
    });
    let endings = state.endings.iter().filter(|ending| ending.workload == name);
    let blamed = endings.filter_map(|ending| Some(ending.blame.as_ref()?.node));
    instances.chain(blamed).chain(workload.monitor.runs.iter().map(|run| run.node)).collect()
}
