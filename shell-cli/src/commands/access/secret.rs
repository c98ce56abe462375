//! `berth secret`. A value comes only on standard input, so that it is in no process's arguments.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Read};

use berth_api::secrets::Secret;
use berth_core::model::Name;
use berth_core::state::MAX_SECRET_BYTES;

use crate::failure::{Failure, unread};
use crate::flags::Freshness;
use crate::global::{GivenName, Global, short_name, show_list};
use crate::output::{self, to_the_second};

const EXAMPLES: &str =
    "Examples:\n  berth secret set db-password\n  berth secret set shop/tls < key.pem";

/// Set, list and delete secrets. No command shows a value
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store what is on standard input as a new version. An instance gets it when it restarts
    #[command(after_help = EXAMPLES)]
    Set {
        /// NAME or NAMESPACE/NAME
        name: GivenName,
    },
    /// List the secrets, with the workloads that use them
    #[command(after_help = "Example:\n  berth secret list -n shop")]
    List(Freshness),
    /// Delete a secret that no workload uses
    #[command(after_help = "Example:\n  berth secret delete db-password")]
    Delete { name: GivenName },
    /// Replace the cluster key. It is also replaced whenever a server joins or is removed
    #[command(after_help = "Example:\n  berth secret rotate-key")]
    RotateKey,
}

pub(crate) async fn run(Args { command }: Args, global: &Global) -> Result<(), Failure> {
    let mut client = global.client()?;
    match command {
        Command::Set { name } => {
            let secret = client.set_secret(&global.resolve(name)?, read_value()?).await?;
            if !secret.behind.is_empty() {
                output::note(format_args!(
                    "Until restarted, these keep an earlier version: {}",
                    names(&secret.behind)
                ));
            }
            global.show(&secret, |it| {
                format!("{}: version {}", short_name(&it.namespace, &it.name), it.version)
            })
        }
        Command::List(freshness) => {
            let list = client.secrets(&freshness.query(global)).await.map_err(unread)?;
            let row = |it: &Secret| {
                [
                    short_name(&it.namespace, &it.name),
                    it.version.to_string(),
                    to_the_second(&it.set_at),
                    names(&it.used_by),
                    names(&it.behind),
                ]
            };
            show_list(
                global,
                &list,
                ["SECRET", "VERSION", "SET", "USED BY", "BEHIND"],
                row,
                "No secrets.",
            )
        }
        Command::Delete { name } => global
            .show(&client.delete_secret(&global.resolve(name)?).await?, |it| {
                format!("{}: deleted", it.name)
            }),
        Command::RotateKey => global.show(&client.rotate_key().await?, |key| {
            format!(
                "the cluster key has generation {}, sealed to {}",
                key.generation,
                key.holders.join(", ")
            )
        }),
    }
}

fn read_value() -> Result<Vec<u8>, Failure> {
    let mut value = Vec::new();
    let read = match io::stdin().is_terminal() {
        true => {
            output::note("Type the value, which is not shown, and press Enter.");
            console::Term::stderr().read_secure_line().map(|line| value = line.into_bytes())
        }
        false => io::stdin().take(MAX_SECRET_BYTES as u64 + 1).read_to_end(&mut value).map(drop),
    };
    read.map_err(|error| Failure::usage(format!("cannot read standard input: {error}")))?;
    match value.len() {
        0 => Err(Failure::usage("the value is empty: give it on standard input")),
        1..=MAX_SECRET_BYTES => Ok(value),
        _ => Err(Failure::usage(format!("a secret may have {MAX_SECRET_BYTES} bytes at most"))),
    }
}

fn names(names: &BTreeSet<Name>) -> String {
    Vec::from_iter(names.iter().map(Name::as_str)).join(", ")
}
