//! `berth switch` and `berth giveback`: move instances, and wait until they run at their new nodes.

use berth_api::client::Client;
use berth_api::life::{Destination, Move, Moving};
use berth_core::model::NodeName;
use serde_json::json;

use crate::describe::phrases::summary;
use crate::failure::Failure;
use crate::global::{GivenName, Global, short_name};
use crate::output;
use crate::wait::{WaitFlags, follow, rollout};

/// Move an instance to another node, or give an orphan a new one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth switch db\n  berth switch web --slot 2 --to n3\n  \
    berth switch web --to n3,n4")]
pub(crate) struct SwitchArgs {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    /// With several, every slot that is on none of them moves [default: another node, by the
    /// workload's policy]
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    to: Vec<NodeName>,
    /// Hand it over with its resources' `migrate` commands
    #[arg(long)]
    live: bool,
    /// [default: the only slot, or else those that have no ready node]
    #[arg(long, value_name = "N")]
    slot: Option<u32>,
    #[command(flatten)]
    wait: WaitFlags,
}

/// Move a workload's instances to where its policy would have them now, with few moves
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth giveback web")]
pub(crate) struct GivebackArgs {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    #[command(flatten)]
    wait: WaitFlags,
}

pub(crate) async fn switch(args: SwitchArgs, global: &Global) -> Result<(), Failure> {
    let (name, mut client) = (global.resolve(args.name)?, global.client()?);
    let moving = client
        .switch(&name, &Destination { to: args.to, slot: args.slot, live: args.live })
        .await?;
    follow(&mut client, &moving, &args.wait, global).await
}

pub(crate) async fn giveback(args: GivebackArgs, global: &Global) -> Result<(), Failure> {
    let (name, mut client) = (global.resolve(args.name)?, global.client()?);
    let moving = client.giveback(&name).await?;
    follow(&mut client, &moving, &args.wait, global).await
}

async fn follow(
    client: &mut Client,
    moving: &Moving,
    wait: &WaitFlags,
    global: &Global,
) -> Result<(), Failure> {
    let name = short_name(&moving.namespace, &moving.name);
    let say =
        |text: String| if global.json { Ok(()) } else { output::print(format!("{name}: {text}")) };
    for Move { slot, from, to } in &moving.moves {
        let from = from.as_ref().map(|from| format!(" from {from}")).unwrap_or_default();
        say(format!("slot {slot} moves{from} to {to}"))?;
    }
    if moving.moves.is_empty() {
        say("nothing to move".to_owned())?;
    }
    let mut answer = json!(moving);
    if !wait.detach {
        answer["outcomes"] = json!(follow::follow(client, &[moving.orchestration_id], wait).await?);
        if !global.json && !moving.moves.is_empty() {
            let now = rollout::look(client, &moving.namespace, &[&*moving.name].into()).await?;
            now.values().try_for_each(|workload| output::print(summary(workload)))?;
        }
    }
    if global.json { output::json(&answer) } else { Ok(()) }
}
