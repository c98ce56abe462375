//! What the keeper writes to its watchdog, which here is a plain file.

use std::fs;

use berth_tests::{Cluster, Signal, wait_until};

use crate::BERTH;

#[test]
fn a_keeper_feeds_its_watchdog_and_disarms_it_only_when_it_quits_in_order() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    let device = cluster.sandbox.path("watchdog");
    let mut missing = cluster.node_command("n1", "n1", cluster.sandbox.free_address());
    missing.args(["--init", "--watchdog", "watchdog"]);
    cluster.sandbox.spawn("n1", &mut missing).wait().exits(1).says("there is no watchdog at");

    fs::write(&device, "").unwrap();
    cluster.add("n1", &["--watchdog", "watchdog"]);
    let written = || fs::read_to_string(&device).unwrap();
    wait_until("feeding", written, |all| all.starts_with(".."));
    let first = cluster.keeper("n1");
    cluster.signal_keeper("n1", Signal::KILL);
    wait_until("a new keeper", || cluster.keeper("n1"), |&keeper| keeper != first);
    let before = written().len();
    wait_until("its feeding", written, |all| all.len() > before);
    cluster.kill("n1");
    cluster.signal_keeper("n1", Signal::TERM);
    wait_until("the disarming", written, |all| all.trim_start_matches('.') == "V");
}
