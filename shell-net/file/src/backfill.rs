//! The keys by which a backfill finds a resource that already runs.

use berth_core::model::spec::{Finder, Spec};
use serde_json::{Value, json};

use super::field::{Field, Read};

const PIDFILE: &[&str] = &["path", "program"];

/// `spec` must have its resources.
pub(super) fn read(workload: &Field, spec: &mut Spec) -> Read<()> {
    for id in spec.template.resources.iter().map(|resource| &resource.id) {
        let table = workload.at(&["resource", id.as_str()]).unwrap_or_else(|| workload.clone());
        let finder = match table.one_of(&["pidfile", "container_name"])? {
            None => continue,
            Some(("pidfile", field)) if field.value.is_object() => {
                field.check_keys(PIDFILE)?;
                let program = field.get("program").map(|it| it.text()).transpose()?;
                Finder::Pidfile { path: field.require("path")?.text()?, program }
            }
            Some(("pidfile", field)) => Finder::Pidfile { path: field.text()?, program: None },
            Some((_, field)) => Finder::ContainerName(field.text()?),
        };
        spec.adoption.finders.insert(id.clone(), finder);
    }
    spec.adoption.disconnect_given = spec.is_findable() && workload.get("on_disconnect").is_some();
    Ok(())
}

pub(super) fn spell(finder: &Finder) -> (String, Value) {
    let (key, value) = match finder {
        Finder::Pidfile { path, program: None } => ("pidfile", json!(path)),
        Finder::Pidfile { path, program } => {
            ("pidfile", json!({ "path": path, "program": program }))
        }
        Finder::ContainerName(name) => ("container_name", json!(name)),
    };
    (key.to_owned(), value)
}
