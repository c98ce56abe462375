//! The `berth` command: its [`commands`] in groups by task, the dashboard in [`ui`], and what they share.

mod allocator;
mod commands;
mod consent;
mod describe;
mod failure;
mod flags;
mod global;
mod output;
mod signals;
mod ui;
mod wait;
mod workload_file;

use std::process::ExitCode;

use clap::Parser;

use commands::{Cli, Command, run};
use failure::Failure;

pub fn main() -> ExitCode {
    let Cli { mut global, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && std::env::args_os().any(|word| word == "--json") => {
            let failure = Failure::usage(error.to_string().trim().trim_start_matches("error: "));
            return output::report(&failure, true);
        }
        // The message may quote an argument, and Clap escapes nothing.
        Err(error) if error.use_stderr() => {
            error.to_string().lines().for_each(|line| output::note(output::printable(line)));
            return ExitCode::from(error.exit_code() as u8);
        }
        Err(error) => error.exit(),
    };
    if !matches!(command, Command::Keeper { .. } | Command::Guard | Command::Gate) {
        global.find_home();
    }
    match run(command, &global) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => output::report(&failure, global.json),
    }
}
