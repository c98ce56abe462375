//! Builds the fuzz targets with coverage counters in Berth's own crates, and runs one.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::workspace::{Run, Workspace};

/// It is set while Cargo runs this program in place of rustc.
const INSTRUMENT: &str = "BERTH_INSTRUMENT";
const COVERAGE_FLAGS: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

#[derive(clap::Args)]
pub struct Args {
    /// One of those in fuzz/decoders.rs, such as frame, token or snapshot
    target: String,
    #[arg(default_value_t = 180)]
    seconds: u32,
}

pub fn run(workspace: &Workspace, Args { target, seconds }: &Args) -> Result<()> {
    // A wrapper leaves the dependencies as they were built, where RUSTFLAGS would rebuild them all.
    let built = workspace
        .cargo("build --locked --workspace --features berth-fuzz/libfuzzer --example fuzz")
        .env("RUSTC_WORKSPACE_WRAPPER", env::current_exe()?)
        .env(INSTRUMENT, "1")
        .build()?;
    let corpora = workspace.target_directory.join("corpus");
    let corpus = corpora.join(target);
    fs::create_dir_all(&corpus).with_context(|| format!("cannot make {}", corpus.display()))?;
    workspace
        .command(built.get("fuzz")?)
        .env("BERTH_FUZZ", target)
        .env("BERTH_CORPUS", &corpus)
        .arg(&corpus)
        .arg(format!("-max_total_time={seconds}"))
        .arg("-malloc_limit_mb=64")
        .arg(format!("-artifact_prefix={}/", corpora.display()))
        .run()
}

pub fn stands_in_for_rustc() -> bool {
    env::var_os(INSTRUMENT).is_some()
}

/// Becomes the rustc that the arguments name. It returns only if that cannot be run.
pub fn instrument() -> Result<()> {
    let mut words = env::args_os().skip(1);
    let rustc = words.next().with_context(|| format!("{INSTRUMENT} is set, and not by Cargo"))?;
    Err(Command::new(rustc).args(words).args(COVERAGE_FLAGS).exec()).context("cannot run rustc")
}
