//! A `[workload]` table, and the spec that a client makes of it.

use berth_core::name::{Name, NodeName};
use berth_core::placement::{GpuDemand, Policy};
use berth_core::workload::{
    Capped, Expiry, OnDisconnect, OnExpiry, Orchestrate, Spec, Topology, VolumeUse,
};
use serde::{Deserialize, Serialize};

use super::{IGNORE_SIGTERM, Scenario, Span, ZONE, amounts};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workload {
    /// The name in the cluster, if not the table's. This is how one workload has several versions.
    pub name: Option<Name>,
    pub replicas: Option<u32>,
    pub fenced: Option<bool>,
    /// It does not move when its node is lost.
    pub stays: bool,
    pub priority: i32,
    pub cpu_millis: Option<u64>,
    pub memory_mib: Option<u64>,
    pub disk_mib: u64,
    pub gpu_thousandths: Option<u32>,
    pub gpu_models: Vec<String>,
    pub nodes: Vec<NodeName>,
    pub zone: Option<String>,
    pub arch: Option<String>,
    pub policy: Option<Policy>,
    pub affinity: Vec<Name>,
    pub anti_affinity: Vec<Name>,
    /// Volumes.
    pub writes: Vec<Name>,
    pub reads: Vec<Name>,
    pub replace_after: Option<Span>,
    pub stop_timeout: Option<Span>,
    pub ignores_sigterm: bool,
    pub max_age: Option<Span>,
    pub idle_timeout: Option<Span>,
    pub deleted_on_expiry: bool,
}

impl Workload {
    pub(crate) fn spec(&self, table: &Name) -> Spec {
        let name = self.name.as_ref().unwrap_or(table).clone();
        let topology = self.replicas.map_or(Topology::Failover, Topology::replicas);
        let mut command = vec!["serve".to_owned(), table.to_string()];
        command.extend(self.ignores_sigterm.then(|| IGNORE_SIGTERM.to_owned()));
        let mut spec = Spec::new(name, topology, command);
        spec.orchestrate = if self.stays { Orchestrate::No } else { Orchestrate::Ha };
        spec.priority = self.priority;
        spec.nodes = self.nodes.clone();
        spec.node_labels.extend(self.zone.clone().map(|zone| (ZONE.to_owned(), zone)));
        spec.arch = self.arch.clone();
        spec.policy = self.policy;
        spec.replace_after = self.replace_after.map_or(spec.replace_after, |span| span.0);
        spec.expiry = Expiry {
            max_age: self.max_age.map(|span| span.0),
            idle_timeout: self.idle_timeout.map(|span| span.0),
            then: if self.deleted_on_expiry { OnExpiry::Delete } else { OnExpiry::Stop },
        };

        let template = &mut spec.template;
        template.demand =
            amounts(self.cpu_millis.unwrap_or(100), self.memory_mib.unwrap_or(64), self.disk_mib);
        template.capped =
            Capped { cpu: self.cpu_millis.is_some(), memory: self.memory_mib.is_some() };
        template.gpu = (self.gpu_thousandths)
            .map(|count| GpuDemand { models: self.gpu_models.clone(), ..GpuDemand::new(count) });
        template.affinity = self.affinity.clone();
        template.anti_affinity = self.anti_affinity.clone();
        for (names, read_only) in [(&self.writes, false), (&self.reads, true)] {
            template
                .volumes
                .extend(names.iter().map(|name| VolumeUse { name: name.clone(), read_only }));
        }
        template.stop_timeout = self.stop_timeout.map_or(template.stop_timeout, |span| span.0);
        if let Some(fenced) = self.fenced.or(self.stays.then_some(false)) {
            template.on_disconnect = if fenced { OnDisconnect::Stop } else { OnDisconnect::Keep };
        }
        spec
    }
}

impl Scenario {
    /// What the client asked for, which a checker trusts over the cluster's copy of it. The table's
    /// name rides in the command.
    pub(crate) fn as_written(&self, stored: &Spec) -> Spec {
        let table = stored.template.command.get(1).and_then(|table| table.parse().ok());
        let written = table.and_then(|table: Name| Some(self.workloads.get(&table)?.spec(&table)));
        Spec { topology: stored.topology, ..written.unwrap_or_else(|| stored.clone()) }
    }
}
