//! Ports, and the health checks that may use them.

use std::collections::BTreeMap;

use berth_core::name::Name;
use berth_core::workload::{Check, Health};

use super::field::{Field, Keys, Read};

pub(super) type Ports = BTreeMap<Name, Option<u16>>;

const PORT: Keys = Keys { known: &["port"], unsupported: &["hostnames"] };
const CHECKS: [&str; 3] = ["http", "tcp", "command"];
const HEALTH: Keys = Keys {
    known: &["http", "tcp", "command", "port", "interval", "timeout", "failures"],
    unsupported: &[],
};

pub(super) fn ports(field: &Field) -> Read<Ports> {
    let spelling = "write ports.NAME = {} for a free port, or ports.NAME = { port = 80 }";
    let port = |(name, table): (&str, Field)| {
        if !table.value.is_object() {
            return Err(table.refuse(spelling));
        }
        table.check_keys(&PORT)?;
        let number = table.get("port").map(|number| number.count(u16::MAX.into())).transpose()?;
        Ok((name.parse().map_err(|error| table.refuse_key(error))?, number.map(|n| n as u16)))
    };
    field.entries().map_err(|_| field.refuse(spelling))?.map(port).collect()
}

/// From a resource's `health` and `status`. With `status`, `health` only says when it is run.
pub(super) fn read(resource: &Field, ports: &Ports) -> Read<Option<Health>> {
    let status = resource.get("status").map(|field| field.command()).transpose()?;
    let Some(table) = resource.get("health") else {
        return Ok(status.map(|command| Health::new(Check::Command(command))));
    };
    table.check_keys(&HEALTH)?;
    let check = match (table.one_of(&CHECKS)?, status) {
        (None, Some(command)) => Check::Command(command),
        (None, None) => return Err(table.refuse("give one of `http`, `tcp` and `command`")),
        (Some((_, field)), Some(_)) => {
            return Err(field.refuse_key("`status` is this script's health check: drop one"));
        }
        (Some(("http", path)), _) => Check::Http { path: path.text()?, port: port(&table, ports)? },
        (Some(("tcp", flag)), _) if flag.flag() == Ok(true) => {
            Check::Tcp { port: port(&table, ports)? }
        }
        (Some(("tcp", other)), _) => {
            return Err(other.refuse("write { tcp = true, port = \"NAME\" }"));
        }
        (Some((_, command)), _) => Check::Command(command.command()?),
    };
    let mut health = Health::new(check);
    if health.port().is_none() {
        table.forbid(&["port"], "only an `http` or a `tcp` check has a port")?;
    }
    table.set("interval", &mut health.interval, Field::duration)?;
    table.set("timeout", &mut health.timeout, Field::duration)?;
    table.set("failures", &mut health.failures, |field| field.count(u32::MAX))?;
    Ok(Some(health))
}

fn port(health: &Field, ports: &Ports) -> Read<Name> {
    match (health.get("port"), &Vec::from_iter(ports.keys())[..]) {
        (Some(number), _) if number.value.is_number() => {
            Err(number.refuse("give the port's name in `ports`, and not its number"))
        }
        (Some(name), _) => name.name(),
        (None, [only]) => Ok((*only).clone()),
        (None, []) => Err(health.refuse("this check needs a port: add one, as in ports.http = {}")),
        (None, _) => Err(health.refuse("the workload has several ports: say which with `port`")),
    }
}
