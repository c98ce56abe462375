//! Black-box tests of real processes. They are one binary, so that they link once and share cores.

mod access;
mod backfill;
mod bad_input;
mod bounds;
mod contract;
mod dashboard;
mod dev;
mod drivers;
mod examples;
mod exec;
mod fencing;
mod files;
mod health;
mod inventory;
mod jobs;
mod limits;
mod logs;
mod membership;
mod metrics;
mod offline;
mod orchestrations;
mod placement;
mod processes;
mod recovery;
mod resources;
mod restarts;
mod rollouts;
mod saved_files;
mod secrets;
mod soak;
mod stonith;
mod traffic;
mod workload_files;
mod workloads;

use std::time::Duration;

use berth_tests::{Berth, Cluster};
use serde_json::Value;

const BERTH: Berth = Berth(env!("CARGO_BIN_EXE_berth-under-test"));
const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/examples");
/// By when a default lease that was not renewed has ended, on both sides.
const PAST_A_LEASE: Duration = Duration::from_secs(6);
/// A line of a workload's table, with which a command does not wait long to see it stay up.
const QUICK: &str = "update.healthy_after = '200ms'";

/// A workload's table, with a shell script as its command and these further lines.
fn script(name: &str, script: &str, more: &str) -> String {
    format!("[workload.{name}]\ncommand = [\"sh\", \"-c\", '''{script}\n''']\n{more}\n")
}

fn quick(name: &str, program: &str, more: &str) -> String {
    script(name, program, &format!("{QUICK}\n{more}"))
}

#[track_caller]
fn json(cluster: &Cluster, arguments: &[&str]) -> Value {
    cluster.run(&[arguments, &["--json"]].concat()).ok().json()
}

/// Its entry in the status.
#[track_caller]
fn workload(cluster: &Cluster, name: &str) -> Value {
    json(cluster, &["status", name])["workloads"][0].take()
}
