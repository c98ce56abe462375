//! A workload's ports: their names, their numbers, and which container each leads into.

use std::collections::BTreeMap;

use berth_core::model::Name;
use berth_core::model::spec::{Driver, DriverKind, Published, Resource};

use super::field::{Field, Read};

pub(super) type Ports = BTreeMap<Name, Option<u16>>;

const KEYS: [&str; 4] = ["port", "host_port", "protocol", "resource"];

/// Only their names. What a number means depends on the resources.
pub(super) fn names(field: &Field) -> Read<Ports> {
    let spelling = "write ports.NAME = {} for a free port, or ports.NAME = { port = 80 }";
    let port = |(name, table): (&str, Field)| {
        if !table.value.is_object() {
            return Err(table.refuse(spelling));
        }
        table.check_keys(&[&KEYS[..], &super::route::KEYS].concat())?;
        Ok((name.parse().map_err(|error| table.refuse_key(error))?, None))
    };
    field.entries().map_err(|_| field.refuse(spelling))?.map(port).collect()
}

/// Gives the port to its container, if it has one. Returns its number on the node.
pub(super) fn publish(name: &str, port: &Field, resources: &mut [Resource]) -> Read<Option<u16>> {
    let number = |key| port.get(key).map(|it| it.port_number()).transpose();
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

/// The resources of which a port may be, if it names none.
pub(super) fn listeners(resources: &[Resource]) -> Vec<&Resource> {
    let runs = |one: &&Resource| matches!(one.kind(), DriverKind::Container | DriverKind::Process);
    resources.iter().filter(runs).filter(|one| one.context.inside.is_none()).collect()
}

/// Whether a port that is the resource's must be forwarded to it.
pub(super) fn has_own_network(resource: &Resource) -> bool {
    matches!(&resource.driver, Driver::Container(container) if !container.is_on_host_network())
}
