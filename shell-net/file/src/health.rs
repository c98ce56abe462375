//! Health checks.

use berth_core::model::Name;
use berth_core::model::spec::{Check, Health};

use super::field::{Field, Read};
use super::port::Ports;

const CHECKS: [&str; 3] = ["http", "tcp", "command"];
const HEALTH: &[&str] = &["http", "tcp", "command", "port", "interval", "timeout", "failures"];

/// From a resource's `health` and `status`. With `status` or an agent's `monitor`, `health` only
/// says when that is run.
pub(super) fn read(
    resource: &Field,
    monitor: Option<Health>,
    ports: &Ports,
) -> Read<Option<Health>> {
    let status = resource.get("status").map(|field| field.command()).transpose()?;
    let own = monitor.or(status.map(|command| Health::new(Check::Command(command))));
    let Some(table) = resource.get("health") else {
        return Ok(own);
    };
    table.check_keys(HEALTH)?;
    let mut health = match (table.one_of(&CHECKS)?, own) {
        (None, Some(own)) => own,
        (None, None) => return Err(table.refuse("give one of `http`, `tcp` and `command`")),
        (Some((_, field)), Some(_)) if resource.get("ocf").is_some() => {
            return Err(field.refuse_key("an agent's `monitor` is its health check: drop this"));
        }
        (Some((_, field)), Some(_)) => {
            return Err(field.refuse_key("`status` is this script's health check: drop one"));
        }
        (Some((key, field)), None) => Health::new(match key {
            "http" => Check::Http { path: field.text()?, port: port(&table, ports)? },
            "tcp" if field.flag() == Ok(true) => Check::Tcp { port: port(&table, ports)? },
            "tcp" => return Err(field.refuse("write { tcp = true, port = \"NAME\" }")),
            _ => Check::Command(field.command()?),
        }),
    };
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
