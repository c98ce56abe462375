//! What the status says of one instance or standby, and of its resources.

use std::collections::BTreeMap;

use berth_core::model;
use berth_core::rules::status::{Folded, InstanceState, InstanceStatus, Status, Waiting};
use berth_core::rules::{monitor, status};
use berth_core::state::{Activity, Condition, InstanceKey, Phase, Placement, State, Workload};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::words::{format_second, node_name, plain_slot, word};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Instance {
    /// The instance's slot. `None` for a standby.
    pub slot: Option<u32>,
    pub node: Option<String>,
    pub state: String,
    /// What the cluster wants of the instance: `started`, `prepared` or `stopped`.
    pub cluster_expects: String,
    /// What its node wants of it: `started`, `frozen` or `stopped`. `None` until the node has said.
    pub node_expects: Option<String>,
    pub epoch: Option<u64>,
    pub revision: Option<u32>,
    /// Whether this instance is the one that provisions the shared resources.
    pub leader: bool,
    pub frozen: bool,
    #[schemars(extend("format" = "date-time"))]
    pub up_since: Option<String>,
    /// The pid of the instance's first resource that has one.
    pub pid: Option<u32>,
    pub ports: BTreeMap<String, u16>,
    /// The numbers of its GPUs on its node.
    pub gpus: Vec<usize>,
    pub avail: String,
    pub optional: String,
    pub overall: String,
    /// The instance's resources, in the order in which they start.
    pub resources: Vec<Resource>,
    pub restarts: u32,
    /// Why a required resource is not up.
    pub last_exit: Option<Exit>,
    pub waiting: Option<Wait>,
    /// Whether the instance was made from an earlier spec, and will be replaced.
    pub outdated: bool,
    pub weakly_fenced: bool,
    /// Whether the instance is fenced and outlives its node's lease, since it has nowhere else to run.
    #[serde(default)]
    pub anchored: bool,
    pub orphaned: Option<Orphaned>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Resource {
    pub id: String,
    pub kind: String,
    pub status: String,
    /// The resource's state. `None` for one that is not started, and until its node has said.
    pub state: Option<String>,
    pub optional: bool,
    pub pid: Option<u32>,
    pub restarts: u32,
    pub restarts_left: u32,
    pub last_exit: Option<Exit>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Orphaned {
    pub previous_owner: String,
    #[schemars(extend("format" = "date-time"))]
    pub since: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exit {
    pub reason: String,
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Wait {
    pub reason: String,
    pub message: String,
}

impl Instance {
    /// Whether the instance stays as it is until someone runs `switch`, or its lost node returns.
    pub fn needs_operator(&self) -> bool {
        self.orphaned.is_some()
            || self.waiting.as_ref().is_some_and(|wait| wait.reason == "operator")
    }

    pub(crate) fn new(state: &State, workload: &Workload, status: &InstanceStatus) -> Self {
        let key = InstanceKey { workload: workload.id, slot: status.slot };
        let unplaced = Self {
            slot: plain_slot(status.slot),
            node: key.standby_node().and_then(|node| node_name(state, node)),
            state: word(status.state),
            cluster_expects: word(match status.placement.map(|placement| &placement.phase) {
                None if status.state == InstanceState::Idle => "stopped",
                None | Some(Phase::Granted(_)) => "started",
                Some(Phase::Reserved { .. }) => "prepared",
                Some(Phase::Revoked { .. }) => "stopped",
            }),
            frozen: status.frozen,
            avail: word(Status::Down),
            optional: word(Status::NotApplicable),
            overall: word(Status::Down),
            waiting: status.waiting.as_ref().map(Wait::from),
            weakly_fenced: status.weakly_fenced,
            anchored: status.placement.is_some_and(|placement| placement.anchored),
            ..Self::default()
        };
        let Some(placement) = status.placement else {
            return unplaced;
        };
        let orphaned = || {
            let owner = state.members.get(placement.node)?;
            let since = format_second(state, owner.lease?.expired_at?);
            Some(Orphaned { previous_owner: owner.name.to_string(), since })
        };
        let folded = status::folded(state, workload, placement);
        let resources = Resource::all_of(placement, &folded);
        let names = placement.template().ports.keys().map(ToString::to_string);
        Self {
            node: node_name(state, placement.node),
            node_expects: node_expects(placement).map(word),
            epoch: Some(placement.epoch.0),
            revision: Some(placement.revision.number),
            up_since: placement.up_since.map(|since| format_second(state, since)),
            pid: resources.iter().find_map(|resource| resource.pid),
            ports: names.zip(placement.ports.iter().copied()).collect(),
            gpus: placement.gpus.iter().collect(),
            avail: word(folded.avail),
            optional: word(folded.optional),
            overall: word(folded.overall),
            resources,
            restarts: placement.condition().map_or(0, Condition::restarts),
            last_exit: placement.cause().map(|cause| Exit::from(&cause.exit)),
            outdated: monitor::is_outdated(state, placement, workload),
            orphaned: orphaned().filter(|_| status.state == InstanceState::Orphaned),
            ..unplaced
        }
    }
}

impl Resource {
    fn all_of(placement: &Placement, folded: &Folded) -> Vec<Self> {
        let each = placement.template().in_order().into_iter().map(|(index, declared)| {
            let condition = placement.condition().and_then(|all| all.resources.get(index));
            let condition = condition.filter(|_| declared.is_started());
            Self {
                id: declared.id.to_string(),
                kind: word(declared.kind()),
                status: word(folded.resources[index]),
                state: condition.map(|is| word(is.state)),
                optional: declared.optional,
                pid: condition.and_then(|is| is.pid),
                restarts: condition.map_or(0, |is| is.restarts),
                restarts_left: declared.restarts.saturating_sub(condition.map_or(0, |is| is.spent)),
                last_exit: condition.and_then(|is| is.last_exit.as_deref()).map(Exit::from),
            }
        });
        each.collect()
    }
}

/// Returns what the node does about the instance by itself, according to its last report.
fn node_expects(placement: &Placement) -> Option<&'static str> {
    let reported = placement.condition().filter(|is| is.sequence > 0 && placement.has_obeyed())?;
    Some(match reported.activity {
        Activity::Halted | Activity::Completed | Activity::Failed(_) => "stopped",
        _ if placement.orders.frozen => "frozen",
        Activity::Starting | Activity::Up | Activity::Degraded => "started",
    })
}

impl From<&model::Exit> for Exit {
    fn from(exit: &model::Exit) -> Self {
        let (reason, code, signal) = match *exit {
            model::Exit::Code(code) => ("exited", Some(code), None),
            model::Exit::Signal(signal) => ("signalled", None, Some(signal)),
            model::Exit::NotStarted(_) => ("not_started", None, None),
            model::Exit::Fenced => ("fenced", None, None),
            model::Exit::OutOfMemory => ("out_of_memory", None, None),
            model::Exit::Unhealthy(_) => ("unhealthy", None, None),
            model::Exit::TimedOut(_) => ("timed_out", None, None),
            model::Exit::Interrupted | model::Exit::LetGo => ("interrupted", None, None),
            model::Exit::Vanished(_) | model::Exit::Absent => ("lost", None, None),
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
            Waiting::Confirmation { .. } => "confirmation",
            Waiting::Turn => "turn",
            Waiting::Volume(_) => "volume",
            Waiting::Address(_) => "address",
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
