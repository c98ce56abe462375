//! `berth ip`: IP leases, and the pools that they come from.

use std::net::IpAddr;

use berth_api::ip_leases::{IpLease, IpPool, NewIpPool};
use berth_api::list::ListQuery;
use berth_core::model::Name;

use crate::failure::{Failure, unread};
use crate::flags::Freshness;
use crate::global::{GivenName, Global, short_name, show_list};
use crate::output::{printable, table};

const POOL_HEADER: [&str; 4] = ["POOL", "ADDRESSES", "INTERFACE", "USED"];

/// List and release IP leases, and declare their pools
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth ip pool set public 192.0.2.10-192.0.2.20/24 --interface eth0\n  berth ip list"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the leases, each with the node that holds its address
    #[command(after_help = "Example:\n  berth ip list")]
    List(Freshness),
    /// Take a port's lease out of its workload, as a new revision
    #[command(after_help = "Example:\n  berth ip release web http")]
    Release { workload: GivenName, port: Name },
    /// List, declare and delete pools
    #[command(after_help = "Example:\n  berth ip pool list")]
    #[command(subcommand)]
    Pool(PoolCommand),
}

#[derive(clap::Subcommand)]
enum PoolCommand {
    /// List them
    #[command(after_help = "Example:\n  berth ip pool list")]
    List(Freshness),
    /// Declare one, or change it
    #[command(
        after_help = "Example:\n  berth ip pool set public 192.0.2.10-192.0.2.20/24 --interface eth0"
    )]
    Set {
        name: Name,
        /// With the prefix of their subnet
        #[arg(value_name = "FIRST[-LAST]/PREFIX", value_parser = parse_range)]
        range: (IpAddr, IpAddr, u8),
        /// To which an ingress node adds an address
        #[arg(long)]
        interface: String,
    },
    /// Forget one that has no leases
    #[command(after_help = "Example:\n  berth ip pool delete public")]
    Delete { name: Name },
}

pub(crate) async fn run(Args { command }: Args, global: &Global) -> Result<(), Failure> {
    let client = &mut global.client()?;
    match command {
        Command::List(Freshness { stale }) => {
            let query =
                ListQuery { namespace: global.namespace.clone(), stale, ..ListQuery::default() };
            let header = ["ADDRESS", "WORKLOAD", "PORT", "POOL", "SHARING KEY", "NODE", "STATE"];
            show_list(
                global,
                &client.ip_leases(&query).await.map_err(unread)?,
                header,
                lease_row,
                "No IP leases. A port's `ip` takes one.",
            )
        }
        Command::Release { workload, port } => {
            let released = client.release_ip_lease(&global.resolve(workload)?, &port).await?;
            global.show(&released, |it| format!("the lease of {}: released", it.name))
        }
        Command::Pool(PoolCommand::List(Freshness { stale })) => show_list(
            global,
            &client.ip_pools(stale).await.map_err(unread)?,
            POOL_HEADER,
            pool_row,
            "No IP pools. `berth ip pool set` declares one.",
        ),
        Command::Pool(PoolCommand::Set { name, range: (first, last, prefix), interface }) => {
            let pool =
                client.set_ip_pool(&name, &NewIpPool { first, last, prefix, interface }).await?;
            global.show(&pool, |pool| table(POOL_HEADER, [pool_row(pool)]))
        }
        Command::Pool(PoolCommand::Delete { name }) => {
            global.show(&client.delete_ip_pool(&name).await?, |it| format!("{}: deleted", it.name))
        }
    }
}

fn parse_range(text: &str) -> Result<(IpAddr, IpAddr, u8), &'static str> {
    let parse = || {
        let (range, prefix) = text.split_once('/')?;
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some((first.trim().parse().ok()?, last.trim().parse().ok()?, prefix.trim().parse().ok()?))
    };
    parse().ok_or("write addresses and their subnet's prefix, as in 192.0.2.10-192.0.2.20/24")
}

fn lease_row(it: &IpLease) -> [String; 7] {
    [
        format!("{}/{}", it.address, it.protocol),
        short_name(&it.namespace, &it.workload),
        it.port.clone(),
        it.pool.clone(),
        it.sharing_key.clone().unwrap_or_default(),
        it.node.clone().unwrap_or_default(),
        printable(it.failure.as_deref().unwrap_or(if it.up { "up" } else { "moving" })),
    ]
}

fn pool_row(it: &IpPool) -> [String; 4] {
    [
        it.name.clone(),
        format!("{}-{}/{}", it.first, it.last, it.prefix),
        it.interface.clone(),
        it.used.to_string(),
    ]
}
