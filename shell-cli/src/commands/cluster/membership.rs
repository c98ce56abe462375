//! `berth node remove`, `confirm-off`, `maintain` and `floor`.

use std::time::Duration;

use berth_api::membership::{Departed, RemovalQuery, VersionFloor};
use berth_api::nodes::NodeDetail;
use berth_core::format::Level;
use berth_core::model::NodeName;
use berth_file::units::parse_duration;

use crate::describe::nodes::status;
use crate::failure::Failure;
use crate::global::Global;
use crate::output::to_the_second;
use crate::wait::{WaitFlags, WaitState};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Give a node a longer lease, so that its instances outlast its restart or upgrade
    #[command(
        after_help = "Examples:\n  berth node maintain n2 --for 10m\n  berth node maintain n2 --end"
    )]
    Maintain {
        /// Its name or id
        node: NodeName,
        /// Nothing fails over from it for this long
        #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration, default_value = "10m")]
        length: Duration,
        /// End the maintenance now
        #[arg(long, conflicts_with = "length")]
        end: bool,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Take a node out of the cluster for good, revoke its certificate and free its name
    #[command(after_help = "Examples:\n  berth node remove n2\n  berth node remove n2 --force")]
    Remove {
        /// Its name or id
        node: NodeName,
        /// Remove it even though it is live. It stops its instances and ends
        #[arg(long)]
        force: bool,
        /// Also attest that it is off, as `confirm-off` does
        #[arg(long)]
        off: bool,
    },
    /// Attest that nothing runs on a node, so that what waits for it starts elsewhere
    #[command(
        after_help = "If the node is not off, two copies may run.\n\nExample:\n  berth node confirm-off n2"
    )]
    ConfirmOff {
        /// Its name or id. It may have been removed
        node: NodeName,
    },
    /// Show the version floor, below which no node may run
    #[command(after_help = "Examples:\n  berth node floor\n  berth node floor --raise")]
    Floor {
        /// Raise it once every node is upgraded. No node can then go back
        #[arg(long)]
        raise: bool,
    },
}

pub(crate) async fn run(command: Command, global: &Global) -> Result<(), Failure> {
    let mut client = global.client()?;
    match command {
        Command::Maintain { node, length, end, wait } => {
            let mut detail = client.maintain(&node, (!end).then_some(length)).await?;
            if !end && !wait.detach {
                let fetch = async |seen: Option<(&str, Duration)>| client.node(&node, seen).await;
                detail = wait.until_answer(fetch, progress).await?;
            }
            global.show(&detail, maintenance)
        }
        Command::Remove { node, force, off } => {
            let departed = client.remove_node(&node, RemovalQuery { force, off }).await?;
            global.show(&departed, |departed| removal(&node, departed))
        }
        Command::ConfirmOff { node } => {
            global.show(&client.confirm_off(&node).await?, |_| format!("{node}: confirmed off"))
        }
        Command::Floor { raise } => {
            let floor = if raise { client.raise_floor().await? } else { client.floor().await? };
            if raise && floor.floor < Level::CURRENT.number() && floor.upgraded.is_empty() {
                let message = format!(
                    "the floor stays at level {}, since no node runs this release yet: restart each \
                     with the new binary first",
                    floor.floor
                );
                return Err(Failure::failed("node_not_upgraded", message));
            }
            global.show(&floor, |VersionFloor { floor, upgraded, at_floor }| {
                match (upgraded.len(), at_floor.len()) {
                    (0, _) => format!("the floor is level {floor}, and every node is at it"),
                    (_, 0) => format!(
                        "the floor is level {floor}, and every node is past it: it can be raised"
                    ),
                    _ => format!(
                        "the floor is level {floor}. Not yet upgraded: {}",
                        at_floor.join(", ")
                    ),
                }
            })
        }
    }
}

fn progress(NodeDetail { node, .. }: &NodeDetail) -> Result<WaitState, Failure> {
    match &node.maintenance {
        Some(maintenance) if maintenance.safe_to_stop && node.status != "lost" => {
            Ok(WaitState::Done)
        }
        Some(_) if node.status != "lost" => {
            Ok(WaitState::Waiting("waiting for the longer lease to arrive".to_owned()))
        }
        _ => Err(Failure::failed(
            "superseded",
            format!("{} was lost, or its maintenance ended", node.name),
        )
        .after_commit()),
    }
}

fn removal(node: &NodeName, &Departed { id, instances_left }: &Departed) -> String {
    match instances_left {
        0 => format!("{node}: removed"),
        left => format!(
            "{node}: removed. {left} instance(s) move as their grants end. For any that still \
             waits, turn it off and run `berth node confirm-off {id}`"
        ),
    }
}

fn maintenance(NodeDetail { node, .. }: &NodeDetail) -> String {
    let Some(maintenance) = &node.maintenance else {
        return format!("{}: {}", node.name, status(node));
    };
    let mut text =
        format!("{}: in maintenance until {}", node.name, to_the_second(&maintenance.until));
    if maintenance.safe_to_stop {
        text += ". Its berth can be stopped now";
    }
    if maintenance.all_leases {
        text += ". The quorum depends on it, so nothing fails over from any node meanwhile";
    }
    text
}
