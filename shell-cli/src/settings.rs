//! `berth settings`: show or change what holds for the whole cluster.

use std::time::Duration;

use berth_net::api::cluster::Settings;
use berth_net::units::{format_duration, parse_duration};

use crate::{Failure, Global, output};

/// Show or change the cluster's settings
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth settings\n  berth settings --lease 10s")]
pub(crate) struct Args {
    /// How long a node that is cut off keeps its fenced instances. Failover takes a little longer
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lease: Option<Duration>,
    /// Show one server's own view, which needs no quorum and may be behind
    #[arg(long, conflicts_with = "lease")]
    stale: bool,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let mut client = global.client()?;
    let settings = match args.lease {
        Some(lease) => client.configure(&Settings { lease: format_duration(lease) }).await?,
        None => {
            client.settings(args.stale).await.map_err(|error| Failure::from(error).offer_stale())?
        }
    };
    match global.json {
        true => output::json(&settings),
        false => output::print(format_args!("lease: {}", settings.lease)),
    }
}
