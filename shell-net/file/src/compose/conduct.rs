//! The keys that say when a service starts, how many run, and what follows when one ends.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_core::model::spec::{Health, MAX_INSTANCES_PER_GROUP, MAX_RESTARTS};
use serde_json::json;

use super::Read;
use super::node::{At, Entries, Node, Shape};
use super::project::{Project, Service, plain_name};
use super::table::Table;
use crate::units::format_duration;

const COMPLETED: &str = "service_completed_successfully";
/// A program that ends until its database is up has about 15 s, before its start counts as failed.
const RESTARTS: u32 = 5;
const LEAST_DELAY: Duration = Duration::from_millis(500);

pub(super) fn jobs(services: &Entries) -> BTreeSet<String> {
    let waits =
        services.values().filter_map(|it| it.get("depends_on")?.clone().entries().ok()).flatten();
    let completes =
        |terms: &Node| terms.get("condition").is_some_and(|it| it.to_json() == COMPLETED);
    waits.filter(|(_, terms)| completes(terms)).map(|(name, _)| name).collect()
}

pub(super) fn links(services: &Entries) -> Read<BTreeMap<String, Vec<Node>>> {
    let mut links = BTreeMap::<_, Vec<_>>::new();
    for listed in services.values().filter_map(|it| it.get("links")) {
        for link in listed.clone().items()? {
            if let Some((service, alias)) = link.text()?.split_once(':') {
                links.entry(service.to_owned()).or_default().push(link.at.holding(alias));
            }
        }
    }
    Ok(links)
}

pub(super) fn translate(project: &mut Project, service: &mut Service) -> Read<()> {
    let mode =
        service.deploy.take_word("mode", &["replicated", "global", "replicated-job"]).unzip();
    if project.jobs.contains(&service.written_name) || mode.0.as_deref() == Some("replicated-job") {
        service.set("job", &service.keys.at.clone(), true);
    }
    let is_job = service.has("job") || service.has("schedule");
    let count =
        [service.deploy.take("replicas"), service.keys.take("scale")].into_iter().flatten().next();
    match (mode, count) {
        ((Some(mode), Some(at)), _) if mode == "global" => {
            service.set("replicas", &at, "every-node")
        }
        (_, Some(count)) if is_job && count.number::<u32>()? == 0 => {
            service.set("disabled", &count.at, true);
        }
        (_, Some(count)) if !(is_job && count.number::<u32>()? == 1) => {
            service.set("replicas", &count.at, count.number::<u32>()?);
        }
        _ => {}
    }
    parents(project, service)?;
    restarts(project, service, is_job)?;
    health(project, service, is_job)?;
    updates(project, service)
}

fn parents(project: &mut Project, service: &mut Service) -> Read<()> {
    let mut waits = service.keys.entries("depends_on")?;
    let shared =
        service.keys.left.get("volumes_from").cloned().map_or(Ok(Vec::new()), Node::items)?;
    for link in service.keys.items("links")?.into_iter().chain(shared) {
        let name = link.text()?.split(':').next().unwrap_or_default().to_owned();
        waits.entry(name).or_insert_with(|| link.at.holding(json!({})));
    }
    for (name, terms) in waits {
        let mut terms = Table::of(terms)?;
        let condition =
            terms.take_word("condition", &["service_started", "service_healthy", COMPLETED]);
        terms.take_word("restart", &["false"]);
        let (is_required, at) = (terms.flag("required")? != Some(false), terms.at.clone());
        project.notes.finish(terms, "depends_on")?;
        if project.services.contains_key(&name) {
            let name = json!(plain_name(&name, &at)?);
            service.push("parents", &at, name.clone());
            if condition.is_none_or(|(it, _)| it == "service_started") {
                service.push("parents_started", &at, name);
            }
        } else if is_required {
            return Err(
                at.refuse(format!("there is no service {name:.64}, or it is in no active profile"))
            );
        }
    }
    Ok(())
}

