//! The cluster's status: its nodes, its workloads and their instances.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use axum::response::Response;
use berth_core::membership::{Member, NodeId, Roles};
use berth_core::monitor::{Condition, InstanceStatus, Phase, Waiting};
use berth_core::name::{FullName, Name};
use berth_core::state::State;
use berth_core::workload::{self, OnDisconnect};
use berth_core::{keeper, placement};
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::caller::{Caller, Poll};
use super::extract::Params;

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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    pub namespace: String,
    pub name: String,
    pub status: String,
    pub revision: u32,
    pub fenced: bool,
    pub running: u32,
    pub target: u32,
    /// Every slot runs the current spec, and nothing is left to stop on a ready node.
    pub settled: bool,
    pub instances: Vec<Instance>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub slot: u32,
    pub node: Option<String>,
    pub state: String,
    pub epoch: Option<u64>,
    pub pid: Option<u32>,
    pub restarts: u32,
    /// While it waits to be started again.
    pub last_exit: Option<Exit>,
    pub waiting: Option<Wait>,
    /// It was made from an earlier spec, and will be replaced.
    pub outdated: bool,
    pub weakly_fenced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// `exited`, `signalled`, `not_started` or `fenced`.
    pub reason: String,
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    /// `room`, `retry`, `earlier_copy` or `turn`.
    pub reason: String,
    pub message: String,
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
        let passes = |filter: &Option<Name>, name| filter.as_ref().is_none_or(|only| only == name);
        let chosen = state.workloads().filter(|workload| {
            passes(&query.namespace, &workload.revision.namespace)
                && passes(&query.name, &workload.spec().name)
        });
        let mut workloads: Vec<_> = chosen.map(|workload| Workload::new(state, workload)).collect();
        workloads.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        let mut nodes: Vec<_> = state.members().map(|member| Node::new(state, member)).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        let leader = leader.and_then(|leader| node_name(state, leader));
        Self { leader, stale: query.stale, nodes, workloads }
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

impl Workload {
    pub(super) fn new(state: &State, workload: &workload::Workload) -> Self {
        let status = state.workload_status(workload);
        let instances = status.instances.iter().map(|one| Instance::new(state, workload, one));
        Self {
            namespace: workload.revision.namespace.to_string(),
            name: workload.spec().name.to_string(),
            status: word(status.status),
            revision: workload.revision.number,
            fenced: workload.spec().template.on_disconnect == OnDisconnect::Stop,
            running: status.running,
            target: workload.target(),
            settled: status.settled,
            instances: instances.collect(),
        }
    }
}

impl Instance {
    fn new(state: &State, workload: &workload::Workload, status: &InstanceStatus) -> Self {
        let placement = status.placement;
        let (pid, restarts, last_exit) = match placement.map(|placement| &placement.phase) {
            Some(Phase::Granted(Condition::Running { pid, restarts })) => {
                (Some(*pid), *restarts, None)
            }
            Some(Phase::Granted(Condition::Exited { exit, restarts })) => {
                (None, *restarts, Some(exit.into()))
            }
            _ => (None, 0, None),
        };
        Self {
            slot: status.slot,
            node: placement.and_then(|placement| node_name(state, placement.node)),
            state: word(status.state),
            epoch: placement.map(|placement| placement.epoch.0),
            pid,
            restarts,
            last_exit,
            waiting: status.waiting.as_ref().map(Wait::from),
            outdated: placement.is_some_and(|old| *old.template() != workload.spec().template),
            weakly_fenced: status.weakly_fenced,
        }
    }
}

impl From<placement::Amounts> for Amounts {
    fn from(amounts: placement::Amounts) -> Self {
        Self { cpu_millis: amounts.cpu.0, memory_bytes: amounts.memory.0 }
    }
}

impl From<&keeper::Exit> for Exit {
    fn from(exit: &keeper::Exit) -> Self {
        let (reason, code, signal) = match *exit {
            keeper::Exit::Code(code) => ("exited", Some(code), None),
            keeper::Exit::Signal(signal) => ("signalled", None, Some(signal)),
            keeper::Exit::NotStarted(_) => ("not_started", None, None),
            keeper::Exit::Fenced => ("fenced", None, None),
        };
        Self { reason: word(reason), code, signal, message: exit.to_string() }
    }
}

impl From<&Waiting> for Wait {
    fn from(waiting: &Waiting) -> Self {
        let reason = match waiting {
            Waiting::Room(_) => "room",
            Waiting::Retry(_) => "retry",
            Waiting::EarlierCopy(_) => "earlier_copy",
            Waiting::Turn => "turn",
            Waiting::Volume(_) => "volume",
            Waiting::Operator => "operator",
        };
        Self { reason: word(reason), message: waiting.to_string() }
    }
}

fn node_name(state: &State, node: NodeId) -> Option<String> {
    state.member(node).map(|member| member.name.to_string())
}
