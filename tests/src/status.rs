//! The fields of `berth status --json` that scripts can count on.

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
pub struct Status {
    pub leader: Option<String>,
    pub nodes: Vec<Node>,
    pub workloads: Vec<Workload>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Node {
    pub name: String,
    pub status: String,
    pub raft_role: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Workload {
    pub namespace: String,
    pub name: String,
    pub status: String,
    pub instances: Vec<Instance>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Instance {
    pub slot: u32,
    pub node: Option<String>,
    pub state: String,
    pub epoch: Option<u64>,
}

impl Status {
    pub fn node_is(&self, name: &str, status: &str) -> bool {
        self.nodes.iter().any(|node| node.name == name && node.status == status)
    }

    pub fn workload(&self, name: &str) -> Option<&Workload> {
        self.workloads.iter().find(|workload| workload.name == name)
    }

    /// The node of each of a workload's running instances, in order of name.
    pub fn running_on(&self, workload: &str) -> Vec<String> {
        let instances = self.workload(workload).into_iter().flat_map(|found| &found.instances);
        let running = instances.filter(|instance| instance.state == "running");
        let mut nodes: Vec<_> = running.filter_map(|instance| instance.node.clone()).collect();
        nodes.sort();
        nodes
    }
}
