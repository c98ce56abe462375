//! `berth overlay`: the WireGuard network between the nodes.

use std::time::Duration;

use berth_api::overlay::Overlay;

use crate::failure::Failure;
use crate::global::Global;
use crate::output::{printable, table};
use crate::wait::{WaitFlags, WaitState};

/// Show the overlay network, or turn it on or off
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth overlay on\n  berth overlay")]
pub(crate) struct Args {
    #[arg(value_parser = ["on", "off"])]
    switch: Option<String>,
    #[command(flatten)]
    wait: WaitFlags,
}

pub(crate) async fn run(Args { switch, wait }: Args, global: &Global) -> Result<(), Failure> {
    let client = &mut global.client()?;
    let overlay = match switch {
        None => client.overlay(None).await?.value,
        Some(switch) => match client.set_overlay(switch == "on").await? {
            begun if wait.detach => begun,
            _ => {
                wait.until_answer(
                    async |seen: Option<(&str, Duration)>| client.overlay(seen).await,
                    progress,
                )
                .await?
            }
        },
    };
    global.show(&overlay, |it| {
        let rows = it.nodes.iter().map(|node| {
            [
                node.name.clone(),
                node.ip.to_string(),
                node.state.clone(),
                printable(node.failure.as_deref().unwrap_or_default()),
            ]
        });
        format!(
            "The overlay {} is {}.\n{}",
            it.range,
            if it.on { "on" } else { "off" },
            table(["NODE", "IP", "STATE", "NOTE"], rows)
        )
    })
}

fn progress(overlay: &Overlay) -> Result<WaitState, Failure> {
    let first = |state| overlay.nodes.iter().find(|node| node.state == state);
    match (first("pending"), first("failed")) {
        (Some(node), _) => Ok(WaitState::Waiting(format!("waiting for {}", node.name))),
        (None, Some(node)) => {
            let message = format!(
                "the overlay is on, and {} goes on trying: {}",
                node.name,
                node.failure.as_deref().unwrap_or_default()
            );
            Err(Failure::failed("overlay_failed", message).after_commit())
        }
        (None, None) => Ok(WaitState::Done),
    }
}
