//! A harness for tests of real Berth processes. It knows only what a user knows: the command line,
//! its `--json` and its exit codes. A helper that cannot do its job panics and says why.
//!
//! Everything runs on loopback or a [`Network`] of its own, inside a [`Sandbox`], which prints the
//! processes' output if the test fails, and ends them all when it is dropped.

mod browser;
mod cluster;
mod disk;
mod docker;
mod http;
mod network;
mod own_engine;
mod process;
mod sandbox;
mod status;
mod terminal;
mod witness;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use browser::Browser;
pub use cluster::{Cluster, token_in};
pub use disk::Disk;
pub use docker::Docker;
pub use http::{Reply, exchange, http, http_1_0};
pub use network::{Direction, Filter, Network};
pub use own_engine::OwnEngine;
pub use process::{Output, Process};
pub use rustix::process::{Pid, Signal};
pub use sandbox::{Berth, Sandbox};
pub use status::{Instance, Node, Status, Workload};
pub use terminal::Terminal;
pub use witness::{Breach, Run, Witness, require_namespaces, uptime};

/// Far more than anything needs, even on a busy machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Looks until `judge` finds something in what it sees, and shows the last look if it never does.
#[track_caller]
pub fn wait_for<S: Debug, T>(
    what: &str,
    mut look: impl FnMut() -> S,
    mut judge: impl FnMut(&S) -> Option<T>,
) -> T {
    let start = Instant::now();
    loop {
        let seen = look();
        if let Some(found) = judge(&seen) {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}; last seen: {seen:#?}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

#[track_caller]
pub fn wait_until<S: Debug>(what: &str, look: impl FnMut() -> S, holds: impl Fn(&S) -> bool) {
    wait_for(what, look, |seen| holds(seen).then_some(()));
}

/// What a program other than `berth` prints. It must succeed.
#[track_caller]
pub fn output_of(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// `cargo test --all-targets` runs each benchmark too, without this flag.
pub fn is_benchmark() -> bool {
    std::env::args().any(|argument| argument == "--bench")
}
