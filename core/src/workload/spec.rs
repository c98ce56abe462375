//! What a user declares, and the checks that need no cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Expiry, WorkloadRefusal};
use crate::catalog::{InvalidLabel, Labels, check_label_key, check_labels};
use crate::format::encoded_bytes;
use crate::name::{FullName, Name, NodeName};
use crate::placement::{Amounts, ByteCount, GpuDemand, InvalidAmount, MilliCpu, Policy};

pub const MAX_WORKLOADS_PER_GROUP: usize = 1000;
pub const MAX_INSTANCES_PER_GROUP: u32 = 10_000;
/// One workload's spec, encoded.
pub const MAX_SPEC_BYTES: usize = 32 * 1024;
/// One group, encoded.
pub const MAX_GROUP_BYTES: usize = 1024 * 1024;
/// In each of `affinity`, `anti_affinity`, `volumes` and the GPU models. Each instance pays for them.
pub const MAX_LIST_ITEMS: usize = 16;
/// For every duration in a spec.
pub const MAX_SPEC_DURATION: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// The workloads of one file, which are admitted whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub namespace: Name,
    pub specs: Vec<Spec>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub name: Name,
    /// Its own, for filtering lists.
    pub labels: Labels,
    pub topology: Topology,
    pub orchestrate: Orchestrate,
    /// When instances or groups wait for room, the higher gets it first. Nothing is evicted for it.
    pub priority: i32,
    /// The nodes that it may run on, in order of preference. Empty means any.
    pub nodes: Vec<NodeName>,
    /// A node must have all of these.
    pub node_labels: Labels,
    pub os: Option<String>,
    pub arch: Option<String>,
    /// `None` for the default: see [`Spec::policy`].
    pub policy: Option<Policy>,
    /// The label whose values are the zones that `spread` spreads over.
    pub spread_over: String,
    /// How long an instance that is not fenced stays with a lost node.
    pub replace_after: Duration,
    pub expiry: Expiry,
    pub template: Template,
}

/// What becomes of an instance whose node is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Orchestrate {
    /// It moves.
    Ha,
    /// It is an orphan, until its node returns or an operator moves it.
    Start,
    /// As `Start`.
    No,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Topology {
    Failover,
    Flex { min: u32, target: u32, max: u32 },
}

/// The part of a spec that is fixed for the life of a grant. A change to it replaces the instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub demand: Amounts,
    pub capped: Capped,
    pub gpu: Option<GpuDemand>,
    pub volumes: Vec<VolumeUse>,
    /// It is placed only on a node that has an instance of each of these workloads.
    pub affinity: Vec<Name>,
    /// It never shares a node with an instance of these. Its own name keeps its replicas apart.
    pub anti_affinity: Vec<Name>,
    pub on_disconnect: OnDisconnect,
    /// Fail over on the lease alone, even from a weakly fenced node.
    pub trust_lease: bool,
    /// From SIGTERM to SIGKILL.
    pub stop_timeout: Duration,
}

/// Which amounts the user gave, and did not leave to the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capped {
    pub cpu: bool,
    pub memory: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeUse {
    pub name: Name,
    pub read_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnDisconnect {
    /// Fenced: never two copies.
    Stop,
    Keep,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum InvalidSpec {
    #[error("`command` must name a program")]
    NoCommand,
    #[error("`command` cannot contain a NUL character")]
    NulInCommand,
    #[error(
        "{0:?} cannot be set: a variable needs a name with no `=` that does not start with BERTH_, and no NUL character"
    )]
    Variable(String),
    #[error(transparent)]
    Amount(#[from] InvalidAmount),
    #[error("replicas must have min <= target <= max <= {MAX_INSTANCES_PER_GROUP}")]
    Replicas,
    #[error("`nodes` names {0} twice")]
    RepeatedNode(NodeName),
    #[error("`replace_after` cannot be more than 30 days")]
    ReplaceAfter,
    #[error("`stop_timeout` cannot be more than 30 days")]
    StopTimeout,
    #[error("it takes more than {MAX_SPEC_BYTES} bytes")]
    TooLarge,
    #[error("`labels`: {0}")]
    Labels(InvalidLabel),
    #[error("`node_labels`: {0}")]
    NodeLabels(InvalidLabel),
    #[error("`spread_over`: {0}")]
    SpreadOver(InvalidLabel),
    #[error("only a workload with orchestrate = \"ha\" can be fenced: drop `on_disconnect`")]
    FencedWithoutHa,
    #[error("the policy \"nodes-order\" needs `nodes`")]
    OrderWithoutNodes,
    #[error(
        "`affinity` cannot name {0}: that is the workload itself, or is in `anti_affinity` too"
    )]
    Affinity(Name),
    #[error("`volumes` names {0} twice")]
    RepeatedVolume(Name),
    #[error("`max_age` must be from 1 second to 30 days")]
    MaxAge,
    #[error("`idle_timeout` must be from 1 second to 30 days")]
    IdleTimeout,
    /// With the key.
    #[error("`{0}` may name {MAX_LIST_ITEMS} at most")]
    ListTooLong(String),
}

