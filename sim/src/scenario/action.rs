//! What a step can do. The name of each variant is a key of `[[step]]`.

use std::collections::BTreeMap;
use std::fmt;

use berth_core::name::{Name, NodeName};
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantNames};

use super::{Span, Target, Traffic};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Action {
    Fault(Fault),
    Operation(Operation),
    Event(Event),
}

/// Something that is wrong for a time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, VariantNames, IntoStaticStr)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    Partition(Partition),
    Degrade(Degrade),
    /// This percentage of the replies to clients.
    LoseReplies(u8),
    CrashNode(Target),
    CrashKeeper(Target),
    /// Every process dies at once, and the write in flight may be lost.
    PowerOff(Target),
    PauseNode(Target),
    PauseKeeper(Target),
    StallDisk(Target),
    FillDisk(Target),
    SlowDisk {
        node: Target,
        by: Span,
    },
    /// The monotonic clock runs fast. Anything but 0 to 5 breaks an assumption.
    Drift {
        node: Target,
        percent: i16,
    },
    StepWallClock {
        node: Target,
        seconds: i32,
    },
    SlowDriver {
        node: Target,
        by: Span,
    },
    FailDriver(Target),
    HangDriver(Target),
    /// Breaks an assumption: a power cut loses writes that were reported durable.
    LyingDisk(Target),
    /// Breaks an assumption: SIGKILL has no effect.
    DeafKeeper(Target),
    /// Breaks an assumption: a node reads other bytes at its start than it wrote.
    RotDisk {
        node: Target,
        find: String,
        replace: String,
    },
    /// Breaks an assumption: the machine has half of the capacity that it declares.
    OverstateCapacity(Target),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    pub nodes: Vec<Target>,
    /// The other side, by default all other nodes. A node on neither side is a bridge.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<Target>,
    pub direction: Option<Direction>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<Traffic>,
    /// The links are down for this long, then up for this long, and so on.
    pub flap: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Degrade {
    /// Their links to all others. By default, every link.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Target>,
    pub direction: Option<Direction>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<Traffic>,
    pub loss_percent: Option<u8>,
    pub duplicate_percent: Option<u8>,
    #[serde(skip_serializing_if = "Span::is_zero")]
    pub delay: Span,
    /// Each message is late by up to this much more, and others overtake it.
    #[serde(skip_serializing_if = "Span::is_zero")]
    pub reorder: Span,
}

/// As seen from `nodes`. Without one, a fault goes both ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    In,
    Out,
}

/// A client's request. The client retries it under one request id until it is answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, VariantNames)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    /// These `[workload]` tables, as one group.
    Apply(Vec<Name>),
    /// As `apply`, but the group waits if there is no room.
    Queue(Vec<Name>),
    /// As `apply`, but only under names that are free.
    Create(Vec<Name>),
    /// Reads the state, and works out from it what `apply` and the loss of each node would do.
    Plan(Vec<Name>),
    /// Applies one table with another number of replicas.
    Scale {
        workload: Name,
        replicas: u32,
    },
    Delete(Name),
    Start(Name),
    Stop(Name),
    Touch(Name),
    Extend {
        name: Name,
        by: Span,
    },
    Switch {
        name: Name,
        slot: Option<u32>,
        to: Option<NodeName>,
    },
    Giveback(Name),
    Drain(NodeName),
    Undrain(NodeName),
    /// Of the one namespace. A limit that is not given is lifted.
    Quota {
        cpu_millis: Option<u64>,
        gpu_thousandths: Option<u64>,
        workloads: Option<u64>,
        volumes: Option<u64>,
    },
    /// Declares the pool `shared`.
    SharedPool {
        size_mib: u64,
    },
    CreateVolume {
        name: Name,
        size_mib: u64,
        #[serde(default)]
        shared: bool,
        #[serde(default)]
        single_writer: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        nodes: Vec<NodeName>,
    },
    DeleteVolume(Name),
    Reserve {
        name: Name,
        workloads: Vec<Name>,
        ttl: Span,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        nodes: Vec<NodeName>,
    },
    Renew {
        name: Name,
        ttl: Option<Span>,
    },
    Promote(Name),
    Cancel(Name),
    Configure {
        lease: Span,
    },
    Read(Consistency),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Consistency {
    Linearizable,
    Stale,
}

