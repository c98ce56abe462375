//! The one conversion from a document, whether it was TOML or JSON, to a checked [`Group`].
//!
//! A new key joins those of the module that reads it, and gets a line in `spell`.

use berth_core::model::spec::{
    Capped, DEFAULT_DEMAND, Group, MAX_INSTANCES_PER_GROUP, OnDisconnect, Orchestrate, Spec,
    Template, Topology,
};
use berth_core::model::{Amounts, Name};
use serde_json::Value;

use super::culprit::{blame_group, blame_spec};
use super::field::{Field, InvalidDocument, Read};
use super::{backfill, conduct, default_namespace, files, placement, port, resource, route};
use crate::units::{parse_cpu, parse_memory, parse_size};

pub(super) const ON_DISCONNECT: [(&str, OnDisconnect); 2] =
    [("stop", OnDisconnect::Stop), ("keep", OnDisconnect::Keep)];

const DOCUMENT: &[&str] = &["namespace", "workload"];
const KEYS: &[&str] = &[
    "resource",
    "cpu",
    "memory",
    "disk",
    "env",
    "secrets",
    "ports",
    "files",
    "replicas",
    "labels",
    "on_disconnect",
    "replace_after",
    "trust_lease",
];

const REPLICAS: &[&str] = &["min", "target", "max"];

pub fn to_group(document: &Value) -> Result<Group, InvalidDocument> {
    let root = Field::root(document);
    root.check_keys(DOCUMENT)?;
    let mut group = Group { namespace: default_namespace(), specs: Vec::new() };
    root.set("namespace", &mut group.namespace, Field::name)?;
    if let Some(workloads) = root.get("workload") {
        for (name, table) in workloads.named_tables("a workload", "[workload.NAME]")? {
            group.specs.push(spec(name, &table)?);
        }
    }
    group.check().map_err(|refusal| blame_group(&root, &refusal))?;
    Ok(group)
}

/// One workload's table, on its own.
pub fn to_spec(name: Name, table: &Value) -> Result<Spec, InvalidDocument> {
    spec(name, &Field::root(table))
}

/// Every key of a workload's table.
pub(super) fn keys() -> Vec<&'static str> {
    [resource::SHORT_KEYS, KEYS, conduct::KEYS, placement::KEYS].concat()
}

/// From the amounts in the table of a workload, or of a standby resource.
pub(super) fn demand(table: &Field) -> Read<(Amounts, Capped)> {
    let mut demand = DEFAULT_DEMAND;
    table.set("cpu", &mut demand.cpu, |field| field.amount(parse_cpu))?;
    table.set("memory", &mut demand.memory, |field| field.amount(parse_memory))?;
    table.set("disk", &mut demand.disk, |field| field.amount(parse_size))?;
    Ok((demand, Capped { cpu: table.get("cpu").is_some(), memory: table.get("memory").is_some() }))
}

fn spec(name: Name, table: &Field) -> Read<Spec> {
    check_keys(table)?;
    let mut topology = Topology::Failover;
    table.set("replicas", &mut topology, replicas)?;
    let mut spec = Spec::new(name, topology, Vec::new());

    placement::read(table, &mut spec)?;
    table.set("labels", &mut spec.labels, Field::texts)?;
    table.set("replace_after", &mut spec.replace_after, Field::duration)?;
    conduct::read(table, &mut spec)?;
    let template = &mut spec.template;
    (template.demand, template.capped) = demand(table)?;
    table.set("env", &mut template.env, Field::texts)?;
    table.set("ports", &mut template.ports, port::names)?;
    table.set("secrets", &mut template.secrets, |field| {
        field
            .entries()?
            .map(|(variable, secret)| Ok((variable.to_owned(), secret.name()?)))
            .collect()
    })?;
    table.set("files", &mut template.files, files::read)?;
    if spec.orchestrate != Orchestrate::Ha {
        template.on_disconnect = OnDisconnect::Keep;
    }
    table
        .set("on_disconnect", &mut template.on_disconnect, |field| field.choice(&ON_DISCONNECT))?;
    table.set("trust_lease", &mut template.trust_lease, Field::flag)?;
    spec.template.resources = resource::read(table, &spec)?;
    let Template { ports, resources, .. } = &mut spec.template;
    for (name, number) in ports {
        let keys = table.at(&["ports", name.as_str()]).expect("it was read from there");
        *number = port::publish(name.as_str(), &keys, resources)?;
        spec.routes.extend(route::read(&keys)?.map(|route| (name.clone(), route)));
    }

    backfill::read(table, &mut spec)?;
    spec.check().map_err(|cause| blame_spec(table, &cause))?;
    Ok(spec)
}

fn check_keys(table: &Field) -> Read<()> {
    let known = keys();
    table.check_keys(&known).or_else(|unknown| {
        let mut misplaced = resource::KEYS.clone();
        // A lone `volume` is more likely a slip for `volumes`.
        misplaced.retain(|key| !known.contains(key) && *key != "volume");
        let cause = "this is a key of a resource's table: [workload.NAME.resource.ID]";
        table.forbid(&misplaced, cause).and(Err(unknown))
    })
}

fn replicas(field: &Field) -> Read<Topology> {
    let count = |field: &Field| field.count(MAX_INSTANCES_PER_GROUP);
    if !field.value.is_object() {
        return count(field).map(Topology::replicas);
    }
    field.check_keys(REPLICAS)?;
    let target = count(&field.require("target")?)?;
    let (mut min, mut max) = (target, target);
    field.set("min", &mut min, count)?;
    field.set("max", &mut max, count)?;
    Ok(Topology::Flex { min, target, max })
}
