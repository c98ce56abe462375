//! The one conversion from a document, whether it was TOML or JSON, to a checked [`Group`].
//!
//! A new key moves from `unsupported` to `known`, and gets a line in [`spec`] and in `diff`.

use berth_core::catalog::InvalidLabel;
use berth_core::name::Name;
use berth_core::placement::InvalidAmount;
use berth_core::workload::{
    Capped, Group, InvalidSpec, MAX_INSTANCES_PER_GROUP, OnDisconnect, Orchestrate, Spec, Topology,
    WorkloadRefusal,
};
use serde_json::Value;

use super::field::{Field, InvalidDocument, Keys};
use super::{default_namespace, placement};
use crate::units::{parse_cpu, parse_duration, parse_memory, parse_size};

pub(super) const ON_DISCONNECT: [(&str, OnDisconnect); 2] =
    [("stop", OnDisconnect::Stop), ("keep", OnDisconnect::Keep)];

const DOCUMENT: Keys = Keys { known: &["namespace", "workload"], unsupported: &[] };
const WORKLOAD: Keys = Keys {
    known: &[
        "command",
        "cpu",
        "memory",
        "env",
        "replicas",
        "on_disconnect",
        "nodes",
        "replace_after",
        "stop_timeout",
        "trust_lease",
        "disk",
        "gpus",
        "volumes",
        "labels",
        "node_labels",
        "os",
        "arch",
        "policy",
        "spread_over",
        "affinity",
        "anti_affinity",
        "priority",
        "orchestrate",
        "max_age",
        "idle_timeout",
        "on_expiry",
    ],
    unsupported: &[
        "health",
        "image",
        "parents",
        "pidfile",
        "ports",
        "resource",
        "schedule",
        "secrets",
        "time_zone",
    ],
};
const REPLICAS: Keys = Keys { known: &["min", "target", "max"], unsupported: &[] };

pub fn to_group(document: &Value) -> Result<Group, InvalidDocument> {
    let root = Field::root(document);
    root.check_keys(&DOCUMENT)?;
    let mut group = Group { namespace: default_namespace(), specs: Vec::new() };
    root.set("namespace", &mut group.namespace, Field::name)?;
    if let Some(workloads) = root.get("workload") {
        for (name, table) in workloads.entries()? {
            if !table.value.is_object() {
                return Err(table.refuse_key("a workload is a table with a name: [workload.NAME]"));
            }
            let name = name.parse().map_err(|error| table.refuse_key(error))?;
            group.specs.push(spec(name, &table)?);
        }
    }
    group.check().map_err(|refusal| {
        let culprit = || match &refusal {
            WorkloadRefusal::AffinityCycle(name) => {
                root.get("workload")?.get(name.as_str())?.get("affinity")
            }
            _ => None,
        };
        culprit().as_ref().unwrap_or(&root).refuse(&refusal)
    })?;
    Ok(group)
}

/// One workload's table, on its own.
pub fn to_spec(name: Name, table: &Value) -> Result<Spec, InvalidDocument> {
    spec(name, &Field::root(table))
}

fn spec(name: Name, table: &Field) -> Result<Spec, InvalidDocument> {
    table.check_keys(&WORKLOAD)?;
    let mut topology = Topology::Failover;
    table.set("replicas", &mut topology, replicas)?;
    let mut spec = Spec::new(name, topology, Vec::new());
    let duration = |field: &Field| field.amount(parse_duration);

    placement::read(table, &mut spec)?;
    table.set("labels", &mut spec.labels, Field::texts)?;
    table.set("replace_after", &mut spec.replace_after, duration)?;
    let template = &mut spec.template;
    table.set("command", &mut template.command, command)?;
    table.set("cpu", &mut template.demand.cpu, |field| field.amount(parse_cpu))?;
    table.set("memory", &mut template.demand.memory, |field| field.amount(parse_memory))?;
    table.set("disk", &mut template.demand.disk, |field| field.amount(parse_size))?;
    template.capped =
        Capped { cpu: table.get("cpu").is_some(), memory: table.get("memory").is_some() };
    table.set("env", &mut template.env, Field::texts)?;
    if spec.orchestrate != Orchestrate::Ha {
        template.on_disconnect = OnDisconnect::Keep;
    }
    table
        .set("on_disconnect", &mut template.on_disconnect, |field| field.choice(&ON_DISCONNECT))?;
    table.set("stop_timeout", &mut template.stop_timeout, duration)?;
    table.set("trust_lease", &mut template.trust_lease, Field::flag)?;

    spec.check().map_err(|cause| match culprit(table, &cause) {
        Some(field) => field.refuse(cause),
        None => table.refuse_key(cause),
    })?;
    Ok(spec)
}

