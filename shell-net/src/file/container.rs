//! A container's keys, the ports that lead into one, and mounts.

use berth_core::workload::{Container, Driver, Kind, Mount, MountSource, Published, Resource};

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

/// Whether a port that is the resource's must be forwarded to it.
pub(super) fn has_own_network(resource: &Resource) -> bool {
    matches!(&resource.driver, Driver::Container(container) if !container.is_on_host_network())
}

/// The resources of which a port may be, if it names none.
pub(super) fn listeners(resources: &[Resource]) -> Vec<&Resource> {
    let runs = |one: &&Resource| matches!(one.kind(), Kind::Container | Kind::Process);
    resources.iter().filter(runs).filter(|one| one.context.inside.is_none()).collect()
}

/// Gives the port to its container, if it has one. Returns its number on the node.
pub(super) fn route(name: &str, port: &Field, resources: &mut [Resource]) -> Read<Option<u16>> {
    let number = |key| port.get(key).map(|it| Ok(it.count(u16::MAX.into())? as u16)).transpose();
    let owner = match (port.get("resource"), &listeners(resources)[..]) {
        (Some(field), _) => {
            let named = resources.iter().find(|one| field.value == one.id.as_str());
            let named = named.ok_or_else(|| field.refuse("the workload has no such resource"))?;
            Some(named.context.inside.clone().unwrap_or_else(|| named.id.clone()))
        }
        (None, [only]) => Some(only.id.clone()),
        (None, several) if several.iter().any(|one| has_own_network(one)) => {
            return Err(
                port.refuse("several resources could listen on it: say which with `resource`")
            );
        }
        (None, _) => None,
    };
    let owner =
        resources.iter_mut().find(|one| Some(&one.id) == owner.as_ref() && has_own_network(one));
    let Some(Driver::Container(container)) = owner.map(|owner| &mut owner.driver) else {
        port.forbid(
            &["host_port"],
            "this is for a port that leads into a container's own network",
        )?;
        return number("port");
    };
    let published = Published {
        port: number("port")?,
        udp: port.get("protocol").is_some_and(|it| it.value == "udp"),
    };
    container.ports.insert(name.parse().map_err(|error| port.refuse_key(error))?, published);
    number("host_port")
}
