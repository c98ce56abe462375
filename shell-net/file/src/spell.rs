//! A spec as the table that reads back as exactly that spec. Each struct is taken apart, so that a
//! new field cannot be forgotten.

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_core::model::spec::{
    Capped, Check, Container, Context, DEFAULT_OCF_ROOT, Driver, DriverKind, File, Health, Mount,
    MountSource, Ocf, Published, Recovery, Recurring, Resource, Schedule, Spec, Standby, Template,
    Topology, Update, VolumeUse,
};
use berth_core::model::{Amounts, ByteCount, GpuDemand, Name, WHOLE_GPU};
use serde_json::{Map, Value, json};

use super::group::ON_DISCONNECT;
use super::placement::{ON_EXPIRY, ORCHESTRATE};
use super::port::{has_own_network, listeners};
use super::resource::{SHORT_KEYS, SIGNALS, with_defaults};
use crate::units::format_duration;

pub(super) type Table = Map<String, Value>;

/// The inverse of [`super::to_spec`]. It has the contents of the spec's files.
pub(super) fn spell(spec: &Spec) -> Value {
    let Spec {
        name: _,
        labels,
        topology,
        orchestrate,
        priority,
        nodes,
        drp_nodes,
        stage,
        node_labels,
        os,
        arch,
        policy,
        spread_over,
        replace_after,
        expiry,
        disabled,
        parents,
        children,
        job,
        update,
        recovery: Recovery { pre_monitor_action, monitor_action, fallback, stonith },
        adoption: _,
        routes: _,
        template: _,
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
        "drp_nodes": drp_nodes,
        "stage": stage,
        "node_labels": node_labels,
        "os": os,
        "arch": arch,
        "policy": policy.map(<&str>::from),
        "spread_over": spread_over,
        "replace_after": format_duration(*replace_after),
        "max_age": expiry.max_age.map(format_duration),
        "idle_timeout": expiry.idle_timeout.map(format_duration),
        "on_expiry": word(&ON_EXPIRY, &expiry.then),
        "disabled": disabled,
        "parents": parents,
        "children": children,
        "job": job.is_some(),
        "update": spell_update(update),
        "pre_monitor_action": pre_monitor_action,
        "monitor_action": fallback.map_or(json!(monitor_action), |_| json!([monitor_action, fallback])),
        "stonith": stonith,
    }));
    table.extend(job.iter().flat_map(|job| &job.schedule).flat_map(schedule));
    table.extend(template(spec));
    table.into()
}

fn spell_update(update: &Update) -> Value {
    let Update { batch, canaries, canary_for, healthy_after, deadline, auto_rollback } = *update;
    json!({
        "batch": batch,
        "canaries": canaries,
        "canary_for": format_duration(canary_for),
        "healthy_after": format_duration(healthy_after),
        "deadline": format_duration(deadline),
        "auto_rollback": auto_rollback,
    })
}

fn template(spec: &Spec) -> Table {
    let Template {
        resources,
        env,
        secrets,
        ports,
        files,
        demand,
        capped,
        gpu,
        volumes,
        affinity,
        anti_affinity,
        on_disconnect,
        trust_lease,
    } = &spec.template;
    let implied = spec.is_findable() && !spec.adoption.disconnect_given;
    let volume = |VolumeUse { name, read_only }: &VolumeUse| match read_only {
        true => json!({ "name": name, "read_only": true }),
        false => json!(name),
    };
    let ports = ports.iter().map(|(name, &number)| {
        let mut keys = port(&spec.template, name, number);
        keys.extend(spec.routes.get(name).into_iter().flat_map(super::route::spell));
        (name.as_str(), keys)
    });
    let (mut table, mut tables) = (amounts(demand, capped), Table::new());
    for one in resources {
        let keys = resource(one, spec);
        let is_main = one.id == Resource::main(one.driver.clone()).id;
        match is_main && keys.keys().all(|key| SHORT_KEYS.contains(&key.as_str())) {
            true => table.extend(keys),
            false => _ = tables.insert(one.id.to_string(), keys.into()),
        }
    }
    table.extend(set_keys(json!({
        "resource": tables,
        "env": env,
        "secrets": secrets,
        "ports": ports.collect::<Value>(),
        "files": files.iter().map(file).collect::<Value>(),
        "gpus": gpu.as_ref().map(gpus),
        "volumes": volumes.iter().map(volume).collect::<Value>(),
        "affinity": affinity,
        "anti_affinity": anti_affinity,
        "on_disconnect": Some(word(&ON_DISCONNECT, on_disconnect)).filter(|_| !implied),
        "trust_lease": trust_lease,
    })));
    table
}

