//! What a user declares, and the checks that need no cluster.

mod affinity;
mod conduct;
mod container;
mod declared;
mod family;
mod finders;
mod graph;
mod group;
mod guest;
mod health;
mod ocf;
mod pin;
mod quote;
mod resource;
mod route;
mod sandbox;
mod schedule;
mod template;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use conduct::{Contradiction, Expiry, Job, MonitorAction, OnExpiry, Recovery, Update};
pub use container::{Container, Mount, MountSource, Published};
pub(crate) use container::{check_image, is_plain_path};
pub use declared::{DataPath, Declarations, Declared, ImageVolume, Yielding};
pub use family::Kin;
pub(crate) use family::check_cycle;
pub use finders::{Adoption, Finder, Method, Search};
pub(crate) use graph::unordered;
pub(crate) use group::MAX_SCHEDULES_PER_GROUP;
pub use group::MAX_WORKLOADS_PER_GROUP;
pub use group::{DeclaredVolume, Group, MAX_GROUP_BYTES, MAX_INSTANCES_PER_GROUP};
pub use guest::Guest;
pub use health::{Check, Health};
pub use ocf::{DEFAULT_OCF_ROOT, Ocf, OcfState};
pub use pin::{Pin, Pins, is_image_id, plain_image_name};
pub use quote::{SECRET_OPENING, fill_in_secrets};
pub(crate) use resource::STABLE_AFTER;
pub use resource::{
    CommandLine, Context, Driver, DriverKind, Hook, IDLE, InvalidResource, MAX_RESTARTS, Recurring,
    Resource, Standby,
};
pub(crate) use route::Routes;
pub use route::{
    EXPOSED_PORTS, Expose, InvalidRoute, IpRequest, PICKED_PORTS, Protocol, ProxyTerms, RetryCase,
    Route,
};
pub use sandbox::{Allowed, Destination, InvalidSandbox, Sandbox};
pub use schedule::{InvalidSchedule, Schedule};
pub(crate) use template::variable;
pub use template::{Capped, DEFAULT_DEMAND, File, OnDisconnect, Template, VolumeUse};

use super::{
    FullName, InvalidAmount, InvalidLabel, Labels, Name, NodeName, Policy, check_label_key,
    check_labels,
};
use crate::format::fits_within;
use resource::{MAX_RESOURCES, VARIABLE_RULE};
use template::{MAX_SECRET_VARIABLES, repeated};

/// The most that one workload's spec may take with its files, encoded.
pub const MAX_SPEC_BYTES: usize = 128 * 1024;
/// The limit on each list that every instance pays for, such as `affinity`, `parents` or `volumes`.
pub const MAX_LIST_ITEMS: usize = 16;
/// The limit on `ports`, `files` and a resource's `mounts`. At level 1 it is [`MAX_LIST_ITEMS`].
pub const MAX_LONG_LIST_ITEMS: usize = 256;
/// The limit on every duration in a spec.
pub const MAX_SPEC_DURATION: Duration = Duration::from_secs(30 * 24 * 60 * 60);
pub(crate) const PRODUCTION: &str = "production";
/// The label that the key `app` is short for.
pub const APP_LABEL: &str = "app";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub name: Name,
    /// The workload's own labels, by which lists are filtered.
    pub labels: Labels,
    pub topology: Topology,
    pub orchestrate: Orchestrate,
    /// When instances or groups wait for room, the higher priority gets it first. Nothing is
    /// evicted to make room.
    pub priority: i32,
    /// The nodes that the workload may run on, in order of preference. An empty list allows any.
    pub nodes: Vec<NodeName>,
    /// These nodes get the workload's syncs, and its instance only when an operator says so.
    pub drp_nodes: Vec<NodeName>,
    /// Any stage but [`PRODUCTION`] keeps the workload off the nodes whose `stage` label says that.
    pub stage: Option<Name>,
    /// A node must have all of these labels.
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
    /// A disabled workload keeps its record and runs nothing.
    pub disabled: bool,
    pub parents: Vec<Name>,
    pub children: Vec<Name>,
    pub job: Option<Job>,
    pub update: Update,
    pub recovery: Recovery,
    pub adoption: Adoption,
    /// The traffic to each port, by the name of the port.
    pub routes: BTreeMap<Name, Route>,
    pub template: Template,
    /// The keys of resources that the file gave with Berth's own default, and that therefore do not
    /// yield to what an image or an agent declares.
    pub given: BTreeSet<(Name, Yielding)>,
    /// Further names by which the containers of its namespace reach it, in lower case.
    pub aliases: Vec<String>,
    /// Those of its parents that need only have been started.
    pub parents_started: Vec<Name>,
    /// The containers of other namespaces that may reach it.
    pub allow_from: Vec<Guest>,
}

