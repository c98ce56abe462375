//! A scenario: a cluster, workloads and timed steps. Files and seeds both yield one. Any subset of
//! its faults and operations is a scenario too, which is what shrinking relies on.

mod action;
mod expect;
mod fault;
mod file;
mod point;
mod resource;
mod step;
mod values;
mod workload;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use berth_core::consensus::Tuning;
use berth_core::format::Level;
use berth_core::model::spec::{DeclaredVolume, DriverKind, Group, MonitorAction};
use berth_core::model::{
    Amounts, ByteCount, DEFAULT_LEASE, FullName, Gpu, Listeners, MilliCpu, Name, NodeName, Pool,
    Profile, Roles, Settings,
};
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

pub use action::{Action, Event, Operation};
pub(crate) use action::{
    Archiving, Consistency, Issuer, List, Listing, PlanStep, Pretext, Reading, Removal, Topic,
};
pub(crate) use expect::{Bounds, Expect};
pub use fault::Fault;
pub(crate) use fault::{Degrade, Direction, Flaw, Partition, Symptom, Trouble};
pub use file::BadScenario;
pub(crate) use point::{Deed, Point};
pub(crate) use resource::{Command, DATA_IMAGE, HealthCheck, IMAGE_VOLUME, Kind, Resource};
pub(crate) use step::Repeat;
pub use step::Step;
pub(crate) use values::{Span, Target, Traffic};
pub(crate) use workload::{
    ADOPTED, BUILD, Orchestrate, SECRET, TABLE, Workload, Written, table_of,
};

use crate::rule::Rule;

/// The limit comes from keeping a set of nodes in one `u64`.
pub(crate) const MAX_NODES: usize = 64;
/// The most GPUs that one simulated node has.
pub(crate) const MAX_GPUS: usize = 4;
pub(crate) const ZONE: &str = "zone";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    /// The seed decides every latency, time-out and tie.
    #[serde(skip_serializing)]
    pub seed: u64,
    /// No fault is longer than the lease allows, so nothing may stop or restart.
    pub quiet: bool,
    pub story: Story,
    /// Only these rules are judged. An empty list means all.
    pub rules: Vec<Rule>,
    pub cluster: Cluster,
    #[serde(rename = "node")]
    pub nodes: BTreeMap<NodeName, NodeSetup>,
    #[serde(rename = "workload")]
    pub workloads: BTreeMap<Name, Workload>,
    #[serde(rename = "step", skip_serializing)]
    pub steps: Vec<Step>,
}

/// How much of what follows each step is the same on every seed, and so is told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Story {
    #[default]
    InOrder,
    /// The instances race each other, so what they do is sorted.
    Sorted,
    /// Only what clients are told is the same on every seed.
    Answers,
    /// Even the answers vary, so only the steps are told.
    Steps,
    /// So does whether a point is reached, so the steps that wait for one are left out.
    TimedSteps,
}

