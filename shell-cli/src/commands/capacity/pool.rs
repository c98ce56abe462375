//! `berth pool`: the pools that volumes are kept in.

use berth_api::pools::{Pool, SharedPool};
use berth_core::model::{ByteCount, Name};
use berth_file::units::{format_size, parse_size};

use crate::failure::{Failure, unread};
use crate::flags::Freshness;
use crate::global::Global;
use crate::output::{self, bytes, table};

/// List pools of storage, and declare those that every node can reach
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  berth pool set nfs --class network --size 2TiB --path /mnt/nfs"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the shared pools and each node's own
    #[command(after_help = "Example:\n  berth pool list")]
    List(Freshness),
    /// Declare a shared pool, or change it. A node declares its own with `node run --pool`
    #[command(
        after_help = "Example:\n  berth pool set nfs --class network --size 2TiB --path /mnt/nfs"
    )]
    #[command(visible_alias = "create")]
    Set {
        name: Name,
        /// What volumes may take of it, such as 2TiB
        #[arg(long, value_parser = parse_size, allow_hyphen_values = true)]
        size: ByteCount,
        /// The kind of storage, which volumes can ask for [default: the one it has, or NAME]
        #[arg(long)]
        class: Option<Name>,
        /// Where every node has it mounted [default: the path that it has, or /mnt/NAME]
        #[arg(long)]
        path: Option<String>,
    },
    /// Forget a shared pool that has no volumes
    #[command(after_help = "Example:\n  berth pool delete nfs")]
    Delete { name: Name },
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let mut client = global.client()?;
    match args.command {
        Command::List(Freshness { stale }) => {
            let list = client.pools(stale).await.map_err(unread)?;
            let none = "No pools. `berth pool set` and `berth node run --pool` declare them.";
            global.show_or(&list, |list| overview(&list.items), none)
        }
        Command::Set { name, size, class, path } => {
            let pool = client
                .set_pool(&name, &SharedPool { size: format_size(size), class, path })
                .await?;
            global.show(&pool, |pool| overview(std::slice::from_ref(pool)))
        }
        Command::Delete { name } => {
            let removed = client.delete_pool(&name).await?;
            global.show(&removed, |_| format!("{name}: deleted"))
        }
    }
}

pub(crate) fn overview(pools: &[Pool]) -> String {
    let row = |pool: &Pool| {
        [
            pool.name.clone(),
            pool.class.clone(),
            pool.node.clone().unwrap_or_else(|| "(shared)".to_owned()),
            bytes(pool.size_bytes),
            bytes(pool.used_bytes),
            bytes(pool.size_bytes.saturating_sub(pool.used_bytes)),
            output::printable(&pool.path).to_string(),
        ]
    };
    table(["POOL", "CLASS", "NODE", "SIZE", "USED", "FREE", "PATH"], pools.iter().map(row))
}