impl Group {
    pub fn check(&self) -> Result<(), WorkloadRefusal> {
        if self.specs.is_empty() {
            return Err(WorkloadRefusal::EmptyGroup);
        }
        let mut names = BTreeSet::new();
        for spec in &self.specs {
            let workload = spec.name.clone();
            if !names.insert(&spec.name) {
                return Err(WorkloadRefusal::RepeatedWorkload(workload));
            }
            spec.check().map_err(|cause| WorkloadRefusal::InvalidWorkload { workload, cause })?;
        }
        let instances: u64 = self.specs.iter().map(|spec| u64::from(spec.topology.target())).sum();
        if self.specs.len() > MAX_WORKLOADS_PER_GROUP
            || instances > u64::from(MAX_INSTANCES_PER_GROUP)
            || encoded_bytes(self) > MAX_GROUP_BYTES
        {
            return Err(WorkloadRefusal::GroupTooLarge);
        }
        self.affinity_cycle()
            .map_or(Ok(()), |name| Err(WorkloadRefusal::AffinityCycle(name.clone())))
    }

    pub fn names(&self) -> impl Iterator<Item = FullName> {
        self.specs.iter().map(|spec| spec.full_name(&self.namespace))
    }
}

impl Spec {
    /// A spec with every default. A failover workload is fenced, and a flex one is not.
    pub fn new(name: Name, topology: Topology, command: Vec<String>) -> Self {
        let on_disconnect = match topology {
            Topology::Failover => OnDisconnect::Stop,
            Topology::Flex { .. } => OnDisconnect::Keep,
        };
        let template = Template {
            command,
            env: BTreeMap::new(),
            demand: Amounts { cpu: MilliCpu(100), memory: ByteCount(64 << 20), disk: ByteCount(0) },
            capped: Capped::default(),
            gpu: None,
            volumes: Vec::new(),
            affinity: Vec::new(),
            anti_affinity: Vec::new(),
            on_disconnect,
            trust_lease: false,
            stop_timeout: Duration::from_secs(10),
        };
        Self {
            name,
            labels: Labels::new(),
            topology,
            orchestrate: Orchestrate::Ha,
            priority: 0,
            nodes: Vec::new(),
            node_labels: Labels::new(),
            os: None,
            arch: None,
            policy: None,
            spread_over: "zone".to_owned(),
            expiry: Expiry::default(),
            replace_after: Duration::from_secs(30),
            template,
        }
    }

    pub fn check(&self) -> Result<(), InvalidSpec> {
        if encoded_bytes(self) > MAX_SPEC_BYTES {
            return Err(InvalidSpec::TooLarge);
        }
        if let Topology::Flex { min, target, max } = self.topology
            && ![min, target, max, MAX_INSTANCES_PER_GROUP].is_sorted()
        {
            return Err(InvalidSpec::Replicas);
        }
        check_labels(&self.labels).map_err(InvalidSpec::Labels)?;
        self.check_placement()?;
        let out_of_range = |span: Option<Duration>| {
            span.is_some_and(|span| span.as_secs() == 0 || span > MAX_SPEC_DURATION)
        };
        if out_of_range(self.expiry.max_age) {
            return Err(InvalidSpec::MaxAge);
        }
        if out_of_range(self.expiry.idle_timeout) {
            return Err(InvalidSpec::IdleTimeout);
        }
        if self.replace_after > MAX_SPEC_DURATION {
            return Err(InvalidSpec::ReplaceAfter);
        }
        self.template.check()
    }