/// The nodes are `n1`, `n2` and so on: first the servers, then the dedicated workers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    pub servers: usize,
    pub workers: usize,
    pub servers_work: bool,
    pub lease: Span,
    pub max_voters: u8,
    pub certificate_lifetime: Span,
    /// How long the certificate of a hostname lasts.
    pub issued_for: Span,
    /// The most that a message takes on a healthy link.
    pub latency: Span,
    /// Pass every message through its wire format.
    pub encode: bool,
    /// Whether nodes must dial each other. Otherwise every two are always connected.
    pub dials: bool,
    pub compact_after_entries: u64,
    pub keep_entries: u64,
    pub snapshot_chunk_bytes: usize,
    /// A low rate makes a small cluster's servers pace their feed, as a large one's do.
    pub updates_per_second: NonZeroU32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodeSetup {
    pub cpu_millis: u64,
    pub memory_mib: u64,
    pub disk_mib: u64,
    /// How much of its CPU the node may promise.
    pub overcommit_percent: u32,
    /// The model of each GPU.
    pub gpus: Vec<String>,
    /// The size of the node's pool `local`.
    pub pool_mib: Option<u64>,
    pub zone: Option<String>,
    pub arch: Option<String>,
    /// The node's trees outlive its keeper, until the next keeper kills them.
    pub weakly_fenced: bool,
    /// The node is left out until a `join` step.
    pub joins_late: bool,
    /// The node tries to join with the token of this other, and stays out if that has been used.
    pub token_of: Option<NodeName>,
    /// The node is a server that never votes.
    pub replicates: bool,
    /// The node is a server that only votes.
    pub witness: bool,
    /// The node can keep a copy of a mirrored volume.
    pub drbd: bool,
    /// The node has the ingress role, and listens for hostnames.
    pub ingress: bool,
    /// The node can lead the names of workloads to their instances, for its containers.
    pub serves_names: bool,
    /// The node's operator has configured a fence agent, and commands to reboot and to crash it.
    pub can_be_turned_off: bool,
    /// How long the machine takes to come back after it has been turned off.
    pub boot_time: Span,
    /// The machine has a watchdog, which resets it if it is not fed for this long.
    pub watchdog: Option<Span>,
    /// The level of the release that the machine has at first. That of `n1` is the first floor.
    pub level: u32,
}

impl Scenario {
    pub(crate) fn judges(&self, rule: Rule) -> bool {
        let always = [Rule::Expectation, Rule::Panic];
        self.rules.is_empty() || self.rules.contains(&rule) || always.contains(&rule)
    }

    /// A real node has a pool for its images' data unless it is told otherwise.
    pub(crate) fn give_pools(&mut self) {
        let mut resources = self.workloads.values().flat_map(|it| it.resource.values());
        let declares = self.workloads.values().any(|it| !it.declares.is_empty());
        if declares || resources.any(|resource| resource.image_volume) {
            for node in 0..self.node_count() {
                self.nodes.entry(node_name(node)).or_default().pool_mib.get_or_insert(100);
            }
        }
    }

    pub fn node_count(&self) -> usize {
        self.cluster.servers.saturating_add(self.cluster.workers)
    }

    pub(crate) fn node_index(&self, name: &str) -> Option<usize> {
        (0..self.node_count()).find(|&index| node_name(index).as_str() == name)
    }

    pub(crate) fn setup(&self, node: usize) -> NodeSetup {
        self.nodes.get(&node_name(node)).cloned().unwrap_or_default()
    }

    pub(crate) fn roles(&self, node: usize) -> Roles {
        let server = node < self.cluster.servers;
        let NodeSetup { witness, ingress, .. } = self.setup(node);
        Roles { server, worker: !witness && (!server || self.cluster.servers_work), ingress }
    }

    pub(crate) fn profile(&self, node: usize) -> Profile {
        let setup = self.setup(node);
        let address = SocketAddr::from(([192, 0, 2, node as u8 + 1], 7400));
        let mut profile =
            Profile::new(address, amounts(setup.cpu_millis, setup.memory_mib, setup.disk_mib));
        let gpu = |model| Gpu { vendor: "nvidia".to_owned(), model, memory: mebibytes(16_384) };
        let own = |size| (pool_name(false), pool(false, size));
        profile.overcommit.cpu_percent = setup.overcommit_percent;
        profile.gpus = setup.gpus.into_iter().map(gpu).collect();
        profile.pools.extend(setup.pool_mib.map(own));
        profile.labels.extend(setup.zone.map(|zone| (ZONE.to_owned(), zone)));
        profile.arch = setup.arch.unwrap_or(profile.arch);
        let listener = |port| setup.ingress.then_some(SocketAddr::new(address.ip(), port));
        profile.ingress = Listeners { http: listener(80), https: listener(443) };
        profile.release.level = setup.level;
        profile.weakly_fenced = setup.weakly_fenced;
        profile.drivers = DriverKind::iter().collect();
        if setup.can_be_turned_off {
            profile.machine_actions.insert(MonitorAction::Reboot, Command::Reboot.line());
            profile.machine_actions.insert(MonitorAction::Crash, Command::Crash.line());
        }
        profile
    }