fn port(template: &Template, name: &Name, number: Option<u16>) -> Table {
    let listeners = listeners(&template.resources);
    let ambiguous = listeners.iter().any(|one| has_own_network(one));
    set_keys(match template.container_of_port(name) {
        Some((container, Published { port, udp })) => json!({
            "port": port,
            "host_port": number,
            "protocol": udp.then_some("udp"),
            "resource": (listeners.len() > 1).then_some(&container.id),
        }),
        // The spec does not say whose it is, and any resource of the node's network will do.
        None => {
            let mut others = template.resources.iter().filter(|one| one.context.inside.is_none());
            let other = others.find(|one| ambiguous && !has_own_network(one));
            json!({ "port": number, "resource": other.map(|one| &one.id) })
        }
    })
}

fn mount(Mount { source, path, read_only }: &Mount) -> Table {
    let mut table = match source {
        MountSource::Volume { name, subpath } => json!({ "volume": name, "subpath": subpath }),
        MountSource::Host(host) => json!({ "host": host }),
    };
    (table["path"], table["read_only"]) = (json!(path), json!(read_only.then_some(true)));
    set_keys(table)
}

/// Without the keys that are at their defaults.
fn resource(resource: &Resource, spec: &Spec) -> Table {
    let default = with_defaults(Resource::new(resource.id.clone(), resource.driver.clone()), spec);
    let mut table = beyond(settings(resource), &settings(&default));
    table.extend(driver(&resource.driver));
    table.extend(spec.adoption.finders.get(&resource.id).map(super::backfill::spell));
    table
}

fn settings(resource: &Resource) -> Table {
    let Resource {
        id: _,
        driver: _,
        context: Context { user, working_dir, env, inside, mounts },
        parallel,
        optional,
        disabled,
        monitored,
        shared,
        standby,
        health: check,
        hooks,
        restarts,
        restart_delay,
        start_timeout,
        stop_timeout,
        stop_signal,
    } = resource;
    let standby = standby.map(|Standby { demand, capped }| match amounts(&demand, &capped) {
        table if table.is_empty() => json!(true),
        table => table.into(),
    });
    let monitor = resource.driver.ocf().map(Ocf::health);
    let mut health = check.as_ref().map(|check| health(check, monitor)).unwrap_or_default();
    let status = (resource.kind() == DriverKind::Script).then(|| health.remove("command"));
    let signal = SIGNALS.iter().find(|(_, number)| number == stop_signal);
    let mut table = set_keys(json!({
        "user": user,
        "working_dir": working_dir,
        "env": env,
        "inside": inside,
        "mounts": mounts.iter().map(mount).collect::<Value>(),
        "parallel": parallel,
        "optional": optional,
        "disabled": disabled,
        "monitored": monitored,
        "shared": shared,
        "standby": standby,
        "health": health,
        "status": status,
        "restarts": restarts,
        "restart_delay": format_duration(*restart_delay),
        "start_timeout": format_duration(*start_timeout),
        "stop_timeout": format_duration(*stop_timeout),
        "stop_signal": signal.map_or(json!(stop_signal), |(name, _)| json!(name)),
    }));
    table.extend(hooks.iter().map(|(hook, command)| (hook.to_string(), json!(command))));
    table
}

