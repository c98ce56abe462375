//! Nothing lost, nothing exposed, never two copies, and no wrong answer, with default settings.

mod answers;
mod copies;
mod damage;
mod data;
mod exposure;
mod restores;

use std::process::Command;

use berth_tests::{Cluster, Output, Signal, output_of};

/// Runs a shell script in the sandbox, with the binary as `$0` and the administrator's configuration.
fn shell(cluster: &Cluster, script: &str) -> Output {
    let mut command = cluster.sandbox.command(&["sh", "-c", script]);
    cluster.sandbox.spawn("shell", command.env("BERTH_CONFIG", &cluster.config)).wait()
}

/// Runs a program of the machine in the sandbox.
fn on_machine(cluster: &Cluster, script: &str) -> String {
    output_of(Command::new("sh").args(["-ec", script]).current_dir(cluster.sandbox.path("")))
}

/// Stops the node, does this to its directory, and starts it again.
fn restart_after(cluster: &mut Cluster, node: &str, script: &str) {
    cluster.stop(node, Signal::TERM);
    on_machine(cluster, script);
    cluster.start(node);
}