    pub(crate) fn group(&self, tables: &[Name]) -> Group {
        let specs = tables.iter().map(|table| self.workloads[table].spec(table)).collect();
        let tables = tables.iter().map(|table| &self.workloads[table]);
        let declared = BTreeMap::from_iter(
            tables.flat_map(|table| table.declares.iter().map(move |name| (name, table))),
        );
        let volume = |(name, table): (&Name, &Workload)| DeclaredVolume {
            name: name.clone(),
            size: Some(mebibytes(table.declared_mib.unwrap_or(if table.mirrors {
                20
            } else {
                10
            }))),
            pool: None,
            mirror: table.mirrors,
        };
        Group { namespace: namespace(), specs, volumes: declared.into_iter().map(volume).collect() }
    }
}

impl Cluster {
    pub(crate) fn settings(&self) -> Settings {
        Settings {
            lease: self.lease.0,
            max_voters: self.max_voters,
            certificate_lifetime: self.certificate_lifetime.0,
        }
    }

    pub(crate) fn tuning(&self) -> Tuning {
        Tuning {
            compact_after_entries: self.compact_after_entries,
            keep_entries: self.keep_entries,
            snapshot_chunk_bytes: self.snapshot_chunk_bytes,
            updates_per_second: self.updates_per_second.get(),
            ..Tuning::default()
        }
    }
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            servers: 3,
            workers: 0,
            servers_work: true,
            lease: Span(DEFAULT_LEASE),
            max_voters: Settings::default().max_voters,
            certificate_lifetime: Span(Settings::default().certificate_lifetime),
            issued_for: Span(Duration::from_hours(90 * 24)),
            latency: Span::millis(3),
            encode: true,
            dials: false,
            compact_after_entries: 64,
            keep_entries: 16,
            snapshot_chunk_bytes: 1024,
            updates_per_second: Tuning::default()
                .updates_per_second
                .try_into()
                .expect("it is not 0"),
        }
    }
}

impl Default for NodeSetup {
    fn default() -> Self {
        Self {
            cpu_millis: 4000,
            memory_mib: 8192,
            disk_mib: 0,
            overcommit_percent: 100,
            gpus: Vec::new(),
            pool_mib: None,
            zone: None,
            arch: None,
            weakly_fenced: false,
            joins_late: false,
            token_of: None,
            replicates: false,
            witness: false,
            drbd: false,
            ingress: false,
            serves_names: false,
            watchdog: None,
            level: Level::CURRENT.number(),
            can_be_turned_off: false,
            boot_time: Span::millis(10_000),
        }
    }
}

pub(crate) fn node_name(index: usize) -> NodeName {
    format!("n{}", index + 1).parse().expect("a letter and a number make a name")
}

pub(crate) fn full_name(name: &Name) -> FullName {
    FullName { namespace: namespace(), name: name.clone() }
}

pub(crate) fn namespace() -> Name {
    "default".parse().expect("it is a name")
}

/// The one port of a workload that has a route.
pub(crate) fn public_port() -> Name {
    "public".parse().expect("it is a name")
}

pub(crate) fn pool_name(shared: bool) -> Name {
    if shared { "shared" } else { "local" }.parse().expect("it is a name")
}

pub(crate) fn mebibytes(count: u64) -> ByteCount {
    ByteCount(count.saturating_mul(1 << 20))
}

fn amounts(cpu_millis: u64, memory_mib: u64, disk_mib: u64) -> Amounts {
    Amounts { cpu: MilliCpu(cpu_millis), memory: mebibytes(memory_mib), disk: mebibytes(disk_mib) }
}

pub(crate) fn pool(shared: bool, size_mib: u64) -> Pool {
    let class = pool_name(shared);
    Pool { path: format!("/{class}"), class, size: mebibytes(size_mib) }
}
