//! The cluster's status: its nodes, its workloads and their instances.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use axum::response::Response;
use berth_core::membership::{Member, NodeId, Roles};
use berth_core::name::{FullName, Name};
use berth_core::placement;
use berth_core::state::State;
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::caller::{Caller, Poll};
use super::extract::Params;
use super::queue::{self, QueuedGroup};
pub use super::workload_status::{Exit, Instance, Orphaned, Stopped, Wait, Workload};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StatusQuery {
    /// With `name`, these choose the workloads. Every node is always listed.
    pub namespace: Option<Name>,
    pub name: Option<Name>,
    pub stale: bool,
    pub seen: Option<String>,
    pub wait: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub leader: Option<String>,
    /// It is one server's own view, which no quorum has confirmed.
    pub stale: bool,
    pub nodes: Vec<Node>,
    pub workloads: Vec<Workload>,
    pub queue: Vec<QueuedGroup>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub status: String,
    pub raft_role: Option<String>,
    pub roles: Vec<String>,
    pub address: SocketAddr,
    pub labels: BTreeMap<String, String>,
    pub capacity: Amounts,
    /// What is promised to instances and reservations.
    pub used: Amounts,
    pub weakly_fenced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amounts {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
}

pub(super) async fn show(
    caller: Caller,
    Params(query): Params<StatusQuery>,
) -> Result<Response, ApiError> {
    let poll = Poll { stale: query.stale, seen: query.seen.clone(), wait: query.wait.clone() };
    let handle = caller.handle.clone();
    caller.poll(poll, move |state| Ok(Status::new(state, handle.leader(), &query))).await
}

pub(super) fn word(value: impl Into<&'static str>) -> String {
    value.into().to_owned()
}

impl StatusQuery {
    pub fn of(workload: &FullName) -> Self {
        let FullName { namespace, name } = workload.clone();
        Self { namespace: Some(namespace), name: Some(name), ..Self::default() }
    }
}

impl Status {
    fn new(state: &State, leader: Option<NodeId>, query: &StatusQuery) -> Self {
        let (workloads, queue) = (Workload::chosen(state, query), queue::chosen(state, query));
        let mut nodes: Vec<_> = state.members().map(|member| Node::new(state, member)).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let leader = leader.and_then(|leader| node_name(state, leader));
        Self { leader, stale: query.stale, nodes, workloads, queue }
    }
}

impl Node {
    fn new(state: &State, member: &Member) -> Self {
        let Roles { server, worker, ingress } = member.roles;
        let roles = [(server, "server"), (worker, "worker"), (ingress, "ingress")];
        Self {
            name: member.name.to_string(),
            status: word(state.node_status(member)),
            raft_role: member.raft_role.map(word),
            roles: roles.into_iter().filter(|(has, _)| *has).map(|(_, role)| word(role)).collect(),
            address: member.profile.address,
            labels: member.profile.labels.clone(),
            capacity: member.profile.capacity.into(),
            used: state.account(member.id).used().into(),
            weakly_fenced: member.profile.weakly_fenced,
        }
    }
}

impl From<placement::Amounts> for Amounts {
    fn from(amounts: placement::Amounts) -> Self {
        Self { cpu_millis: amounts.cpu.0, memory_bytes: amounts.memory.0 }
    }
}

pub(super) fn node_name(state: &State, node: NodeId) -> Option<String> {
    state.member(node).map(|member| member.name.to_string())
}
