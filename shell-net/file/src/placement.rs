//! The keys that say where a workload may run, on what, and for how long.

use berth_core::model::spec::{OnExpiry, Orchestrate, Spec, VolumeUse};
use berth_core::model::{GpuDemand, InvalidAmount, NodeName, WHOLE_GPU};

use super::field::{Field, Read};
use crate::units::parse_size;

pub(super) const ORCHESTRATE: [(&str, Orchestrate); 3] =
    [("ha", Orchestrate::Ha), ("start", Orchestrate::Start), ("no", Orchestrate::No)];
pub(super) const ON_EXPIRY: [(&str, OnExpiry); 2] =
    [("stop", OnExpiry::Stop), ("delete", OnExpiry::Delete)];

pub(super) const KEYS: &[&str] = &[
    "nodes",
    "drp_nodes",
    "stage",
    "node_labels",
    "os",
    "arch",
    "policy",
    "spread_over",
    "priority",
    "orchestrate",
    "max_age",
    "idle_timeout",
    "on_expiry",
    "gpus",
    "volumes",
    "affinity",
    "anti_affinity",
];
const GPUS: &[&str] = &["count", "models", "vendor", "memory"];
const VOLUME: &[&str] = &["name", "read_only"];

pub(super) fn read(table: &Field, spec: &mut Spec) -> Read<()> {
    table.set("nodes", &mut spec.nodes, nodes)?;
    table.set("drp_nodes", &mut spec.drp_nodes, |field| field.list(Field::name))?;
    table.set("stage", &mut spec.stage, |field| field.name().map(Some))?;
    table.set("node_labels", &mut spec.node_labels, Field::texts)?;
    table.set("os", &mut spec.os, |field| Ok(Some(word(field)?.to_lowercase())))?;
    table.set("arch", &mut spec.arch, |field| arch(field).map(Some))?;
    table.set("policy", &mut spec.policy, |field| field.variant().map(Some))?;
    table.set("spread_over", &mut spec.spread_over, Field::text)?;
    table.set("priority", &mut spec.priority, Field::integer)?;
    table.set("orchestrate", &mut spec.orchestrate, |field| field.choice(&ORCHESTRATE))?;

    let (expiry, span) = (&mut spec.expiry, |field: &Field| field.duration().map(Some));
    table.set("max_age", &mut expiry.max_age, span)?;
    table.set("idle_timeout", &mut expiry.idle_timeout, span)?;
    table.set("on_expiry", &mut expiry.then, |field| field.choice(&ON_EXPIRY))?;

    let template = &mut spec.template;
    table.set("gpus", &mut template.gpu, |field| gpus(field).map(Some))?;
    table.set("volumes", &mut template.volumes, |field| field.list(volume))?;
    table.set("affinity", &mut template.affinity, |field| field.list(Field::name))?;
    table.set("anti_affinity", &mut template.anti_affinity, |field| field.list(Field::name))
}

fn nodes(field: &Field) -> Read<Vec<NodeName>> {
    // To the core an empty list means any node, which is the opposite of what it says here.
    Some(field.list(Field::name)?)
        .filter(|nodes| !nodes.is_empty())
        .ok_or_else(|| field.refuse("name at least one node, or leave `nodes` out to allow any"))
}

fn word(field: &Field) -> Read<String> {
    Some(field.text()?.trim().to_owned())
        .filter(|word| !word.is_empty())
        .ok_or_else(|| field.refuse("it cannot be empty"))
}

fn arch(field: &Field) -> Read<String> {
    Ok(match word(field)?.to_lowercase().as_str() {
        "amd64" => "x86_64".to_owned(),
        "arm64" => "aarch64".to_owned(),
        other => other.to_owned(),
    })
}

fn gpus(field: &Field) -> Read<GpuDemand> {
    if !field.value.is_object() {
        return field.amount(parse_gpus).map(GpuDemand::new);
    }
    field.check_keys(GPUS)?;
    let mut demand = GpuDemand::new(WHOLE_GPU.into());
    field.set("count", &mut demand.thousandths, |count| count.amount(parse_gpus))?;
    field.set("models", &mut demand.models, |models| {
        Some(models.list(word)?).filter(|models| !models.is_empty()).ok_or_else(|| {
            models.refuse("name at least one model, or leave `models` out to allow any")
        })
    })?;
    field.set("vendor", &mut demand.vendor, |vendor| word(vendor).map(Some))?;
    field.set("memory", &mut demand.min_memory, |memory| memory.amount(parse_size))?;
    Ok(demand)
}

/// In thousandths. The core checks the range, and a number out of `u32`'s is cut to one out of it.
fn parse_gpus(text: &str) -> Result<u32, InvalidAmount> {
    let count: f64 = text.trim().parse().map_err(|_| InvalidAmount::Gpus)?;
    let thousandths = count * f64::from(WHOLE_GPU);
    let whole = (thousandths - thousandths.round()).abs() < 1e-6;
    whole.then_some(thousandths.round() as u32).ok_or(InvalidAmount::Gpus)
}

fn volume(field: &Field) -> Read<VolumeUse> {
    if !field.value.is_object() {
        return Ok(VolumeUse { name: field.name()?, read_only: false });
    }
    field.check_keys(VOLUME)?;
    let name = field.require("name")?.name()?;
    let mut used = VolumeUse { name, read_only: false };
    field.set("read_only", &mut used.read_only, Field::flag)?;
    Ok(used)
}