fn driver(driver: &Driver) -> Table {
    let recurring = |key: &str, Recurring { command, schedule: when, timeout }: &Recurring| {
        let mut table = json!(schedule(when));
        (table[key], table["timeout"]) = (json!(command), json!(format_duration(*timeout)));
        table
    };
    set_keys(match driver {
        Driver::Address { ip, prefix, interface } => {
            json!({ "address": format!("{ip}/{prefix}"), "interface": interface })
        }
        Driver::Volume { name } => json!({ "volume": name }),
        Driver::Script { start, stop, ocf: None } => json!({ "start": start, "stop": stop }),
        Driver::Script { ocf: Some(ocf), .. } => {
            let Ocf { root, provider, agent, params, promotable } = ocf.as_ref();
            json!({
                "ocf": format!("{provider}:{agent}"),
                "ocf_root": (root != DEFAULT_OCF_ROOT).then_some(root),
                "params": params,
                "promotable": promotable.then_some(true),
            })
        }
        Driver::Container(container) => {
            let Container { image, entrypoint, command, network, runtime, guard, ports: _ } =
                container.as_ref();
            json!({
                "image": image,
                "entrypoint": entrypoint,
                "command": command,
                "network": network,
                "runtime": runtime,
                "guard": (!guard).then_some(false),
            })
        }
        Driver::Process { command } => json!({ "command": command }),
        Driver::Sync { job, max_delay } => {
            let mut table = recurring("sync", job);
            table["max_delay"] = json!(max_delay.map(format_duration));
            table
        }
        Driver::Task { job } => recurring("task", job),
    })
}

fn health(health: &Health, default: Option<Health>) -> Table {
    let timing = |Health { check: _, interval, timeout, failures }: &Health| {
        let [interval, timeout] = [*interval, *timeout].map(format_duration);
        set_keys(json!({ "interval": interval, "timeout": timeout, "failures": failures }))
    };
    let default = default.unwrap_or_else(|| Health::new(health.check.clone()));
    let mut table = beyond(timing(health), &timing(&default));
    table.extend(set_keys(match &health.check {
        Check::Http { port, path } => json!({ "http": path, "port": port }),
        Check::Tcp { port } => json!({ "tcp": true, "port": port }),
        Check::Command(command) => json!({ "command": command }),
    }));
    table
}

fn schedule(Schedule { cron, time_zone }: &Schedule) -> Table {
    set_keys(json!({ "schedule": cron, "time_zone": time_zone }))
}

pub(super) fn file(File { path, content, secret, mode, owner }: &File) -> Table {
    let text = str::from_utf8(content).ok();
    set_keys(json!({
        "path": path,
        "content": text.filter(|_| secret.is_none()),
        "secret": secret,
        "base64": text.is_none().then(|| BASE64_STANDARD.encode(content)),
        "mode": format!("{mode:04o}"),
        "owner": owner,
    }))
}

fn amounts(Amounts { cpu, memory, disk }: &Amounts, capped: &Capped) -> Table {
    let cores = match cpu.0 % 1000 {
        0 => json!(cpu.0 / 1000),
        _ => json!(cpu.to_string()),
    };
    set_keys(json!({
        "cpu": capped.cpu.then_some(cores),
        "memory": size(*memory).filter(|_| capped.memory),
        "disk": size(*disk),
    }))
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
pub(super) fn size(ByteCount(bytes): ByteCount) -> Option<String> {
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

pub(super) fn beyond(mut table: Table, defaults: &Table) -> Table {
    table.retain(|key, value| defaults.get(key) != Some(value));
    table
}

pub(super) fn set_keys(table: Value) -> Table {
    let Value::Object(mut table) = table else { unreachable!("it is written as a table") };
    table.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    table
}
