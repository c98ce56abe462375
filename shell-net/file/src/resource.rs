//! A workload's resources: its `resource` tables, and the one that `command` or `image` stands for.

use std::net::IpAddr;
use std::sync::LazyLock;

use berth_core::model::Name;
use berth_core::model::spec::{
    DEFAULT_DEMAND, Driver, DriverKind, Hook, MAX_RESTARTS, Recurring, Resource, Spec, Standby,
};
use strum::IntoEnumIterator;

use super::conduct::schedule;
use super::field::{Field, Read};
use super::{container, group, health, ocf};

/// Those that a workload's own table takes too, for its short form.
pub(super) const SHORT_KEYS: &[&str] = &[
    "command",
    "image",
    "entrypoint",
    "network",
    "runtime",
    "guard",
    "mounts",
    "user",
    "working_dir",
    "health",
    "restarts",
    "restart_delay",
    "start_timeout",
    "stop_timeout",
    "stop_signal",
    "pidfile",
    "container_name",
];
const LONG_KEYS: &[&str] =
    &["env", "inside", "parallel", "optional", "disabled", "monitored", "shared", "standby"];
/// The keys that only some kinds have. A table is of the first kind whose first key it has.
const KINDS: [(DriverKind, &[&str]); 8] = [
    (DriverKind::Address, &["address", "interface"]),
    (DriverKind::Volume, &["volume"]),
    (DriverKind::Sync, &["sync", "schedule", "time_zone", "timeout", "max_delay"]),
    (DriverKind::Task, &["task", "schedule", "time_zone", "timeout"]),
    (DriverKind::Container, container::KEYS),
    (DriverKind::Process, &["command"]),
    (DriverKind::Script, ocf::KEYS),
    (DriverKind::Script, &["start", "stop", "status"]),
];
const STANDBY: &[&str] = &["cpu", "memory"];
pub(super) const SIGNALS: [(&str, i32); 10] = [
    ("SIGTERM", libc::SIGTERM),
    ("SIGINT", libc::SIGINT),
    ("SIGQUIT", libc::SIGQUIT),
    ("SIGHUP", libc::SIGHUP),
    ("SIGUSR1", libc::SIGUSR1),
    ("SIGUSR2", libc::SIGUSR2),
    ("SIGWINCH", libc::SIGWINCH),
    ("SIGPWR", libc::SIGPWR),
    ("SIGABRT", libc::SIGABRT),
    ("SIGKILL", libc::SIGKILL),
];

/// Every key of a resource's table.
pub(super) static KEYS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let of_kinds = KINDS.iter().flat_map(|(_, keys)| *keys);
    let mut keys: Vec<_> = of_kinds.chain(SHORT_KEYS).chain(LONG_KEYS).copied().collect();
    keys.extend(Hook::iter().map(<&str>::from));
    keys.sort_unstable();
    keys.dedup();
    keys
});

/// In the order of their ids. `spec` must have its ports and its `job`.
pub(super) fn read(workload: &Field, spec: &Spec) -> Read<Vec<Resource>> {
    let mut resources = Vec::new();
    if let Some(kind) = short_kind(workload) {
        if kind == DriverKind::Process {
            workload.forbid(
                &container::KEYS[2..],
                "this is for a container, and there is no `image`",
            )?;
        }
        let main = Resource::main(driver(kind, workload)?);
        resources.push(read_short_keys(workload, with_defaults(main, spec), spec)?);
    } else if workload.get("resource").is_some() {
        let cause = "this is for the workload's own `command` or `image`, and it has neither: \
                     move it to a resource's table";
        workload.forbid(SHORT_KEYS, cause)?;
    }
    if let Some(tables) = workload.get("resource") {
        for (id, table) in tables.named_tables("a resource", "[workload.NAME.resource.ID]")? {
            resources.push(resource(id, &table, spec)?);
        }
    }
    resources.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(resources)
}

fn short_kind(workload: &Field) -> Option<DriverKind> {
    let has = |key, kind| workload.get(key).map(|_| kind);
    has("image", DriverKind::Container).or(has("command", DriverKind::Process))
}

/// Running a job's command again may do its work twice, so that must be asked for.
pub(super) fn with_defaults(resource: Resource, spec: &Spec) -> Resource {
    let in_job = spec.job.is_some() && resource.kind() < DriverKind::Sync;
    ocf::with_actions(if in_job { Resource { restarts: 0, ..resource } } else { resource })
}

fn resource(id: Name, table: &Field, spec: &Spec) -> Read<Resource> {
    check_keys(table)?;
    let resource = with_defaults(Resource::new(id, driver(kind(table)?, table)?), spec);
    let mut resource = read_short_keys(table, resource, spec)?;
    table.set("env", &mut resource.context.env, Field::texts)?;
    table.set("inside", &mut resource.context.inside, |field| field.name().map(Some))?;
    table.set("parallel", &mut resource.parallel, subset)?;
    table.set("optional", &mut resource.optional, Field::flag)?;
    table.set("disabled", &mut resource.disabled, Field::flag)?;
    table.set("monitored", &mut resource.monitored, Field::flag)?;
    table.set("shared", &mut resource.shared, Field::flag)?;
    table.set("standby", &mut resource.standby, standby)?;
    if resource.standby.is_none() && resource.driver.ocf().is_some_and(|ocf| ocf.promotable) {
        table.forbid(&["promotable"], "only a standby resource is promoted: set standby = true")?;
    }
    for hook in Hook::iter() {
        if let Some(field) = table.get(hook.into()) {
            resource.hooks.insert(hook, field.command()?);
        }
    }
    Ok(resource)
}

