//! The difference between two specs, key by key, in spellings that a file would take back exactly.
//! Only the content of a file is not shown: its size and digest stand for it.

use std::collections::BTreeSet;

use berth_core::model::spec::{File, Spec, Topology};
use ring::digest::{SHA256, digest};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::document::{FileTable, WorkloadTable, to_json};

/// Enough to tell two contents apart by eye, and to compare with `sha256sum`.
const DIGEST_BYTES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeyChange {
    /// Such as `cpu`, `env.MODE` or `resource.db.command`.
    pub key: String,
    /// Null where the key is not set.
    pub from: Value,
    pub to: Value,
}

/// Without `old`, what `new` sets to other than the default.
pub fn diff(old: Option<&Spec>, new: &Spec) -> Vec<KeyChange> {
    let blank = Spec::new(new.name.clone(), Topology::Failover, Vec::new());
    let mut changes = Vec::new();
    compare(&[], &outline(old.unwrap_or(&blank)), &outline(new), &mut changes);
    changes.iter_mut().filter(|_| old.is_none()).for_each(|change| change.from = Value::Null);
    changes
}

/// Its table, with `files` by path and without their contents.
fn outline(spec: &Spec) -> Value {
    let file = |file: &File| {
        let Value::Object(mut table) = to_json(&FileTable::of(file)) else {
            unreachable!("a struct is written as a table")
        };
        table.retain(|key, _| ["mode", "owner", "secret"].contains(&key.as_str()));
        if file.secret.is_some() {
            return (file.path.clone(), table);
        }
        let digest = digest(&SHA256, &file.content);
        let digest = digest.as_ref()[..DIGEST_BYTES].iter().map(|byte| format!("{byte:02x}"));
        table.insert("bytes".to_owned(), file.content.len().into());
        table.insert("sha256".to_owned(), digest.collect::<String>().into());
        (file.path.clone(), table)
    };
    let mut table = WorkloadTable::of(spec).to_json();
    table["files"] = spec.template.files.iter().map(file).collect();
    table
}

fn compare(path: &[&str], old: &Value, new: &Value, changes: &mut Vec<KeyChange>) {
    let by_entry = matches!(
        path,
        [] | ["env"
            | "secrets"
            | "labels"
            | "node_labels"
            | "ports"
            | "files"
            | "update"
            | "resource"]
            | ["resource", _]
            | ["resource", _, "env"]
    );
    if by_entry {
        let tables = [old, new].into_iter().filter_map(Value::as_object);
        for key in tables.flat_map(Map::keys).collect::<BTreeSet<_>>() {
            compare(&[path, &[key]].concat(), &old[key], &new[key], changes);
        }
    } else if old != new {
        let quoted = |key: &&str| {
            let bare = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
            if bare { key.to_string() } else { json!(key).to_string() }
        };
        let key = Vec::from_iter(path.iter().map(quoted)).join(".");
        changes.push(KeyChange { key, from: old.clone(), to: new.clone() });
    }
}
