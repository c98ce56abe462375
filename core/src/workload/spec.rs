//! What a user declares, and the checks that need no cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::WorkloadRefusal;
use crate::format::encoded_bytes;
use crate::membership::Member;
use crate::name::{FullName, Name, NodeName};
use crate::placement::{Amounts, InvalidAmount, Memory, MilliCpu};

pub const MAX_WORKLOADS_PER_GROUP: usize = 1000;
pub const MAX_INSTANCES_PER_GROUP: u32 = 10_000;
/// One workload's spec, encoded.
pub const MAX_SPEC_BYTES: usize = 32 * 1024;
/// One group, encoded.
pub const MAX_GROUP_BYTES: usize = 1024 * 1024;
/// For `replace_after` and `stop_timeout`.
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
    pub topology: Topology,
    /// The nodes that it may run on, in order of preference. Empty means any.
    pub nodes: Vec<NodeName>,
    /// How long an instance that is not fenced stays with a lost node.
    pub replace_after: Duration,
    pub template: Template,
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
    pub on_disconnect: OnDisconnect,
    /// Fail over on the lease alone, even from a weakly fenced node.
    pub trust_lease: bool,
    /// From SIGTERM to SIGKILL.
    pub stop_timeout: Duration,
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
        Ok(())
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
            demand: Amounts { cpu: MilliCpu(100), memory: Memory(64 << 20) },
            on_disconnect,
            trust_lease: false,
            stop_timeout: Duration::from_secs(10),
        };
        Self { name, topology, nodes: Vec::new(), replace_after: Duration::from_secs(30), template }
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
        let mut nodes = BTreeSet::new();
        if let Some(node) = self.nodes.iter().find(|&node| !nodes.insert(node)) {
            return Err(InvalidSpec::RepeatedNode(node.clone()));
        }
        if self.replace_after > MAX_SPEC_DURATION {
            return Err(InvalidSpec::ReplaceAfter);
        }
        self.template.check()
    }

    pub fn full_name(&self, namespace: &Name) -> FullName {
        FullName { namespace: namespace.clone(), name: self.name.clone() }
    }

    pub(crate) fn allows(&self, member: &Member) -> bool {
        self.nodes.is_empty() || self.nodes.contains(&member.name)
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
        Ok(self.demand.check()?)
    }
}
