//! The keys that say what a service's container runs, and with what rights.

use serde_json::{Map, Value, json};

use super::Read;
use super::merge::last_of_each;
use super::node::{Node, Shape};
use super::project::{Project, Service};
use super::table::Table;
use crate::units::format_duration;

/// These have the same names in Berth.
const TEXTS: [&str; 5] = ["hostname", "runtime", "stop_signal", "user", "working_dir"];
const FLAGS: [&str; 5] = ["init", "privileged", "read_only", "stdin_open", "tty"];
const LISTS: [&str; 8] = [
    "cap_add",
    "cap_drop",
    "dns",
    "dns_opt",
    "dns_search",
    "extra_hosts",
    "group_add",
    "security_opt",
];
const SHARING: &str = "Berth cannot join another container's namespaces: reach it by its name, or run both in one image";

pub(super) fn translate(project: &mut Project, service: &mut Service) -> Read<()> {
    for key in ["command", "entrypoint"] {
        if let Some(node) = service.keys.take(key) {
            let words = words(project, node.clone())?;
            // With no command the engine uses the image's, but an empty entrypoint drops the image's.
            if key == "entrypoint" || !words.is_empty() {
                service.set(key, &node.at, words);
            }
        }
    }
    for key in TEXTS {
        if let Some(node) = service.keys.take(key).filter(|it| it.to_json() != "") {
            service.set(key, &node.at, node.text()?);
        }
    }
    for key in FLAGS {
        if let Some(node) = service.keys.take(key).filter(|it| !matches!(it.flag(), Ok(false))) {
            service.set(key, &node.at, node.flag()?);
        }
    }
    for key in LISTS {
        for item in service.keys.items(key)?.iter().filter(|it| it.to_json() != "") {
            let text = item.text()?;
            if let ("security_opt", Some(("seccomp", profile))) = (key, text.split_once([':', '=']))
                && !(["unconfined", "builtin"].contains(&profile) || profile.starts_with('{'))
            {
                return Err(item.at.refuse(
                    "Berth cannot send a profile's file: give its JSON, as seccomp={...}",
                ));
            }
            service.push(key, &item.at, text);
        }
    }
    for key in ["sysctls", "ulimits"] {
        service.keys.take(key).into_iter().for_each(|node| service.add(key, node));
    }
    if let Some(node) = service.keys.take("shm_size").filter(|it| !matches!(it.bytes(), Ok(0))) {
        service.set("shm_size", &node.at, format!("{}B", node.bytes()?));
    }
    if let Some(node) = service.keys.take("stop_grace_period") {
        service.set("stop_timeout", &node.at, format_duration(node.duration()?));
    }
    if let Some((_, at)) = service.keys.take_word("pull_policy", &["always"]) {
        service.set("pull_policy", &at, "always");
    }
    service.keys.take_word("pull_policy", &["", "missing", "if_not_present"]);
    for (key, target) in [("devices", 1), ("tmpfs", 0)] {
        let given = service.keys.items(key)?.into_iter().filter(|it| it.to_json() != "");
        let all = given.map(|it| Ok((it.at.clone(), parts(project, it)?))).collect::<Read<_>>()?;
        let path = |(_, it): &(_, Vec<String>)| {
            it.get(target).filter(|it| it.starts_with('/')).unwrap_or(&it[0]).clone()
        };
        last_of_each(all, path).iter().for_each(|(at, it)| service.push(key, at, it.join(":")));
    }
    labels(project, service)?;
    namespaces(project, service)?;
    names(project, service)
}

