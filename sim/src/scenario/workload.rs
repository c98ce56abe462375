//! A `[workload]` table, and the spec that a client makes of it.

use std::collections::BTreeMap;

use berth_core::model::spec::{
    APP_LABEL, Adoption, Capped, Expiry, Expose, Finder, IpRequest, Job, MonitorAction,
    OnDisconnect, OnExpiry, Protocol, Recovery, Route, Spec, Template, Topology, Update, VolumeUse,
};
use berth_core::model::{GpuDemand, Name, NodeName, PathPrefix, Policy, Site, spec};
use serde::{Deserialize, Serialize};

use super::resource::schedule;
use super::{Command, HealthCheck, Resource, Scenario, Span, ZONE, amounts};

/// The label that names a spec's table.
pub(crate) const TABLE: &str = "table";
/// The variable that tells a simulated program which version it is.
pub(crate) const BUILD: &str = "BUILD";
pub(crate) const SECRET: &str = "SECRET";
/// This suffix on a table's name stands for the table as adoption leaves it.
pub(crate) const ADOPTED: &str = " adopted";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workload {
    /// The name in the cluster, if not the table's. This is how one workload has several versions.
    pub name: Option<Name>,
    /// The version of the workload's programs, if not the table's name. A change of it replaces
    /// instances.
    pub build: Option<Name>,
    pub app: Option<Name>,
    pub replicas: Option<u32>,
    /// The workload runs on every node that suits it.
    pub every_node: bool,
    /// The least and the most replicas, if not `replicas`.
    pub range: Option<[u32; 2]>,
    pub fenced: Option<bool>,
    pub orchestrate: Orchestrate,
    pub disabled: bool,
    pub priority: i32,
    pub cpu_millis: Option<u64>,
    pub memory_mib: Option<u64>,
    pub disk_mib: u64,
    pub gpu_thousandths: Option<u32>,
    pub gpu_models: Vec<String>,
    pub nodes: Vec<NodeName>,
    pub drp_nodes: Vec<NodeName>,
    pub zone: Option<String>,
    pub arch: Option<String>,
    pub policy: Option<Policy>,
    pub affinity: Vec<Name>,
    pub anti_affinity: Vec<Name>,
    pub parents: Vec<Name>,
    pub children: Vec<Name>,
    /// The volumes that the workload writes to. `reads` has those that it only reads.
    pub writes: Vec<Name>,
    pub reads: Vec<Name>,
    /// The volumes that its file declares, their size, and whether they are mirrored.
    pub declares: Vec<Name>,
    pub declared_mib: Option<u64>,
    pub mirrors: bool,
    /// Its programs keep adding to the first volume that it `writes`, and wait for each write.
    pub records: bool,
    /// The workload has this secret as a variable.
    pub secret: Option<Name>,
    pub replace_after: Option<Span>,
    pub ignores_sigterm: bool,
    pub max_age: Option<Span>,
    pub idle_timeout: Option<Span>,
    pub deleted_on_expiry: bool,
    pub sleeps: bool,
    /// Its one resource is a sandbox. That needs `cpu_millis`, `memory_mib` and `disk_mib`.
    pub sandbox: bool,
    /// The workload is a job, whose processes end after this long.
    pub runs_for: Option<Span>,
    pub schedule: Option<String>,
    pub time_zone: Option<String>,
    pub batch: Option<u32>,
    pub canaries: u32,
    pub canary_for: Option<Span>,
    pub healthy_after: Option<Span>,
    pub deadline: Option<Span>,
    pub auto_rollback: Option<bool>,
    pub pre_monitor_action: bool,
    pub monitor_action: Option<MonitorAction>,
    pub fallback: Option<MonitorAction>,
    pub stonith: bool,
    pub trust_lease: bool,
    /// A census can find the workload's one process. What clients see of such a workload is left
    /// out of the history.
    pub pidfile: bool,
    /// These five keys make the route to the workload's one public port. With `hostnames`, its
    /// `secret` is also its certificate.
    pub hostnames: Vec<Site>,
    pub paths: Vec<PathPrefix>,
    pub expose: bool,
    pub ip_port: Option<u16>,
    pub sharing_key: Option<Name>,
    /// These three keys are for the one process that the workload has if it lists no resource.
    pub health: Option<HealthCheck>,
    pub restarts: Option<u32>,
    pub stop_timeout: Option<Span>,
    pub resource: BTreeMap<Name, Resource>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Orchestrate {
    #[default]
    Ha,
    Start,
    No,
}

impl Workload {
    pub(crate) fn is_fenced(&self) -> bool {
        self.fenced.unwrap_or(
            self.replicas.is_none() && !self.every_node && self.orchestrate == Orchestrate::Ha,
        )
    }

    pub(crate) fn resources(&self) -> BTreeMap<Name, Resource> {
        let Self { health, restarts, stop_timeout, .. } = *self;
        let main = Resource { health, restarts, stop_timeout, ..Resource::default() };
        match self.resource.is_empty() {
            true => [("main".parse().expect("it is a name"), main)].into(),
            false => self.resource.clone(),
        }
    }

    pub(crate) fn spec(&self, table: &Name) -> Spec {
        let name = self.name.as_ref().unwrap_or(table).clone();
        let usual = if self.every_node { Topology::EveryNode } else { Topology::Failover };
        let topology = self.replicas.map_or(usual, |target| {
            let [min, max] = self.range.unwrap_or([target; 2]);
            Topology::Flex { min, target, max }
        });
        let plain = Spec::new(name, topology, Vec::new());
        let time_zone = self.time_zone.as_deref();
        let schedule = self.schedule.as_ref().map(|cron| schedule(cron, time_zone));
        Spec {
            labels: [(TABLE, Some(table)), (APP_LABEL, self.app.as_ref())]
                .into_iter()
                .filter_map(|(key, value)| Some((key.to_owned(), value?.to_string())))
                .collect(),
            orchestrate: match self.orchestrate {
                Orchestrate::Ha => spec::Orchestrate::Ha,
                Orchestrate::Start => spec::Orchestrate::Start,
                Orchestrate::No => spec::Orchestrate::No,
            },
            priority: self.priority,
            nodes: self.nodes.clone(),
            drp_nodes: self.drp_nodes.clone(),
            node_labels: self.zone.iter().map(|zone| (ZONE.to_owned(), zone.clone())).collect(),
            arch: self.arch.clone(),
            policy: self.policy,
            replace_after: self.replace_after.map_or(plain.replace_after, |span| span.0),
            expiry: Expiry {
                max_age: self.max_age.map(|span| span.0),
                idle_timeout: self.idle_timeout.map(|span| span.0),
                then: match (self.deleted_on_expiry, self.sleeps) {
                    (true, _) => OnExpiry::Delete,
                    (false, true) => OnExpiry::Sleep,
                    (false, false) => OnExpiry::Stop,
                },
            },
            disabled: self.disabled,
            parents: self.parents.clone(),
            children: self.children.clone(),
            job: self.runs_for.map(|_| Job { schedule }),
            update: self.update(),
            adoption: self.adoption(),
            routes: self.route().map(|route| (super::public_port(), route)).into_iter().collect(),
            recovery: Recovery {
                pre_monitor_action: self
                    .pre_monitor_action
                    .then(|| Command::PreMonitorAction.line()),
                monitor_action: self.monitor_action,
                fallback: self.fallback,
                stonith: self.stonith,
            },
            template: self.template(table, plain.template.clone()),
            ..plain
        }
    }

    pub(crate) fn route(&self) -> Option<Route> {
        let route = Route {
            protocol: Protocol::Http,
            hostnames: self.hostnames.iter().cloned().collect(),
            paths: self.paths.iter().cloned().collect(),
            certificate: self.secret.clone().filter(|_| !self.hostnames.is_empty()),
            expose: self.expose.then_some(Expose::AnyPort),
            ip: self.ip_port.map(|port| IpRequest {
                pool: None,
                port,
                sharing_key: self.sharing_key.clone(),
            }),
            ..Route::default()
        };
        (!route.is_idle()).then_some(route)
    }

    fn adoption(&self) -> Adoption {
        let finder =
            |id| (id, Finder::Pidfile { path: "/run/service.pid".to_owned(), program: None });
        Adoption {
            finders: self.resources().into_keys().filter(|_| self.pidfile).map(finder).collect(),
            disconnect_given: self.pidfile && self.fenced.is_some(),
        }
    }

    fn update(&self) -> Update {
        let plain = Update::default();
        Update {
            batch: self.batch.unwrap_or(plain.batch),
            canaries: self.canaries,
            canary_for: self.canary_for.map_or(plain.canary_for, |span| span.0),
            healthy_after: self.healthy_after.map_or(plain.healthy_after, |span| span.0),
            deadline: self.deadline.map_or(plain.deadline, |span| span.0),
            auto_rollback: self.auto_rollback.unwrap_or(plain.auto_rollback),
        }
    }

    fn template(&self, table: &Name, plain: Template) -> Template {
        let resources: Vec<_> = self
            .resources()
            .iter()
            .map(|(id, one)| one.spec(self.name.as_ref().unwrap_or(table), id))
            .map(|one| spec::Resource { sandbox: self.sandbox.then(Default::default), ..one })
            .collect();
        let ports = resources.iter().filter_map(|resource| resource.health.as_ref()?.port());
        let used = |names: &[Name], read_only| -> Vec<_> {
            names.iter().map(|name| VolumeUse { name: name.clone(), read_only }).collect()
        };
        let (cpu, memory) = (self.cpu_millis, self.memory_mib);
        Template {
            env: [(BUILD.to_owned(), self.build.as_ref().unwrap_or(table).to_string())].into(),
            secrets: self.secret.iter().map(|name| (SECRET.to_owned(), name.clone())).collect(),
            ports: ports
                .cloned()
                .chain(self.route().map(|_| super::public_port()))
                .map(|port| (port, None))
                .collect(),
            demand: amounts(cpu.unwrap_or(100), memory.unwrap_or(64), self.disk_mib),
            capped: Capped { cpu: cpu.is_some(), memory: memory.is_some() },
            gpu: (self.gpu_thousandths).map(|count| GpuDemand {
                models: self.gpu_models.clone(),
                ..GpuDemand::new(count)
            }),
            volumes: [used(&self.writes, false), used(&self.reads, true)].concat(),
            affinity: self.affinity.clone(),
            anti_affinity: self.anti_affinity.clone(),
            on_disconnect: if self.is_fenced() { OnDisconnect::Stop } else { OnDisconnect::Keep },
            resources,
            trust_lease: self.trust_lease,
            ..plain
        }
    }
}

/// What a client asked for, which a checker trusts over the cluster's copy of it.
pub(crate) struct Written {
    pub table: Workload,
    pub resources: BTreeMap<Name, Resource>,
    pub spec: Spec,
}

impl Written {
    pub(crate) fn keeps_image_data(&self) -> bool {
        self.resources.values().any(|it| it.image_volume)
    }
}

impl Scenario {
    pub(crate) fn written(&self) -> impl Iterator<Item = (String, Written)> {
        self.workloads.iter().flat_map(|(name, table)| {
            let adopted = (table.pidfile && table.fenced.is_none())
                .then(|| (ADOPTED, Workload { fenced: Some(false), ..table.clone() }));
            adopted.into_iter().chain([("", table.clone())]).map(move |(suffix, table)| {
                let (resources, spec) = (table.resources(), table.spec(name));
                (format!("{name}{suffix}"), Written { table, resources, spec })
            })
        })
    }
}

pub(crate) fn table_of(stored: &Spec) -> &str {
    &stored.labels[TABLE]
}
