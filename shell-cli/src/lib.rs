//! The `berth` command. Each subcommand is a module with its `Args` and a `run`, and one line in
//! each of [`Command`] and [`run`].

mod failure;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use berth_core::name::Name;
use clap::{Parser, Subcommand};

pub use failure::Failure;

pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::parse();
    match run(command, &global) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(global.json),
    }
}

/// Places workloads on a cluster and keeps them running, never as two copies
#[derive(Parser)]
#[command(name = "berth", version)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// The cluster's client configuration, such as admin.toml [default: that of `berth dev`]
    #[arg(long, global = true, env = "BERTH_CONFIG", value_name = "PATH")]
    config: Option<PathBuf>,
    /// Ask only this server
    #[arg(long, global = true, value_name = "IP:PORT")]
    addr: Option<SocketAddr>,
    /// The namespace of a name or a file that gives none [default: default]
    #[arg(short, long, global = true)]
    namespace: Option<Name>,
    /// Print JSON, errors included
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    #[command(external_subcommand)]
    Unknown(Vec<String>),
}

fn run(command: Command, _global: &Global) -> Result<(), Failure> {
    match command {
        Command::Unknown(words) => {
            block_on(async { Err(Failure::usage(format!("unknown command {words:?}"))) })
        }
    }
}

/// Each command makes its own runtime, because the keeper must have none.
fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(anyhow::Error::from)?.block_on(command)
}
