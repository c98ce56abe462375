//! `berth node list`, `drain` and `undrain`.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::name::NodeName;
use berth_net::api::nodes::{Node, NodeDetail, Resident};

use crate::global::short_name;
use crate::inventory::RESOURCES;
use crate::list::{Freshness, Selection, labels, print_or, unread};
use crate::output::{self, printable, table};
use crate::status::coloured;
use crate::wait::{Progress, Wait};
use crate::{Failure, Global};

/// Of the instances that a drain waits for, in one line of progress.
const MAX_NAMED: usize = 3;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the nodes, with what each has promised of what it may
    #[command(after_help = "Examples:\n  berth node list\n  berth node list -l zone=a --json")]
    List {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        freshness: Freshness,
    },
    /// Move every instance off a node, and keep new ones away
    #[command(after_help = "Example:\n  berth node drain n2")]
    Drain {
        /// Its name or id
        node: NodeName,
        #[command(flatten)]
        wait: Wait,
    },
    /// Let a drained node take instances again. Nothing moves back by itself
    #[command(after_help = "Example:\n  berth node undrain n2")]
    Undrain {
        /// Its name or id
        node: NodeName,
    },
}

pub(crate) async fn run(command: Command, global: &Global) -> Result<(), Failure> {
    let mut client = global.client()?;
    let detail = match command {
        Command::List { selection, freshness } => {
            let query = selection.query(global, freshness.stale);
            let list = client.nodes(&query).await.map_err(unread)?;
            return match global.json {
                true => output::json(&list),
                false => print_or(overview(list.items), "No nodes match."),
            };
        }
        Command::Drain { node, wait } => {
            let mut detail = client.drain(&node).await?;
            if !wait.detach {
                let fetch = async |seen: Option<(&str, Duration)>| client.node(&node, seen).await;
                detail = wait.until_answer(fetch, progress).await?;
            }
            if detail.node.status == "lost" {
                output::warn(&lost(&detail));
            }
            detail
        }
        Command::Undrain { node } => client.undrain(&node).await?,
    };
    match global.json {
        true => output::json(&detail),
        false => output::print(format_args!("{}: {}", detail.node.name, status(&detail.node))),
    }
}

fn progress(NodeDetail { node, instances }: &NodeDetail) -> Result<Progress, Failure> {
    if !node.drained {
        let message = format!("{} was undrained before it was empty", node.name);
        return Err(Failure::failed("undrained", message));
    }
    if node.status != "draining" {
        return Ok(Progress::Done);
    }
    let mut left: Vec<_> = instances.iter().collect();
    // Those that are stuck come first, and one that only waits for its turn is not stuck.
    left.sort_by_key(|one| one.waiting.as_ref().is_none_or(|wait| wait.reason == "turn"));
    let named: Vec<_> = left.iter().take(MAX_NAMED).map(|one| describe(one)).collect();
    Ok(Progress::waiting(format!("{} left on {}: {}", left.len(), node.name, named.join("; "))))
}

fn describe(instance: &Resident) -> String {
    let Resident { slot, state, .. } = instance;
    let name = short_name(&instance.namespace, &instance.workload);
    match (&instance.moving_to, &instance.waiting) {
        (Some(next), _) => format!("{name} slot {slot} is {state}, on its way to {next}"),
        (None, Some(wait)) => format!("{name} slot {slot} cannot move: {}", wait.message),
        (None, None) => format!("{name} slot {slot} is {state}"),
    }
}

fn lost(NodeDetail { node, instances }: &NodeDetail) -> String {
    let left = match instances.len() {
        0 => String::new(),
        count => format!(" {count} instance(s) may still be running there."),
    };
    format!("{} is lost. It is recorded as drained, and stays so if it returns.{left}", node.name)
}

fn status(node: &Node) -> String {
    let intent = if node.drained && node.status == "lost" { ", drained" } else { "" };
    coloured(&node.status) + intent
}

fn overview(mut nodes: Vec<Node>) -> String {
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    let row = |node: &Node| {
        let [cpu, memory, disk, gpus] = RESOURCES.map(|resource| {
            let (used, all) = (resource.show(node.used), resource.show(node.allocatable));
            let has = resource.is_in(node.allocatable) || resource.is_in(node.used);
            if has { format!("{used} / {all}") } else { String::new() }
        });
        [
            node.name.clone(),
            node.id.to_string(),
            status(node),
            node.raft_role.clone().unwrap_or_default(),
            node.roles.join(","),
            node.address.to_string(),
            cpu,
            memory,
            disk,
            format!("{gpus} {}", models(node)).trim().to_owned(),
            to_the_second(&node.joined_at),
            labels(&node.labels),
        ]
    };
    let header = [
        "NODE", "ID", "STATUS", "RAFT", "ROLES", "ADDRESS", "CPU", "MEMORY", "DISK", "GPUS",
        "JOINED", "LABELS",
    ];
    table(header, nodes.iter().map(row))
}

fn models(node: &Node) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    node.gpus.iter().for_each(|gpu| *counts.entry(&gpu.model).or_default() += 1);
    let each: Vec<_> = counts.iter().map(|(model, count)| format!("{count} x {model}")).collect();
    if each.is_empty() { String::new() } else { printable(&format!("({})", each.join(", "))) }
}

/// One of the API's times, which are in UTC.
pub(crate) fn to_the_second(time: &str) -> String {
    time.split_once('.').map_or_else(|| time.to_owned(), |(whole, _)| format!("{whole}Z"))
}
