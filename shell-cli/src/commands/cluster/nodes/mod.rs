//! `berth node list`, `drain`, `freeze`, `fence-agent` and their like.

mod table;

use std::time::Duration;

use crate::commands::capacity::volume::moves;
use berth_api::client::Client;
use berth_api::nodes::{NewFenceAgent, Node, NodeDetail, Resident};
use berth_core::model::NodeName;

use crate::describe::nodes::status;
use crate::describe::phrases::slot;
use crate::failure::{Failure, unread};
use crate::flags::{Freshness, Selection};
use crate::global::{Global, short_name};
use crate::output;
use crate::wait::{WaitFlags, WaitState};

/// A drain's line of progress names at most this many of the instances that it waits for.
const MAX_NAMED: usize = 3;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List the nodes, with what each has promised of what it may, and what it uses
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
        /// Move the volumes that only this node has, and with them their instances
        #[arg(long, conflicts_with = "detach")]
        move_volumes: bool,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Let a drained node take instances again. Nothing moves back by itself
    #[command(after_help = "Example:\n  berth node undrain n2")]
    Undrain {
        /// Its name or id
        node: NodeName,
    },
    /// Keep anything from starting, stopping or restarting on a node by itself
    #[command(after_help = "Example:\n  berth node freeze n2")]
    Freeze(Freezing),
    /// Let a frozen node look after its instances again
    #[command(after_help = "Example:\n  berth node unfreeze n2")]
    Unfreeze(Freezing),
    /// Say how the servers turn a lost node off, for workloads with `stonith`
    #[command(after_help = "Examples:\n  berth node fence-agent n2 --option ip=192.0.2.7 -- \
        fence_ipmilan\n  berth node fence-agent n2 --remove")]
    FenceAgent {
        /// Its name or id
        node: NodeName,
        /// A line of the agent's standard input, which is never shown. May be repeated
        #[arg(long = "option", value_name = "KEY=VALUE")]
        options: Vec<String>,
        /// Take the node's agent away
        #[arg(long, conflicts_with_all = ["options", "command"])]
        remove: bool,
        /// A program that every server has, and its arguments
        #[arg(last = true, required_unless_present = "remove", value_name = "CMD")]
        command: Vec<String>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Freezing {
    /// Its name or id
    node: NodeName,
    #[command(flatten)]
    wait: WaitFlags,
}

pub(crate) async fn run(command: Command, global: &Global) -> Result<(), Failure> {
    let mut client = global.client()?;
    let detail = match command {
        Command::List { selection, freshness } => {
            let query = selection.query(global, freshness.stale);
            let list = client.nodes(&query).await.map_err(unread)?;
            return global.show_or(&list, |list| table::overview(&list.items), "No nodes match.");
        }
        Command::Drain { node, move_volumes, wait } => {
            // The moves come first, so that the instances of one that fails can start here again.
            if move_volumes {
                moves::move_all_off(&mut client, &node, wait.timeout).await?;
            }
            let mut detail = client.drain(&node).await?;
            name_volumes(&mut client, &detail.node.name).await.map_err(Failure::after_commit)?;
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
        Command::Freeze(args) => set_frozen(&mut client, args, true).await?,
        Command::Unfreeze(args) => set_frozen(&mut client, args, false).await?,
        Command::FenceAgent { node, options, remove, command } => {
            let agent = NewFenceAgent { command, options: Some(read_options(&options)?) };
            let detail = client.set_fence_agent(&node, (!remove).then_some(&agent)).await?;
            if !global.json {
                let has = if detail.node.has_fence_agent { "a" } else { "no" };
                return output::print(format_args!(
                    "{}: it has {has} fence agent",
                    detail.node.name
                ));
            }
            detail
        }
    };
    global.show(&detail, |detail| format!("{}: {}", detail.node.name, status(&detail.node)))
}

async fn name_volumes(client: &mut Client, node: &str) -> Result<(), Failure> {
    let volumes = moves::only_on(client, node).await?;
    let names = Vec::from_iter(volumes.iter().map(|it| short_name(&it.namespace, &it.name)));
    if !names.is_empty() {
        output::warn(&format!(
            "only {node} has the data of {}, whose instances cannot leave without it: add --move-volumes",
            names.join(", ")
        ));
    }
    Ok(())
}

async fn set_frozen(
    client: &mut Client,
    Freezing { node, wait }: Freezing,
    frozen: bool,
) -> Result<NodeDetail, Failure> {
    let mut detail = client.set_frozen(&node, frozen).await?;
    let judge = |now: &NodeDetail| match &now.node {
        Node { name, .. } if now.node.frozen != frozen => {
            let message = format!("another command undid it before {name} had obeyed");
            Err(Failure::failed("superseded", message).after_commit())
        }
        Node { status, .. } if now.obeyed || status == "lost" => Ok(WaitState::Done),
        Node { name, .. } => Ok(WaitState::Waiting(format!("waiting for {name} to obey"))),
    };
    if !wait.detach {
        let fetch = async |seen: Option<(&str, Duration)>| client.node(&node, seen).await;
        detail = wait.until_answer(fetch, judge).await?;
    }
    if detail.node.status == "lost" {
        output::warn(&format!("{} is lost, and obeys once it returns", detail.node.name));
    }
    Ok(detail)
}

/// Reads the `--option` flags. Clap does not parse them, since its errors would quote a password.
fn read_options(options: &[String]) -> Result<serde_json::Value, Failure> {
    let mut table = serde_json::Map::new();
    for option in options {
        let (key, value) = option
            .split_once('=')
            .ok_or_else(|| Failure::usage("write each --option as KEY=VALUE"))?;
        if table.insert(key.to_owned(), value.into()).is_some() {
            return Err(Failure::usage(format!("--option {key} is given twice")));
        }
    }
    Ok(table.into())
}

fn progress(NodeDetail { node, instances, .. }: &NodeDetail) -> Result<WaitState, Failure> {
    if !node.drained {
        let message = format!("{} was undrained before it was empty", node.name);
        return Err(Failure::failed("undrained", message));
    }
    if node.status != "draining" {
        return Ok(WaitState::Done);
    }
    let mut left: Vec<_> = instances.iter().collect();
    // The instances that are stuck come first, and one that only waits for its turn is not stuck.
    left.sort_by_key(|one| one.waiting.as_ref().is_none_or(|wait| wait.reason == "turn"));
    let named: Vec<_> = left.iter().take(MAX_NAMED).map(|one| describe(one)).collect();
    Ok(WaitState::Waiting(format!("{} left on {}: {}", left.len(), node.name, named.join("; "))))
}

fn describe(instance: &Resident) -> String {
    let (slot, state) = (slot(instance.slot), &instance.state);
    let name = short_name(&instance.namespace, &instance.workload);
    match (&instance.moving_to, &instance.waiting) {
        (Some(next), _) => format!("{name} {slot} is {state}, on its way to {next}"),
        (None, Some(wait)) => format!("{name} {slot} cannot move: {}", wait.message),
        (None, None) => format!("{name} {slot} is {state}"),
    }
}

fn lost(NodeDetail { node, instances, .. }: &NodeDetail) -> String {
    let left = match instances.len() {
        0 => String::new(),
        count => format!(" {count} instance(s) may still be running there."),
    };
    format!("{} is lost. It is recorded as drained, and stays so if it returns.{left}", node.name)
}
