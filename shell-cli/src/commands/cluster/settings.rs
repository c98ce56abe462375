//! `berth settings`: show or change what holds for the whole cluster.

use std::time::Duration;

use berth_api::cluster::{NewSettings, Settings};
use berth_file::units::{format_duration, parse_duration};

use crate::failure::{Failure, unread};
use crate::global::Global;

/// Show or change the cluster's settings
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth settings\n  berth settings --lease 10s")]
pub(crate) struct Args {
    /// How long a node that is cut off keeps its fenced instances. Failover takes a little longer
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    lease: Option<Duration>,
    /// The most servers that vote: 1, 3, 5 or 7
    #[arg(long, value_name = "N")]
    max_voters: Option<u8>,
    /// How long a node's certificate lasts. It is renewed after a third of that
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    certificate_lifetime: Option<Duration>,
    /// Show one server's own view, which needs no quorum and may be behind
    #[arg(long, conflicts_with_all = ["lease", "max_voters", "certificate_lifetime"])]
    stale: bool,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let mut client = global.client()?;
    let new = NewSettings {
        lease: args.lease.map(format_duration),
        max_voters: args.max_voters,
        certificate_lifetime: args.certificate_lifetime.map(format_duration),
    };
    let settings = match new == NewSettings::default() {
        true => client.settings(args.stale).await.map_err(unread)?,
        false => client.configure(&new).await?,
    };
    global.show(&settings, |Settings { lease, max_voters, certificate_lifetime }| {
        format!(
            "lease: {lease}\nmax-voters: {max_voters}\ncertificate-lifetime: {certificate_lifetime}"
        )
    })
}
