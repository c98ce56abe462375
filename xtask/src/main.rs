//! `cargo xtask`: the chores that contributors and CI run. Each is a module.

mod bench;
mod check;
mod deny;
mod fuzz;
mod lab;
mod layers;
mod package;
mod released;
mod upgrade;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

use workspace::Workspace;

/// A contributor's chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Run all that a change must pass. `.ci/run` installs what this needs, and then runs it
    Check(check::Args),
    /// Check that imports point down
    Layers,
    /// Check the dependencies' licences, sources and duplicates
    Deny,
    /// Look the dependencies up in RustSec's advisories. It needs the network
    Advisories,
    /// Upgrade a real cluster from the last release. It needs root and Docker
    Upgrade(upgrade::Args),
    /// Test on virtual machines with Debian's kernel, systemd and Docker. It needs root
    Lab(lab::Args),
    /// Run the benchmarks on this tree and on the last release, and compare them. It needs root
    Bench(bench::Args),
    /// Build the release archive and its checksum
    Package(package::Args),
    /// Run one decoder under libFuzzer. It needs a C++ compiler
    Fuzz(fuzz::Args),
}

fn main() -> ExitCode {
    let outcome =
        if fuzz::stands_in_for_rustc() { fuzz::instrument() } else { run(Chore::parse()) };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(chore: Chore) -> anyhow::Result<()> {
    let workspace = &Workspace::find()?;
    match chore {
        Chore::Check(args) => check::run(workspace, &args),
        Chore::Layers => layers::run(workspace),
        Chore::Deny => deny::run(workspace),
        Chore::Advisories => deny::advisories(workspace),
        Chore::Upgrade(args) => upgrade::run(workspace, &args),
        Chore::Lab(args) => lab::run(workspace, &args),
        Chore::Bench(args) => bench::run(workspace, &args),
        Chore::Package(args) => package::run(workspace, &args),
        Chore::Fuzz(args) => fuzz::run(workspace, &args),
    }
}
