//! `berth switch` and `berth giveback`: move instances, and wait until they run at their new nodes.

use berth_core::name::{FullName, NodeName};
use berth_net::api::life::{Destination, Move, Moving};
use berth_net::api::status::{Status, StatusQuery, Workload};
use berth_net::client::Client;

use crate::delete::is_out_of_touch;
use crate::global::{GivenName, short_name};
use crate::status::describe;
use crate::wait::{Progress, Wait};
use crate::{Failure, Global, output, rollout};

/// Move an instance to another node, or give an orphan a new one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth switch db\n  berth switch web --slot 2 --to n3")]
pub(crate) struct SwitchArgs {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    /// [default: another node, by the workload's policy]
    #[arg(long, value_name = "NODE")]
    to: Option<NodeName>,
    /// [default: the only slot, or else those that have no ready node]
    #[arg(long, value_name = "N")]
    slot: Option<u32>,
    #[command(flatten)]
    wait: Wait,
}

/// Move a workload's instances to where its policy would have them now, with few moves
#[derive(clap::Args)]
#[command(after_help = "Example:\n  berth giveback web")]
pub(crate) struct GivebackArgs {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    #[command(flatten)]
    wait: Wait,
}

pub(crate) async fn switch(args: SwitchArgs, global: &Global) -> Result<(), Failure> {
    let (name, mut client) = (global.resolve(args.name)?, global.client()?);
    let moving = client.switch(&name, &Destination { to: args.to, slot: args.slot }).await?;
    follow(&mut client, &name, &moving, &args.wait, global).await
}

pub(crate) async fn giveback(args: GivebackArgs, global: &Global) -> Result<(), Failure> {
    let (name, mut client) = (global.resolve(args.name)?, global.client()?);
    let moving = client.giveback(&name).await?;
    follow(&mut client, &name, &moving, &args.wait, global).await
}

async fn follow(
    client: &mut Client,
    given: &FullName,
    moving: &Moving,
    wait: &Wait,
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
    } else if !wait.detach {
        let judge = |status: &Status| {
            let Some(workload) = status.workloads.first() else {
                return Err(
                    Failure::failed("superseded", format!("{name} was deleted")).after_commit()
                );
            };
            let behind = moving.moves.iter().map(|one| lag(workload, one));
            let behind = behind.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().next();
            Ok(behind.map_or(Progress::Done, |what| Progress::waiting(format!("{name}: {what}"))))
        };
        let status = wait.until(client, &StatusQuery::of(given), judge).await?;
        if !global.json {
            output::print(rollout::summary(&status.workloads[0]))?;
        }
    }
    if global.json { output::json(moving) } else { Ok(()) }
}

/// What the move still waits for.
fn lag(workload: &Workload, Move { slot, to, .. }: &Move) -> Result<Option<String>, Failure> {
    let mut instances = workload.instances.iter().filter(|instance| instance.slot == *slot);
    let newest = instances.next();
    let Some(new) = newest.filter(|new| new.node.as_ref() == Some(to)) else {
        let now = newest.map_or("it is stopped".to_owned(), describe);
        let message =
            format!("the move of slot {slot} to {to} was given up: {}", output::printable(&now));
        return Err(Failure::failed("move_abandoned", message).after_commit());
    };
    rollout::check(workload, new)?;
    let old = instances.find(|old| !is_out_of_touch(&old.state));
    Ok(if new.state == "running" { old.map(describe) } else { Some(describe(new)) })
}