/// Something that takes no time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, VariantNames)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
#[strum(serialize_all = "snake_case")]
pub enum Event {
    Join(Target),
    /// The workload's newest process exits by itself.
    CrashInstance(Name),
    /// Names nodes for later steps: `name = { old = "leader" }`.
    Name(BTreeMap<Name, Target>),
    Expect(Box<Expect>),
}

/// What must be so at the time of the step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expect {
    /// For each workload, the node of every process tree that it has.
    pub running: Option<BTreeMap<Name, Vec<Target>>>,
    /// For each workload, how many trees were started so far.
    pub starts: Option<BTreeMap<Name, usize>>,
    /// For each workload, under how many epochs those were.
    pub epochs: Option<BTreeMap<Name, usize>>,
    /// All the nodes that have no live lease.
    pub lost: Option<Vec<Target>>,
    /// How many leases have expired so far.
    pub expiries: Option<usize>,
    pub not_leader: Option<Target>,
    pub voters: Option<usize>,
    /// All that users hold.
    pub reservations: Option<Vec<Name>>,
    /// The workloads of all the groups that wait.
    pub queued: Option<Vec<Name>>,
    /// All the nodes whose drain is complete.
    pub drained: Option<Vec<NodeName>>,
    /// Over all volumes.
    pub attachments: Option<usize>,
    /// In the ledger, over all nodes.
    pub pending_cpu_millis: Option<u64>,
    /// Coverage marks.
    pub reached: Option<Vec<String>>,
}

impl Action {
    pub(crate) fn targets(&self) -> Vec<&Target> {
        match self {
            Self::Fault(fault) => fault.sides().into_iter().flatten().collect(),
            Self::Event(Event::Join(node)) => vec![node],
            Self::Event(Event::Name(names)) => names.values().collect(),
            Self::Event(Event::Expect(expect)) => {
                let running = expect.running.iter().flat_map(BTreeMap::values);
                running.chain(&expect.lost).flatten().chain(&expect.not_leader).collect()
            }
            Self::Event(Event::CrashInstance(_)) | Self::Operation(_) => Vec::new(),
        }
    }

    /// The `[workload]` tables that it uses.
    pub(crate) fn tables(&self) -> &[Name] {
        match self {
            Self::Operation(
                Operation::Apply(workloads)
                | Operation::Queue(workloads)
                | Operation::Create(workloads)
                | Operation::Plan(workloads)
                | Operation::Reserve { workloads, .. },
            ) => workloads,
            Self::Operation(Operation::Scale { workload, .. }) => std::slice::from_ref(workload),
            _ => &[],
        }
    }
}

impl Fault {
    /// The nodes that it strikes, and the far side of a partition.
    pub(crate) fn sides(&self) -> [&[Target]; 2] {
        match self {
            Self::Partition(partition) => [&partition.nodes, &partition.from],
            Self::Degrade(degrade) => [&degrade.nodes, &[]],
            Self::LoseReplies(_) => [&[], &[]],
            Self::CrashNode(node)
            | Self::CrashKeeper(node)
            | Self::PowerOff(node)
            | Self::PauseNode(node)
            | Self::PauseKeeper(node)
            | Self::StallDisk(node)
            | Self::FillDisk(node)
            | Self::SlowDisk { node, .. }
            | Self::Drift { node, .. }
            | Self::StepWallClock { node, .. }
            | Self::SlowDriver { node, .. }
            | Self::FailDriver(node)
            | Self::HangDriver(node)
            | Self::LyingDisk(node)
            | Self::DeafKeeper(node)
            | Self::RotDisk { node, .. }
            | Self::OverstateCapacity(node) => [std::slice::from_ref(node), &[]],
        }
    }

    /// Such a fault is beyond what Berth promises to survive, and healing leaves it in place.
    pub fn breaks_an_assumption(&self) -> bool {
        match self {
            Self::Drift { percent, .. } => !(0..=5).contains(percent),
            Self::LyingDisk(_)
            | Self::DeafKeeper(_)
            | Self::RotDisk { .. }
            | Self::OverstateCapacity(_) => true,
            _ => false,
        }
    }
}

/// As its line in a file.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = toml::Value::try_from(self).map_err(|_| fmt::Error)?;
        let table = value.as_table().ok_or(fmt::Error)?;
        table.iter().try_for_each(|(key, value)| write!(f, "{key} = {value}"))
    }
}
