//! Emptying a node.

use crate::{BERTH, script};

#[test]
fn a_drain_ends_only_when_a_slow_instance_has_exited() {
    let cluster = BERTH.cluster(3);
    let slow =
        "trap 'until [ -e go ]; do sleep 0.05; done; exit' TERM; while :; do sleep 0.1; done";
    cluster.apply(&script("db", slow, "nodes = ['n2', 'n3']\nstop_timeout = '2m'"));
    let mut drain = cluster.spawn(&["node", "drain", "n2"]);
    drain.wait_to_print("1 left on n2: db slot 0 is stopping, on its way to n3");
    assert!(cluster.status().node_is("n2", "draining") && drain.is_running());

    cluster.sandbox.write("go", "");
    drain.wait().ok().says("n2: drained");
    cluster.wait_until("db on n3", |status| status.running_on("db") == ["n3"]);
    cluster.run_line("node drain n3 --timeout 1s").exits(1).says("db slot 0 cannot move");
    cluster.run_line("node undrain 2").ok().says("n2: ready");
    cluster.wait_until("db back on n2", |status| status.running_on("db") == ["n2"]);
}

#[test]
fn a_lost_node_is_recorded_as_drained_and_returns_so() {
    let mut cluster = BERTH.cluster(1);
    cluster.add("w1", &["--role", "worker"]);
    cluster.crash("w1");
    cluster.wait_until("its loss", |status| status.node_is("w1", "lost"));
    cluster.run_line("node drain w1").ok().says("recorded as drained");
    cluster.start("w1");
    cluster.wait_until("its return", |status| status.node_is("w1", "drained"));
}
