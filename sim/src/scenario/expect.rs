//! An `expect` step.

use std::collections::BTreeMap;

use berth_core::model::{Name, NodeName};
use serde::{Deserialize, Serialize};

use super::{Command, Target};

/// An expectation for each of some workloads, by name.
type Each<T> = Option<BTreeMap<Name, T>>;

/// What must be so at the time of the step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expect {
    /// The node of every instance of which anything runs.
    pub running: Each<Vec<Target>>,
    pub standbys: Each<Vec<Target>>,
    pub promoted: Each<Vec<Target>>,
    /// Where what was started by hand still runs, adopted or not.
    pub by_hand: Each<Vec<Target>>,
    /// The nodes to which every running ingress node sends the workload's traffic. `resolved` has
    /// those that DNS gives.
    pub routed: Each<Vec<Target>>,
    pub resolved: Each<Vec<Target>>,
    /// The ingress nodes on which the workload's routes are not reported installed.
    pub uninstalled: Each<Vec<Target>>,
    /// The nodes that have the workload's leased address.
    pub address_on: Each<Vec<Target>>,
    pub host_port: Each<u16>,
    /// The build of every instance that runs.
    pub builds: Each<Vec<String>>,
    /// The CPU limit of every instance that runs.
    pub cpu_millis: Each<Vec<u64>>,
    /// All the resources that run, in any instance.
    pub resources: Each<Vec<Name>>,
    /// How many resources were started so far.
    pub starts: Each<usize>,
    /// Under how many epochs resources were started so far.
    pub epochs: Each<usize>,
    /// The least and the most starts, those that failed included.
    pub attempts: Each<[usize; 2]>,
    /// How often each command was run so far.
    pub ran: Each<BTreeMap<Command, usize>>,
    /// The goal of the latest orchestration, and its verdict or `running`.
    pub orchestration: Each<String>,
    /// Words that must be among the reasons that the workload's status gives.
    pub says: Each<String>,
    pub rpo_breached: Each<Vec<Target>>,
    pub at_most: Option<Bounds>,
    /// All the nodes that have no live lease.
    pub lost: Option<Vec<Target>>,
    /// How many leases have expired so far.
    pub expiries: Option<usize>,
    pub not_leader: Option<Target>,
    pub voters: Option<usize>,
    /// How many nodes there are, without those that have been removed.
    pub members: Option<usize>,
    pub floor: Option<u32>,
    /// All the servers that run with a garbled state.
    pub garbled: Option<Vec<Target>>,
    /// The least generation that the cluster key may have.
    pub generation: Option<u32>,
    /// The names of all users' reservations.
    pub reservations: Option<Vec<Name>>,
    /// The workloads of all the groups that wait.
    pub queued: Option<Vec<Name>>,
    /// All the nodes whose drain is complete.
    pub drained: Option<Vec<NodeName>>,
    /// How many attachments all volumes have together.
    pub attachments: Option<usize>,
    /// The CPU that holds take in the ledger, over all nodes.
    pub pending_cpu_millis: Option<u64>,
    /// The phase of the latest backfill, or `none`.
    pub backfill: Option<String>,
    pub unclaimed: Option<Vec<Name>>,
    /// The coverage marks that must have been reached.
    pub reached: Option<Vec<String>>,
}

/// Bounds on what the run has cost so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    /// The most events that the state may keep.
    pub events: Option<u64>,
    pub entries: Option<u64>,
    /// The size of the largest message from a dedicated worker. `assignment_bytes` is that of the
    /// largest to one.
    pub report_bytes: Option<u64>,
    pub assignment_bytes: Option<u64>,
    /// The most inputs that all nodes together may have handled.
    pub inputs: Option<u64>,
}

impl Expect {
    pub(super) fn targets(&self) -> impl Iterator<Item = &Target> {
        let lists = self.places().flat_map(BTreeMap::values).chain(&self.lost).chain(&self.garbled);
        lists.flatten().chain(&self.not_leader)
    }

    pub(super) fn workloads(&self) -> Vec<&Name> {
        fn keys<T>(each: &Each<T>) -> Vec<&Name> {
            each.iter().flat_map(BTreeMap::keys).collect()
        }
        let present = [keys(&self.builds), keys(&self.cpu_millis), keys(&self.resources)];
        let past = [keys(&self.starts), keys(&self.epochs), keys(&self.attempts), keys(&self.ran)];
        let told = [keys(&self.orchestration), keys(&self.says), keys(&self.host_port)];
        let others = present.into_iter().chain(past).chain(told).flatten();
        self.places().flat_map(BTreeMap::keys).chain(others).collect()
    }

    /// The keys that give nodes for each workload.
    fn places(&self) -> impl Iterator<Item = &BTreeMap<Name, Vec<Target>>> {
        let own =
            [&self.running, &self.standbys, &self.promoted, &self.by_hand, &self.rpo_breached];
        let traffic = [&self.routed, &self.resolved, &self.uninstalled, &self.address_on];
        own.into_iter().chain(traffic).flatten()
    }
}
