//! Runs the test that upgrades a real cluster from the last release.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::released::Released;
use crate::workspace::{Run, Workspace, announce};

/// Selects the tests that need the released binary.
const FILTER: &str = "upgrade::";
/// The variable in which they look for it.
pub const RELEASED: &str = "BERTH_RELEASED";
/// Optimising the release's core would cost more time than it saves in one test.
const QUICK_BUILD: [&str; 1] = ["--config=profile.dev.package.berth-core.opt-level=0"];

#[derive(Default, clap::Args)]
pub struct Args {
    #[command(flatten)]
    released: Released,
}

pub fn released_binary(workspace: &Workspace, args: &Args) -> Result<PathBuf> {
    Ok(args.released.programs(workspace, &["berth"], &QUICK_BUILD)?.get("berth")?.into())
}

pub fn run(workspace: &Workspace, args: &Args) -> Result<()> {
    let released = released_binary(workspace, args)?;
    let tests = || {
        workspace.cargo(&format!("test --locked --workspace --test cluster -- --ignored {FILTER}"))
    };
    // A filter that selects nothing would pass.
    let listed = tests().arg("--list").read()?;
    ensure!(listed.contains(FILTER), "no ignored test has `{FILTER}` in its name");
    announce(&format!("upgrading from {}", released.display()));
    tests().env(RELEASED, released).run()
}