fn restarts(project: &mut Project, service: &mut Service, is_job: bool) -> Read<()> {
    let mut policy = service.deploy.table("restart_policy")?;
    let (condition, restart) = (policy.take("condition"), service.keys.take("restart"));
    let has_policy = policy.left.values().any(|it| !it.is_null());
    let given = condition.or(restart).or(has_policy.then(|| policy.at.holding("any")));
    let (text, at) = match &given {
        Some(node) => (node.text()?, node.at.clone()),
        None => (String::new(), service.keys.at.clone()),
    };
    let (when, tries) =
        text.split_once(':').map_or((&*text, None), |(when, it)| (when, Some(at.holding(it))));
    let tries = policy.take("max_attempts").or(tries).map(|it| it.number::<u32>()).transpose()?;
    let limit = match when {
        "no" | "none" | "false" => Some(0),
        "" | "always" | "any" | "unless-stopped" | "on-failure" => tries.filter(|&it| it > 0),
        _ => {
            return Err(
                at.refuse("expected \"no\", \"always\", \"unless-stopped\" or \"on-failure\"")
            );
        }
    };
    if !(is_job && when.is_empty()) {
        service.set("restarts", &at, limit.unwrap_or(RESTARTS).min(MAX_RESTARTS));
    }
    // A server that ends has not done its work, whatever its exit code.
    let is_off = |check: &Node| {
        check.get("disable").is_some_and(|it| matches!(it.flag(), Ok(true)))
            || check.get("test").is_some_and(|it| it.to_json()[0] == "NONE")
    };
    let serves = service.keys.left.contains_key("ports")
        || service.keys.left.get("healthcheck").is_some_and(|it| !is_off(it))
        || service.has("ports")
        || service.has("health");
    if !is_job
        && (when == "on-failure"
            || !(serves || ["always", "any", "unless-stopped"].contains(&when)))
    {
        service.set("may_finish", &at, true);
    }
    if !is_job && limit.is_some() {
        service.set("monitor_action", &at, "none");
    }
    if let Some(delay) = policy.take("delay") {
        service.set(
            "restart_delay",
            &delay.at,
            format_duration(delay.duration()?.max(LEAST_DELAY)),
        );
    }
    project.notes.finish(policy, "restart_policy")
}

fn health(project: &mut Project, service: &mut Service, is_job: bool) -> Read<()> {
    let mut keys = service.keys.table("healthcheck")?;
    let (is_disabled, test, at) =
        (keys.flag("disable")? == Some(true), keys.take("test"), keys.at.clone());
    let words = match test {
        Some(test) if !matches!(test.shape, Shape::List(_)) => {
            vec!["CMD-SHELL".to_owned(), test.text()?]
        }
        test => test.map_or(Ok(Vec::new()), Node::texts)?,
    };
    match words.split_first().map(|(kind, rest)| (kind.as_str(), rest.to_vec())) {
        kind if is_disabled || matches!(kind, Some(("NONE", _))) => {
            service.set("image_health", &at, false)
        }
        None => {}
        Some(_) if is_job => project.notes.ignore("healthcheck", "a job is judged by how it ends"),
        Some(("CMD", command)) => check(service, &mut keys, command, &at)?,
        Some(("CMD-SHELL", script)) => {
            check(
                service,
                &mut keys,
                [vec!["/bin/sh".to_owned(), "-c".to_owned()], script].concat(),
                &at,
            )?;
        }
        Some(_) => {
            return Err(at.refuse("a `test` that is a list starts with CMD, CMD-SHELL or NONE"));
        }
    }
    project.notes.finish(keys, "healthcheck")
}

fn check(service: &mut Service, keys: &mut Table, command: Vec<String>, at: &At) -> Read<()> {
    let mut span = |key| keys.take(key).map(|it| it.duration()).transpose();
    let spans = [span("interval")?, span("timeout")?, span("start_period")?];
    let retries = keys.take("retries").map(|it| it.number()).transpose()?;
    let (Health { interval, timeout, failures, .. }, patience) =
        Health::of_engine(command.clone(), spans, retries);
    let [interval, timeout] = [interval, timeout].map(format_duration);
    // One from `x-berth` may be of another kind, so the two cannot be merged.
    if !service.has("health") {
        service.set("health", at, json!({ "command": command, "interval": interval, "timeout": timeout, "failures": failures }));
    }
    service.set("start_timeout", at, format_duration(patience));
    Ok(())
}

fn updates(project: &mut Project, service: &mut Service) -> Read<()> {
    let mut keys = service.deploy.table("update_config")?;
    if let Some(batch) = keys.take("parallelism") {
        // To Swarm, 0 is all at once.
        let size = Some(batch.number::<u32>()?).filter(|&it| it > 0);
        service.set("update.batch", &batch.at, size.unwrap_or(MAX_INSTANCES_PER_GROUP));
    }
    if let Some(watch) = keys.take("monitor") {
        service.set("update.healthy_after", &watch.at, format_duration(watch.duration()?));
    }
    if let Some((action, at)) = keys.take_word("failure_action", &["rollback", "pause", "continue"])
    {
        service.set("update.auto_rollback", &at, action == "rollback");
    }
    project.notes.finish(keys, "update_config")
}
