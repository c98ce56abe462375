//! What the status says of a workload and its instances.

use std::collections::BTreeMap;

use berth_core::keeper;
use berth_core::monitor::{Condition, InstanceState, InstanceStatus, Waiting};
use berth_core::name::{FullName, Name};
use berth_core::state::State;
use berth_core::time::ClusterTime;
use berth_core::workload::{self, OnDisconnect, OnExpiry, WorkloadId};
use serde::{Deserialize, Serialize};

use super::status::{StatusQuery, node_name, word};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    pub id: u64,
    pub namespace: String,
    pub name: String,
    pub status: String,
    pub revision: u32,
    pub fenced: bool,
    pub running: u32,
    pub target: u32,
    /// Every slot runs the current spec, and nothing is left to stop on a ready node.
    pub settled: bool,
    pub labels: BTreeMap<String, String>,
    pub priority: i32,
    pub stopped: Option<Stopped>,
    /// By its maximum age or its idle time-out, whichever is sooner.
    pub expires_at: Option<String>,
    /// `stop` or `delete`.
    pub on_expiry: String,
    pub instances: Vec<Instance>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stopped {
    pub at: String,
    /// `asked`, `max_age` or `idle`.
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub slot: u32,
    pub node: Option<String>,
    pub state: String,
    pub epoch: Option<u64>,
    pub pid: Option<u32>,
    /// Device numbers on its node.
    pub gpus: Vec<usize>,
    pub restarts: u32,
    /// While it waits to be started again.
    pub last_exit: Option<Exit>,
    pub waiting: Option<Wait>,
    /// It was made from an earlier spec, and will be replaced.
    pub outdated: bool,
    pub weakly_fenced: bool,
    pub orphaned: Option<Orphaned>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orphaned {
    pub previous_owner: String,
    pub since: String,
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
    /// `room`, `retry`, `earlier_copy`, `turn`, `volume` or `operator`.
    pub reason: String,
    pub message: String,
}

/// The name that the query asks for, or that of the workload whose id it gives.
pub(super) fn chosen_name(state: &State, query: &StatusQuery) -> Option<Name> {
    let name = query.name.clone()?;
    let by_id = || {
        let named = state.workloads().any(|workload| workload.spec().name == name);
        let id = name.as_str().parse().ok().filter(|_| !named)?;
        Some(state.workload_by_id(WorkloadId(id))?.revision.namespace.clone())
    };
    Some(match query.namespace.clone().or_else(by_id) {
        Some(namespace) => state.workload_name(&FullName { namespace, name }).name,
        None => name,
    })
}

/// As RFC 3339, to the second: a finer figure would differ with every entry, and end long polls.
pub(super) fn format_second(state: &State, time: ClusterTime) -> String {
    let time = jiff::Timestamp::from_millisecond(state.wall_time_of(time).0);
    format!("{:.0}", time.unwrap_or_default())
}

impl Workload {
    /// In the order of their names.
    pub(super) fn chosen(state: &State, query: &StatusQuery) -> Vec<Self> {
        let name = chosen_name(state, query);
        let passes = |filter: &Option<Name>, name| filter.as_ref().is_none_or(|only| only == name);
        let chosen = state.workloads().filter(|workload| {
            passes(&query.namespace, &workload.revision.namespace)
                && passes(&name, &workload.spec().name)
        });
        let mut workloads: Vec<_> = chosen.map(|workload| Self::new(state, workload)).collect();
        workloads.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        workloads
    }

    pub(super) fn new(state: &State, workload: &workload::Workload) -> Self {
        let status = state.workload_status(workload);
        let instances = status.instances.iter().map(|one| Instance::new(state, workload, one));
        let stopped = |(at, cause)| Stopped { at: format_second(state, at), reason: word(cause) };
        Self {
            id: workload.id.0,
            namespace: workload.revision.namespace.to_string(),
            name: workload.spec().name.to_string(),
            status: if workload.deleted { word("deleting") } else { word(status.status) },
            revision: workload.revision.number,
            fenced: workload.spec().template.on_disconnect == OnDisconnect::Stop,
            running: status.running,
            target: workload.target(),
            settled: status.settled,
            labels: workload.spec().labels.clone(),
            priority: workload.spec().priority,
            stopped: workload.life.stopped.map(stopped),
            expires_at: workload.expires().map(|(at, _)| format_second(state, at)),
            on_expiry: word(match workload.spec().expiry.then {
                OnExpiry::Stop => "stop",
                OnExpiry::Delete => "delete",
            }),
            instances: instances.collect(),
        }
    }
}

impl Instance {
    /// It stays as it is until someone runs `switch`, or its lost node returns.
    pub fn needs_operator(&self) -> bool {
        self.orphaned.is_some()
            || self.waiting.as_ref().is_some_and(|wait| wait.reason == "operator")
    }

    fn new(state: &State, workload: &workload::Workload, status: &InstanceStatus) -> Self {
        let placement = status.placement;
        let condition = placement.and_then(|placement| placement.condition());
        let pid = condition.and_then(|is| is.resources.iter().find_map(|one| one.pid));
        let restarts = condition.map_or(0, Condition::restarts);
        let cause = placement.and_then(|placement| placement.cause());
        let last_exit = cause.map(|cause| Exit::from(&cause.exit));
        let orphaned = || {
            let owner = state.member(placement?.node)?;
            let since = format_second(state, owner.lease?.expired_at?);
            Some(Orphaned { previous_owner: owner.name.to_string(), since })
        };
        Self {
            slot: status.slot,
            node: placement.and_then(|placement| node_name(state, placement.node)),
            state: word(status.state),
            epoch: placement.map(|placement| placement.epoch.0),
            pid,
            gpus: placement.iter().flat_map(|placement| placement.gpus.iter()).collect(),
            restarts,
            last_exit,
            waiting: status.waiting.as_ref().map(Wait::from),
            outdated: placement.is_some_and(|old| state.is_outdated(old, workload)),
            weakly_fenced: status.weakly_fenced,
            orphaned: orphaned().filter(|_| status.state == InstanceState::Orphaned),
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
            keeper::Exit::OutOfMemory => ("out_of_memory", None, None),
            keeper::Exit::Unhealthy(_) => ("unhealthy", None, None),
            keeper::Exit::TimedOut(_) => ("timed_out", None, None),
            keeper::Exit::Interrupted => ("interrupted", None, None),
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
            Waiting::BackOff(_) => "back_off",
            Waiting::Fence(..) => "fence",
            Waiting::StopFailed(..) => "stop_failed",
            Waiting::Frozen => "frozen",
            Waiting::Start => "start",
            Waiting::Parent(_) => "parent",
            Waiting::Child(_) => "child",
            Waiting::Provisioning => "provisioning",
            Waiting::Migration => "migration",
            Waiting::Standby => "standby",
            Waiting::Instance => "instance",
        };
        Self { reason: word(reason), message: waiting.to_string() }
    }
}
