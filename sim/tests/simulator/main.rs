//! The simulator's tests, in one binary so that it is linked once.

mod checkers;
mod command;
mod files;
mod fleet;
mod limits;
mod placement;
mod playback;
mod scenarios;
mod seeds;
mod timeline;

use std::path::{Path, PathBuf};

use berth_sim::Scenario;

fn scenarios_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../scenarios")
}

fn load(path: &Path) -> Scenario {
    let text = std::fs::read_to_string(path);
    let text = text.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    text.parse().unwrap_or_else(|error| panic!("{}:{error}", path.display()))
}
