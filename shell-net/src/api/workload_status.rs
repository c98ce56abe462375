//! What the status says of a workload and its instances.

use berth_core::keeper;
use berth_core::monitor::{Condition, InstanceStatus, Phase, Waiting};
use berth_core::state::State;
use berth_core::workload::{self, OnDisconnect};
use serde::{Deserialize, Serialize};

use super::status::{node_name, word};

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
