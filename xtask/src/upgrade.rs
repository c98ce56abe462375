//! Runs the test that upgrades a real cluster from the last release.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::released::Released;
use crate::workspace::{Run, Workspace, announce};

/// Selects the tests that need the released binary.
pub const FILTER: &str = "upgrade::";
/// Optimising the release's core would cost more time than it saves in one test.
const QUICK_BUILD: [&str; 1] = ["--config=profile.dev.package.berth-core.opt-level=0"];

#[derive(Default, clap::Args)]
pub struct Args {
    #[command(flatten)]
    released: Released,
}

pub fn run(workspace: &Workspace, args: &Args) -> Result<()> {
    test(workspace, &released_binary(workspace, args)?)
}

pub fn released_binary(workspace: &Workspace, args: &Args) -> Result<PathBuf> {
    Ok(args.released.programs(workspace, &["berth"], &QUICK_BUILD)?.get("berth")?.into())
}

pub fn test(workspace: &Workspace, released: &Path) -> Result<()> {
    let tests = || {
        workspace.cargo(&format!("test --locked --workspace --test cluster -- --ignored {FILTER}"))
    };
    // A filter that selects nothing would pass.
    let listed = tests().arg("--list").read()?;
    ensure!(listed.contains(FILTER), "no ignored test has `{FILTER}` in its name");
    announce(&format!("upgrading from {}", released.display()));
    tests().env("BERTH_RELEASED", released).run()
}
