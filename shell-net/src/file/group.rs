//! The one conversion from a document, whether it was TOML or JSON, to a checked [`Group`].
//!
//! A new key moves from `unsupported` to `known`, and gets a line in [`spec`].

use std::collections::BTreeMap;

use berth_core::name::{Name, NodeName};
use berth_core::placement::InvalidAmount;
use berth_core::workload::{
    Group, InvalidSpec, MAX_INSTANCES_PER_GROUP, OnDisconnect, Spec, Topology,
};
use serde_json::Value;

use super::default_namespace;
use super::field::{Field, InvalidDocument, Keys};
use crate::units::{parse_cpu, parse_duration, parse_memory};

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
    ],
    unsupported: &[
        "health",
        "image",
        "orchestrate",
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
    group.check().map_err(|refusal| root.refuse(refusal))?;
    Ok(group)
}

fn spec(name: Name, table: &Field) -> Result<Spec, InvalidDocument> {
    table.check_keys(&WORKLOAD)?;
    let mut topology = Topology::Failover;
    table.set("replicas", &mut topology, replicas)?;
    let mut spec = Spec::new(name, topology, Vec::new());
    let duration = |field: &Field| field.amount(parse_duration);

    table.set("nodes", &mut spec.nodes, nodes)?;
    table.set("replace_after", &mut spec.replace_after, duration)?;
    let template = &mut spec.template;
    table.set("command", &mut template.command, command)?;
    table.set("cpu", &mut template.demand.cpu, |field| field.amount(parse_cpu))?;
    table.set("memory", &mut template.demand.memory, |field| field.amount(parse_memory))?;
    table.set("env", &mut template.env, variables)?;
    table.set("on_disconnect", &mut template.on_disconnect, on_disconnect)?;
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
        _ => None,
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

fn nodes(field: &Field) -> Result<Vec<NodeName>, InvalidDocument> {
    // To the core an empty list means any node, which is the opposite of what it says here.
    Some(field.list(Field::name)?)
        .filter(|nodes| !nodes.is_empty())
        .ok_or_else(|| field.refuse("name at least one node, or leave `nodes` out to allow any"))
}

fn variables(field: &Field) -> Result<BTreeMap<String, String>, InvalidDocument> {
    field.entries()?.map(|(name, value)| Ok((name.to_owned(), value.text()?))).collect()
}

fn on_disconnect(field: &Field) -> Result<OnDisconnect, InvalidDocument> {
    match field.value.as_str() {
        Some("stop") => Ok(OnDisconnect::Stop),
        Some("keep") => Ok(OnDisconnect::Keep),
        _ => Err(field.refuse("expected \"stop\" or \"keep\"")),
    }
}