fn culprit<'a>(table: &Field<'a>, cause: &InvalidSpec) -> Option<Field<'a>> {
    match cause {
        InvalidSpec::NoCommand | InvalidSpec::NulInCommand => table.get("command"),
        InvalidSpec::Variable(name) => table.get("env")?.get(name),
        InvalidSpec::Amount(InvalidAmount::Cpu(_)) => table.get("cpu"),
        InvalidSpec::Amount(InvalidAmount::Memory(_)) => table.get("memory"),
        InvalidSpec::Replicas => table.get("replicas"),
        InvalidSpec::RepeatedNode(_) => table.get("nodes"),
        InvalidSpec::ReplaceAfter => table.get("replace_after"),
        InvalidSpec::StopTimeout => table.get("stop_timeout"),
        InvalidSpec::Amount(InvalidAmount::Disk(_)) => table.get("disk"),
        InvalidSpec::Amount(InvalidAmount::Gpus) => {
            table.get("gpus").map(|gpus| gpus.get("count").unwrap_or(gpus))
        }
        InvalidSpec::Labels(cause) => label(table.get("labels")?, cause),
        InvalidSpec::NodeLabels(cause) => label(table.get("node_labels")?, cause),
        InvalidSpec::SpreadOver(_) => table.get("spread_over"),
        InvalidSpec::FencedWithoutHa => table.get("on_disconnect"),
        InvalidSpec::OrderWithoutNodes => table.get("policy"),
        InvalidSpec::Affinity(_) => table.get("affinity"),
        InvalidSpec::RepeatedVolume(_) => table.get("volumes"),
        InvalidSpec::ListTooLong(key) => table.get(key),
        InvalidSpec::MaxAge => table.get("max_age"),
        InvalidSpec::IdleTimeout => table.get("idle_timeout"),
        InvalidSpec::TooLarge | InvalidSpec::Amount(InvalidAmount::Storage(_)) => None,
    }
}

fn label<'a>(labels: Field<'a>, cause: &InvalidLabel) -> Option<Field<'a>> {
    match cause {
        InvalidLabel::Key(key) | InvalidLabel::Value(key) => labels.get(key).or(Some(labels)),
        InvalidLabel::TooMany => Some(labels),
    }
}

fn command(field: &Field) -> Result<Vec<String>, InvalidDocument> {
    if field.value.is_string() {
        return Err(field.refuse(
            "a command is a list of arguments and passes through no shell: write \
             [\"program\", \"argument\"], or [\"sh\", \"-c\", \"...\"]",
        ));
    }
    field.list(Field::text)
}

fn replicas(field: &Field) -> Result<Topology, InvalidDocument> {
    let count = |field: &Field| field.count(MAX_INSTANCES_PER_GROUP);
    if !field.value.is_object() {
        return count(field).map(Topology::replicas);
    }
    field.check_keys(&REPLICAS)?;
    let target = count(&field.get("target").ok_or_else(|| field.refuse("`target` is missing"))?)?;
    let (mut min, mut max) = (target, target);
    field.set("min", &mut min, count)?;
    field.set("max", &mut max, count)?;
    Ok(Topology::Flex { min, target, max })
}
