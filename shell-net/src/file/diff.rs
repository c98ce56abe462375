//! The difference between two specs, key by key, in spellings that a file would take back exactly.

use std::collections::BTreeSet;

use berth_core::placement::{ByteCount, GpuDemand, WHOLE_GPU};
use berth_core::workload::{Spec, Template, Topology, VolumeUse};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::group::ON_DISCONNECT;
use super::placement::{ON_EXPIRY, ORCHESTRATE};
use crate::units::format_duration;

/// Those whose entries are compared one by one.
const OPEN_TABLES: [&str; 3] = ["env", "labels", "node_labels"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyChange {
    /// Such as `cpu` or `env.MODE`.
    pub key: String,
    /// Null where the key is not set.
    pub from: Value,
    pub to: Value,
}

/// Without `old`, what `new` sets to other than the default.
pub fn diff(old: Option<&Spec>, new: &Spec) -> Vec<KeyChange> {
    let blank = Spec::new(new.name.clone(), Topology::Failover, Vec::new());
    let mut changes = Vec::new();
    compare("", &spell(old.unwrap_or(&blank)), &spell(new), &mut changes);
    changes.iter_mut().filter(|_| old.is_none()).for_each(|change| change.from = Value::Null);
    changes
}

/// Its table in a file. It takes the spec apart, so that a new field cannot be forgotten.
pub(super) fn spell(spec: &Spec) -> Value {
    let Spec {
        name: _,
        labels,
        topology,
        orchestrate,
        priority,
        nodes,
        node_labels,
        os,
        arch,
        policy,
        spread_over,
        replace_after,
        expiry,
        template,
    } = spec;
    let mut table = set_keys(json!({
        "labels": labels,
        "replicas": match *topology {
            Topology::Failover => Value::Null,
            Topology::Flex { min, max, .. } if min == max => json!(min),
            Topology::Flex { min, target, max } => json!({ "min": min, "target": target, "max": max }),
        },
        "orchestrate": word(&ORCHESTRATE, orchestrate),
        "priority": priority,
        "nodes": nodes,
        "node_labels": node_labels,
        "os": os,
        "arch": arch,
        "policy": policy.map(<&str>::from),
        "spread_over": spread_over,
        "replace_after": format_duration(*replace_after),
        "max_age": expiry.max_age.map(format_duration),
        "idle_timeout": expiry.idle_timeout.map(format_duration),
        "on_expiry": word(&ON_EXPIRY, &expiry.then),
    }));
    table.extend(spell_template(template));
    table.into()
}

fn spell_template(template: &Template) -> Map<String, Value> {
    let Template {
        command,
        env,
        demand,
        capped,
        gpu,
        volumes,
        affinity,
        anti_affinity,
        on_disconnect,
        trust_lease,
        stop_timeout,
    } = template;
    let volume = |VolumeUse { name, read_only }: &VolumeUse| match read_only {
        true => json!({ "name": name, "read_only": true }),
        false => json!(name),
    };
    let cpu = match demand.cpu.0 % 1000 {
        0 => json!(demand.cpu.0 / 1000),
        _ => json!(demand.cpu.to_string()),
    };
    set_keys(json!({
        "command": command,
        "env": env,
        "cpu": capped.cpu.then_some(cpu),
        "memory": size(demand.memory).filter(|_| capped.memory),
        "disk": size(demand.disk),
        "gpus": gpu.as_ref().map(gpus),
        "volumes": volumes.iter().map(volume).collect::<Value>(),
        "affinity": affinity,
        "anti_affinity": anti_affinity,
        "on_disconnect": word(&ON_DISCONNECT, on_disconnect),
        "trust_lease": trust_lease,
        "stop_timeout": format_duration(*stop_timeout),
    }))
}

fn compare(prefix: &str, old: &Value, new: &Value, changes: &mut Vec<KeyChange>) {
    let tables = [old, new].into_iter().filter_map(Value::as_object);
    for key in tables.flat_map(Map::keys).collect::<BTreeSet<_>>() {
        let (from, to) = (&old[key], &new[key]);
        if prefix.is_empty() && OPEN_TABLES.contains(&key.as_str()) {
            compare(&format!("{key}."), from, to, changes);
        } else if from != to {
            let bare = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            let key =
                if bare { format!("{prefix}{key}") } else { format!("{prefix}{}", json!(key)) };
            changes.push(KeyChange { key, from: from.clone(), to: to.clone() });
        }
    }
}

fn gpus(GpuDemand { thousandths, models, vendor, min_memory }: &GpuDemand) -> Value {
    let count = match thousandths / u32::from(WHOLE_GPU) {
        0 => json!(f64::from(*thousandths) / f64::from(WHOLE_GPU)),
        whole => json!(whole),
    };
    let memory = size(*min_memory);
    let table =
        set_keys(json!({ "count": count, "models": models, "vendor": vendor, "memory": memory }));
    if table.len() == 1 { count } else { table.into() }
}

/// In the largest unit of which it is a whole number. `None` for nothing.
fn size(ByteCount(bytes): ByteCount) -> Option<String> {
    let units = ["K", "M", "G", "T"].into_iter().zip(1..).flat_map(|(prefix, power)| {
        [(1000u64.pow(power), format!("{prefix}B")), (1024u64.pow(power), format!("{prefix}iB"))]
    });
    let whole = units.filter(|(unit, _)| bytes % unit == 0).last();
    let (unit, name) = whole.unwrap_or((1, "B".to_owned()));
    (bytes > 0).then(|| format!("{}{name}", bytes / unit))
}

fn word<T: PartialEq>(words: &[(&'static str, T)], value: &T) -> &'static str {
    words.iter().find(|(_, meant)| meant == value).expect("every value has its word").0
}

fn set_keys(table: Value) -> Map<String, Value> {
    let entries = table.as_object().into_iter().flatten();
    let set = entries.filter(|(_, value)| !value.is_null() && **value != json!([]));
    set.map(|(key, value)| (key.clone(), value.clone())).collect()
}
