//! `berth token`: the tokens with which nodes join.

use crate::{Failure, Global, output};

/// Make tokens with which nodes join
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLE: &str = "Example:\n  \
    berth node run --dir n2 --name n2 --listen 10.0.0.2:7400 --join \"$(berth token create)\"";

#[derive(clap::Subcommand)]
enum Command {
    /// Print a token that admits one node, within 24 hours
    #[command(after_help = EXAMPLE)]
    Create,
}

pub(crate) async fn run(
    Args { command: Command::Create }: Args,
    global: &Global,
) -> Result<(), Failure> {
    let new = global.client()?.create_join_token().await?;
    if global.json { output::json(&new) } else { output::print(new.token) }
}
