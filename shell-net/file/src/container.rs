//! A container's keys, and mounts.

use berth_core::model::spec::{Container, Mount, MountSource};

use super::field::{Field, Read};

pub(super) const KEYS: &[&str] = &["image", "command", "entrypoint", "network", "runtime", "guard"];
const MOUNT: &[&str] = &["volume", "subpath", "host", "path", "read_only"];

pub(super) fn read(table: &Field) -> Read<Container> {
    let mut container = Container::new(table.require("image")?.text()?);
    table.set("entrypoint", &mut container.entrypoint, Field::command)?;
    table.set("command", &mut container.command, Field::command)?;
    table.set("network", &mut container.network, |field| field.text().map(Some))?;
    table.set("runtime", &mut container.runtime, |field| field.text().map(Some))?;
    table.set("guard", &mut container.guard, Field::flag)?;
    Ok(container)
}

pub(super) fn mount(field: &Field) -> Read<Mount> {
    field.check_keys(MOUNT)?;
    let source = match field.one_of(&["volume", "host"])? {
        Some(("host", path)) => {
            field.forbid(&["subpath"], "only a `volume` has a subpath: add it to `host`")?;
            MountSource::Host(path.text()?)
        }
        Some((_, name)) => MountSource::Volume {
            name: name.name()?,
            subpath: field.get("subpath").map(|below| below.text()).transpose()?,
        },
        None => return Err(field.refuse("give `volume` or `host`, which says what is mounted")),
    };
    let mut mount = Mount { source, path: field.require("path")?.text()?, read_only: false };
    field.set("read_only", &mut mount.read_only, Field::flag)?;
    Ok(mount)
}