/// A text is split as Compose does, which is not quite as a shell would: a backslash quotes any character
/// outside single quotes, and an operator ends the command.
fn words(project: &mut Project, node: Node) -> Read<Vec<String>> {
    let Shape::Plain(_) = node.shape else { return node.texts() };
    let (text, mut words, mut word, mut quote) = (node.text()?, Vec::new(), None::<String>, None);
    let mut rest = text.chars();
    while let Some(next) = rest.next() {
        match (next, quote) {
            ('\\', None | Some('"')) => word.get_or_insert_default().extend(rest.next()),
            _ if quote == Some(next) => quote = None,
            ('"' | '\'', None) => (quote, word) = (Some(next), Some(word.unwrap_or_default())),
            (' ' | '\t' | '\r' | '\n', None) => words.extend(word.take()),
            (';' | '&' | '|' | '<' | '>', None) => {
                // The number of a stream goes with its redirection.
                word.take_if(|it| next == '>' && it.starts_with(|it: char| it.is_ascii_digit()));
                project.notes.add(format!(
                    "no shell reads `{text:.64}`, so all from its `{next}` on is dropped, as by Compose: write sh -c '...'"
                ));
                break;
            }
            _ => word.get_or_insert_default().push(next),
        }
    }
    match quote {
        Some(_) => Err(node.at.refuse("a quote in this command is never closed")),
        None => Ok(words.into_iter().chain(word).collect()),
    }
}

/// The parts of a device or a tmpfs, with each path in its plain form.
fn parts(project: &mut Project, node: Node) -> Read<Vec<String>> {
    let at = node.at.clone();
    let mut keys = Table::of_either_form(node, "source")?;
    let parts =
        [Some(keys.require("source")?.text()?), keys.text("target")?, keys.text("permissions")?];
    project.notes.finish(keys, "device")?;
    let plain = |it: &str| {
        if it.starts_with('/') { at.path(it).display().to_string() } else { it.to_owned() }
    };
    Ok(parts.iter().flatten().flat_map(|it| it.split(':')).map(plain).collect())
}

fn labels(project: &mut Project, service: &mut Service) -> Read<()> {
    let files =
        project.variables_in(service.keys.items("label_file")?, &project.variables.clone())?;
    let mut labels =
        Map::from_iter(files.into_iter().map(|(key, value)| (key, Value::from(value))));
    let given = service.keys.table("labels")?;
    for (key, value) in &given.left {
        labels.insert(
            key.clone(),
            if value.is_null() { String::new() } else { value.text()? }.into(),
        );
    }
    if !labels.is_empty() {
        service.set("container_labels", &given.at, labels);
    }
    Ok(())
}

fn namespaces(project: &mut Project, service: &mut Service) -> Read<()> {
    for key in ["pid", "ipc", "uts", "userns_mode", "cgroup", "network_mode"] {
        let Some(node) = service.keys.take(key) else { continue };
        match (key, node.text()?.as_str()) {
            (_, "" | "private" | "shareable") | ("network_mode", "bridge" | "default") => {}
            (_, mode) if mode.starts_with("service:") || mode.starts_with("container:") => {
                return Err(node.at.refuse(SHARING));
            }
            ("network_mode", mode) => service.set("network", &node.at, mode),
            (_, mode) => service.set(key, &node.at, mode),
        }
    }
    for (_, network) in service.keys.entries("networks")? {
        let mut network = Table::of(network)?;
        network.items("aliases")?.iter().try_for_each(|it| alias(service, it))?;
        project.notes.finish(network, "networks")?;
    }
    Ok(())
}

fn names(project: &Project, service: &mut Service) -> Read<()> {
    let written = service.keys.at.holding(json!(service.written_name));
    let given =
        [Some(written), service.keys.take("container_name"), service.out.get("hostname").cloned()];
    let linked = project.links.get(&service.written_name).into_iter().flatten();
    given.iter().flatten().chain(linked).try_for_each(|name| alias(service, name))
}

fn alias(service: &mut Service, node: &Node) -> Read<()> {
    let name = node.text()?.to_lowercase();
    // A name with an empty part, as an unset variable leaves it, is one that nothing can ask for.
    if !["localhost", service.name.as_str()].contains(&name.as_str())
        && !name.split('.').any(str::is_empty)
    {
        service.push("aliases", &node.at, name);
    }
    Ok(())
}