/// When a workload is started without being told to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Orchestrate {
    /// The workload is kept at its target, and moves when its node is lost.
    Ha,
    /// The workload starts again when its node has booted. On a lost node it is an orphan.
    Start,
    /// The workload never starts by itself. On a lost node it is an orphan.
    No,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Topology {
    Failover,
    Flex {
        min: u32,
        target: u32,
        max: u32,
    },
    /// One instance runs on each worker that passes the workload's rules.
    EveryNode,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum InvalidSpec {
    #[error(
        "there is nothing to run: give a `command`, an `image`, or a resource that is not disabled"
    )]
    NoResource,
    #[error("it may have {MAX_RESOURCES} resources at most")]
    TooManyResources,
    #[error("the resource {0} is declared twice")]
    RepeatedResource(Name),
    #[error("resource {id}: {cause}")]
    Resource { id: Name, cause: InvalidResource },
    /// The bad value is in a key of the workload itself, and not of a resource.
    #[error(transparent)]
    Value(#[from] InvalidResource),
    #[error("{0:?} cannot be set: {VARIABLE_RULE}")]
    Variable(String),
    #[error("the health check of {id} names the port {port}, which is not in `ports`")]
    UnknownPort { id: Name, port: Name },
    #[error("{id} runs inside {container}, which is not a container that starts with it")]
    UnknownContainer { id: Name, container: Name },
    #[error("the resource {id} names the volume {volume}, which is not in `volumes`")]
    UnlistedVolume { id: Name, volume: Name },
    #[error("the address {0} is given twice")]
    RepeatedAddress(std::net::IpAddr),
    #[error("the port {0} is zero or is given twice: leave the number out to get a free one")]
    Port(u16),
    #[error("the file {0:?} is given twice, or its path has `.`, `..` or an empty part")]
    FilePath(String),
    #[error(
        "only a process or a container would see the file {0:?}: give a script a relative path"
    )]
    FileUnseen(String),
    #[error("the mode of the file {0:?} must be from 0 to 0777")]
    FileMode(String),
    #[error("`batch` must be 1 or more")]
    Batch,
    #[error("`healthy_after` and `canary_for` must be shorter than `deadline`")]
    Deadline,
    #[error(transparent)]
    Schedule(#[from] InvalidSchedule),
    #[error(transparent)]
    Contradiction(Contradiction),
    #[error(transparent)]
    Amount(#[from] InvalidAmount),
    #[error("replicas must have min <= target <= max <= {MAX_INSTANCES_PER_GROUP}")]
    Replicas,
    #[error("the node {0} is listed twice")]
    RepeatedNode(NodeName),
    #[error("`replace_after` cannot be more than 30 days")]
    ReplaceAfter,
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
    /// The string is the key of the list.
    #[error("`{0}` may name {MAX_LIST_ITEMS} at most")]
    ListTooLong(String),
    #[error("`secrets` may set {} variables at most", MAX_SECRET_VARIABLES)]
    TooManySecrets,
    #[error("{0:?} is in both `env` and `secrets`")]
    SecretInEnv(String),
    #[error("port {port}: {cause}")]
    Route { port: Name, cause: InvalidRoute },
    /// The string is the key of the list.
    #[error("`{0}` may have {MAX_LONG_LIST_ITEMS} at most")]
    LongListTooLong(String),
    #[error("`aliases` takes names of letters, digits, `-`, `_` and `.`, and {0:?} is none")]
    Alias(String),
    #[error("`parents_started` names {0}, which is not in `parents`")]
    NotAParent(Name),
    #[error("`reserve` cannot be more than `cpu` or `memory`, which are the limits")]
    ReserveOverLimit,
    #[error(transparent)]
    Sandbox(InvalidSandbox),
}

impl Spec {
    /// A spec with every default. A failover workload is fenced, and a flex one is not.
    pub fn new(name: Name, topology: Topology, command: Vec<String>) -> Self {
        let on_disconnect = match topology {
            Topology::Failover => OnDisconnect::Stop,
            Topology::Flex { .. } | Topology::EveryNode => OnDisconnect::Keep,
        };
        let template = Template::new(Resource::main(Driver::Process { command }), on_disconnect);
        Self {
            name,
            labels: Labels::new(),
            topology,
            orchestrate: Orchestrate::Ha,
            priority: 0,
            nodes: Vec::new(),
            drp_nodes: Vec::new(),
            stage: None,
            node_labels: Labels::new(),
            os: None,
            arch: None,
            policy: None,
            spread_over: "zone".to_owned(),
            expiry: Expiry::default(),
            disabled: false,
            parents: Vec::new(),
            children: Vec::new(),
            job: None,
            adoption: Adoption::default(),
            routes: BTreeMap::new(),
            update: Update::default(),
            recovery: Recovery::default(),
            replace_after: Duration::from_secs(30),
            template,
            given: BTreeSet::new(),
            aliases: Vec::new(),
            parents_started: Vec::new(),
            allow_from: Vec::new(),
        }
    }

    pub fn check(&self) -> Result<(), InvalidSpec> {
        if !fits_within(self, MAX_SPEC_BYTES) {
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
        for (key, names) in [("parents", &self.parents), ("children", &self.children)] {
            if names.len() > MAX_LIST_ITEMS {
                return Err(InvalidSpec::ListTooLong(key.to_owned()));
            }
        }
        self.check_names()?;
        self.template.check()?;
        self.check_finders()?;
        self.check_routes()?;
        self.check_sandbox()?;
        self.check_conduct()
    }

    pub fn full_name(&self, namespace: &Name) -> FullName {
        FullName { namespace: namespace.clone(), name: self.name.clone() }
    }

    /// Whether it is a job with no schedule.
    pub fn runs_once(&self) -> bool {
        self.job.is_some() && !self.is_scheduled()
    }

    pub fn is_scheduled(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.schedule.is_some())
    }

    pub fn policy(&self) -> Policy {
        self.policy.unwrap_or(if self.nodes.is_empty() {
            Policy::Spread
        } else {
            Policy::NodesOrder
        })
    }

    /// Whether every placement that suits one of the two specs suits the other.
    pub(crate) fn places_like(&self, other: &Spec) -> bool {
        fn rules(spec: &Spec) -> impl PartialEq {
            let nodes = (&spec.nodes, &spec.drp_nodes, &spec.node_labels, &spec.stage);
            (&spec.template, nodes, &spec.os, &spec.arch, &spec.recovery)
        }
        rules(self) == rules(other)
    }

    /// The names by which the containers of its namespace reach it.
    pub fn dns_names(&self) -> Vec<String> {
        [self.name.to_string()].into_iter().chain(self.aliases.iter().cloned()).collect()
    }

    fn check_names(&self) -> Result<(), InvalidSpec> {
        for (key, count) in [("aliases", self.aliases.len()), ("allow_from", self.allow_from.len())]
        {
            if count > MAX_LIST_ITEMS {
                return Err(InvalidSpec::ListTooLong(key.to_owned()));
            }
        }
        let is_plain = |b: u8| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-_".contains(&b);
        let is_label = |it: &str| (1..=63).contains(&it.len()) && it.bytes().all(is_plain);
        let is_name = |it: &str| it.len() <= 253 && it.split('.').all(is_label);
        if let Some(alias) = self.aliases.iter().find(|alias| !is_name(alias)) {
            return Err(InvalidSpec::Alias(format!("{alias:.64}")));
        }
        let stranger = self.parents_started.iter().find(|name| !self.parents.contains(name));
        stranger.map_or(Ok(()), |name| Err(InvalidSpec::NotAParent(name.clone())))
    }

    fn check_placement(&self) -> Result<(), InvalidSpec> {
        if let Some(node) = repeated(&self.nodes).or(repeated(&self.drp_nodes)) {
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

    /// Whether anything of the workload runs outside a container or a sandbox, or reaches out of one.
    pub fn runs_on_host(&self) -> bool {
        self.recovery.pre_monitor_action.is_some()
            || self.recovery.stonith
            || self.routes.values().any(Route::chooses_an_address)
            || !self.adoption.finders.is_empty()
            || self.machine_actions().next().is_some()
            || self.template.resources.iter().any(Resource::runs_on_host)
    }
}

impl Topology {
    /// Whether two instances may be meant to run at once.
    pub(crate) fn is_several(self) -> bool {
        matches!(self, Self::Flex { max: 2.., .. } | Self::EveryNode)
    }

    pub fn replicas(count: u32) -> Self {
        Self::Flex { min: count, target: count, max: count }
    }

    /// How many instances the spec alone calls for.
    pub fn target(self) -> u32 {
        match self {
            Self::EveryNode => 0,
            Self::Failover => 1,
            Self::Flex { target, .. } => target,
        }
    }
}