    pub fn full_name(&self, namespace: &Name) -> FullName {
        FullName { namespace: namespace.clone(), name: self.name.clone() }
    }

    pub fn policy(&self) -> Policy {
        self.policy.unwrap_or(if self.nodes.is_empty() {
            Policy::Spread
        } else {
            Policy::NodesOrder
        })
    }

    /// Whether every placement that suits one suits the other.
    pub(super) fn places_like(&self, other: &Spec) -> bool {
        (&self.template, &self.nodes, &self.node_labels, &self.os, &self.arch)
            == (&other.template, &other.nodes, &other.node_labels, &other.os, &other.arch)
    }

    fn check_placement(&self) -> Result<(), InvalidSpec> {
        if let Some(node) = repeated(&self.nodes) {
            return Err(InvalidSpec::RepeatedNode(node.clone()));
        }
        if self.policy == Some(Policy::NodesOrder) && self.nodes.is_empty() {
            return Err(InvalidSpec::OrderWithoutNodes);
        }
        if self.orchestrate != Orchestrate::Ha && self.template.on_disconnect == OnDisconnect::Stop
        {
            return Err(InvalidSpec::FencedWithoutHa);
        }
        let shunned: BTreeSet<_> = self.template.anti_affinity.iter().chain([&self.name]).collect();
        if let Some(name) = self.template.affinity.iter().find(|name| shunned.contains(name)) {
            return Err(InvalidSpec::Affinity(name.clone()));
        }
        check_labels(&self.node_labels).map_err(InvalidSpec::NodeLabels)?;
        check_label_key(&self.spread_over).map_err(InvalidSpec::SpreadOver)
    }
}

impl Topology {
    pub fn replicas(count: u32) -> Self {
        Self::Flex { min: count, target: count, max: count }
    }

    pub fn target(self) -> u32 {
        match self {
            Self::Failover => 1,
            Self::Flex { target, .. } => target,
        }
    }
}

impl Template {
    fn check(&self) -> Result<(), InvalidSpec> {
        if self.command.first().is_none_or(String::is_empty) {
            return Err(InvalidSpec::NoCommand);
        }
        if self.command.iter().any(|word| word.contains('\0')) {
            return Err(InvalidSpec::NulInCommand);
        }
        for (name, value) in &self.env {
            let reserved = name.is_empty() || name.starts_with("BERTH_");
            if reserved || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(InvalidSpec::Variable(name.clone()));
            }
        }
        if self.stop_timeout > MAX_SPEC_DURATION {
            return Err(InvalidSpec::StopTimeout);
        }
        let lists = [
            ("affinity", self.affinity.len()),
            ("anti_affinity", self.anti_affinity.len()),
            ("volumes", self.volumes.len()),
            ("gpus", self.gpu.as_ref().map_or(0, |gpu| gpu.models.len())),
        ];
        if let Some((key, _)) = lists.into_iter().find(|&(_, items)| items > MAX_LIST_ITEMS) {
            return Err(InvalidSpec::ListTooLong(key.to_owned()));
        }
        if let Some(volume) = repeated(self.volumes.iter().map(|used| &used.name)) {
            return Err(InvalidSpec::RepeatedVolume(volume.clone()));
        }
        self.gpu.iter().try_for_each(GpuDemand::check)?;
        Ok(self.demand.check()?)
    }
}

fn repeated<'a, T: Ord>(items: impl IntoIterator<Item = &'a T>) -> Option<&'a T> {
    let mut seen = BTreeSet::new();
    items.into_iter().find(|&item| !seen.insert(item))
}
