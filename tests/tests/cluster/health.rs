//! Ports, and the health checks that a node makes.

use std::collections::BTreeSet;
use std::fs;

use berth_tests::{Cluster, http_1_0, wait_for};

use crate::{BERTH, IDLE, script};

const RESPONDER: &str = env!("CARGO_BIN_EXE_responder");

#[test]
fn each_replica_on_a_node_serves_on_a_free_port_of_its_own() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&web("replicas = 3\nhealth = { http = '/' }"));
    let ports =
        wait_for("three ports", || ports(&cluster), |seen| (seen.len() == 3).then(|| seen.clone()));
    let answering: BTreeSet<_> = ports.into_iter().map(|port| Some(epoch_at(port))).collect();
    let status = cluster.status();
    assert_eq!(answering, status.workloads[0].instances.iter().map(|it| it.epoch).collect());
}

#[test]
fn a_failing_http_check_restarts_the_process_on_the_same_port_also_after_its_node_did() {
    let mut cluster = BERTH.cluster(1);
    cluster.apply(&web("restarts = 50\nhealth = { http = '/ready', interval = '100ms' }"));
    cluster.kill("n1");
    cluster.start("n1");
    cluster.sandbox.write("status", "503");
    cluster.wait_for_status("web", "answered 503 Service Unavailable");
    fs::remove_file(cluster.sandbox.path("status")).unwrap();
    let ports = wait_for("a restart", || ports(&cluster), |seen| seen.last_chunk::<2>().copied());
    assert_eq!(ports[0], ports[1]);
    cluster.wait_until("it to recover", |status| status.workloads[0].status == "up");
}

#[test]
fn an_instance_is_up_only_once_its_tcp_or_command_check_passes() {
    let cluster = BERTH.cluster(1);
    let late =
        format!("echo waiting; until [ -e go ]; do sleep 0.05; done; exec {RESPONDER} status");
    let checks = [("tcp", "tcp = true"), ("command", "command = ['test', '-e', 'go']")];
    let workloads = checks.map(|(name, check)| {
        script(name, &late, &format!("ports.http = {{}}\nhealth = {{ {check} }}"))
    });
    cluster.try_apply(&workloads.concat(), &["--detach"]).ok();
    checks.iter().for_each(|(name, _)| _ = cluster.wait_for_log(name, "waiting"));
    // One with no check, which starts later, comes up first.
    cluster.apply(&script("plain", IDLE, ""));
    let status = cluster.status();
    assert!(checks.iter().all(|(name, _)| status.workload(name).unwrap().status != "up"));
    cluster.sandbox.write("go", "");
    cluster.wait_until("both", |status| status.workloads.iter().all(|it| it.status == "up"));
}

#[test]
fn apply_fails_with_the_cause_of_a_check_that_never_passes() {
    let cluster = BERTH.cluster(1);
    for (name, check, cause) in [
        ("tcp", "tcp = true", "Connection refused"),
        ("fails", "command = ['false']", "its command exited with code 1"),
        ("hangs", "command = ['sleep', '301'], timeout = '200ms'", "timed out after 200ms"),
    ] {
        let keys = format!("ports.http = {{}}\nstart_timeout = '2s'\nhealth = {{ {check} }}");
        cluster.try_apply(&script(name, IDLE, &keys), &[]).exits(1).says(cause);
        cluster.run(&["delete", name]).ok();
    }
    cluster.wait_until_no_process_has("sleep 30");
}

fn web(more: &str) -> String {
    format!("[workload.web]\ncommand = [{RESPONDER:?}, 'status']\nports.http = {{}}\n{more}")
}

/// One for each start of a process.
fn ports(cluster: &Cluster) -> Vec<u16> {
    let log = cluster.run(&["logs", "web"]).stdout;
    log.lines().filter_map(|line| line.split_once("listening on ")?.1.parse().ok()).collect()
}

fn epoch_at(port: u16) -> u64 {
    http_1_0(("127.0.0.1", port), "/").lines().last().unwrap().parse().unwrap()
}