fn check_keys(table: &Field) -> Read<()> {
    table.check_keys(&KEYS).or_else(|unknown| {
        let mut misplaced = group::keys();
        misplaced.retain(|key| !KEYS.contains(key));
        let cause = "this is a key of the workload: move it up, to [workload.NAME]";
        table.forbid(&misplaced, cause).and(Err(unknown))
    })
}

fn read_short_keys(table: &Field, mut resource: Resource, spec: &Spec) -> Read<Resource> {
    table.set("user", &mut resource.context.user, |field| field.account().map(Some))?;
    table.set("working_dir", &mut resource.context.working_dir, |field| field.text().map(Some))?;
    table.set("restarts", &mut resource.restarts, |field| field.count(MAX_RESTARTS))?;
    table.set("restart_delay", &mut resource.restart_delay, Field::duration)?;
    table.set("start_timeout", &mut resource.start_timeout, Field::duration)?;
    table.set("stop_timeout", &mut resource.stop_timeout, Field::duration)?;
    table.set("stop_signal", &mut resource.stop_signal, signal)?;
    table.set("mounts", &mut resource.context.mounts, |field| field.list(container::mount))?;
    resource.health = health::read(table, resource.health, &spec.template.ports)?;
    Ok(resource)
}

fn kind(table: &Field) -> Read<DriverKind> {
    let found = KINDS.iter().find(|(_, keys)| table.get(keys[0]).is_some());
    let &(kind, own) = found.ok_or_else(|| {
        table.refuse_key(
            "a resource needs one of `command`, `image`, `start`, `ocf`, `address`, `volume`, \
             `sync` and `task`, which says what kind it is",
        )
    })?;
    let others = KINDS.iter().flat_map(|(_, keys)| *keys).filter(|key| !own.contains(key));
    let mut foreign: Vec<_> = others.copied().collect();
    if kind >= DriverKind::Sync {
        foreign.extend(["parallel", "restarts", "restart_delay", "start_timeout"]);
    }
    let cause = format!("`{}` makes this resource's kind {kind}, which has no such key", own[0]);
    table.forbid(&foreign, &cause).map(|()| kind)
}

fn driver(kind: DriverKind, table: &Field) -> Read<Driver> {
    let command = |key| table.require(key)?.command();
    Ok(match kind {
        DriverKind::Address => {
            let (ip, prefix) = address(&table.require("address")?)?;
            Driver::Address { ip, prefix, interface: table.require("interface")?.text()? }
        }
        DriverKind::Volume => Driver::Volume { name: table.require("volume")?.name()? },
        DriverKind::Script if table.get("ocf").is_some() => ocf::read(table)?.into_driver(),
        DriverKind::Script => {
            Driver::Script { start: command("start")?, stop: command("stop")?, ocf: None }
        }
        DriverKind::Container => Driver::Container(Box::new(container::read(table)?)),
        DriverKind::Process => Driver::Process { command: command("command")? },
        DriverKind::Sync => Driver::Sync {
            job: recurring("sync", table)?,
            max_delay: table.get("max_delay").map(|field| field.duration()).transpose()?,
        },
        DriverKind::Task => Driver::Task { job: recurring("task", table)? },
    })
}

fn recurring(key: &str, table: &Field) -> Read<Recurring> {
    let (command, schedule) = (table.require(key)?.command()?, schedule(table)?);
    let mut job = Recurring { command, schedule, timeout: Recurring::DEFAULT_TIMEOUT };
    table.set("timeout", &mut job.timeout, Field::duration)?;
    Ok(job)
}

/// The prefix has no default: a wrong one would send the subnet's traffic to the gateway.
fn address(field: &Field) -> Read<(IpAddr, u8)> {
    let text = field.text()?;
    let parts = text.split_once('/');
    parts
        .and_then(|(ip, prefix)| Some((ip.parse().ok()?, prefix.parse().ok()?)))
        .ok_or_else(|| field.refuse("write an address and its prefix, as in \"192.0.2.10/24\""))
}

fn subset(field: &Field) -> Read<Option<Name>> {
    match field.value.is_boolean() {
        true => Err(field.refuse("give a name: the resources that give the same start together")),
        false => field.name().map(Some),
    }
}

fn standby(field: &Field) -> Read<Option<Standby>> {
    if !field.value.is_object() {
        let default = Standby { demand: DEFAULT_DEMAND, capped: Default::default() };
        return Ok(field.flag()?.then_some(default));
    }
    field.check_keys(STANDBY)?;
    group::demand(field).map(|(demand, capped)| Some(Standby { demand, capped }))
}

fn signal(field: &Field) -> Read<i32> {
    let given = field.value.as_str().unwrap_or_default().to_uppercase();
    let named = SIGNALS.iter().find(|(name, _)| [name, &name[3..]].contains(&given.as_str()));
    named.map(|&(_, number)| number).or(field.integer().ok()).ok_or_else(|| {
        let names = SIGNALS.map(|(name, _)| name).join(", ");
        field.refuse(format!("expected a signal's number, or one of {names}"))
    })
}
