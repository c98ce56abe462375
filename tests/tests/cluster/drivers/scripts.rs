//! Resources that commands start and stop.

use std::fs;

use berth_tests::{Cluster, Pid, Signal, wait_until};

use super::wait_until_clean;
use crate::{BERTH, IDLE, QUICK, quick, workload};

const START: &str = "setsid sleep 301 & echo $! > pid";
const STOP: &str =
    "if [ -e stuck ]; then sleep 302; fi; if [ -e pid ]; then kill $(cat pid); rm pid; fi; true";

#[test]
fn a_daemon_is_started_checked_restarted_and_stopped_by_its_commands() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&daemon(START, STOP, ""));
    assert_eq!(workload(&cluster, "app")["instances"][0]["weakly_fenced"], true);
    let first = pid(&cluster).unwrap();
    cluster.sandbox.signal(first, Signal::KILL);
    wait_until("a restart", || pid(&cluster), |now| now.is_some_and(|now| now != first));
    cluster.run(&["stop", "app"]).ok();
    cluster.wait_until_no_process_has("sleep 301");
    wait_until_clean(&cluster, "n1");
}

#[test]
fn a_start_that_fails_or_never_returns_is_killed_and_followed_by_a_stop() {
    let cluster = BERTH.cluster(1);
    let cases = [
        ("echo no disk; exit 4", "`start` command exited with code 4"),
        ("sleep 303", "not up after 2s"),
    ];
    for (then, cause) in cases {
        let file = daemon(&format!("{START}; {then}"), STOP, "start_timeout = '2s'");
        cluster.try_apply(&file, &[]).exits(1).says(cause);
        cluster.run(&["delete", "app"]).ok();
        cluster.wait_until_no_process_has("sleep 30");
        wait_until_clean(&cluster, "n1");
    }
}

#[test]
fn a_stop_that_never_returns_fails_with_its_cause_and_holds_up_nothing_else() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&daemon(START, STOP, ""));
    cluster.sandbox.write("stuck", "");
    cluster.run(&["stop", "app"]).exits(1).says("`stop` command timed out after 1s");
    // Even through the death of the keeper, after which the node needs a new lease.
    cluster.signal_keeper("n1", Signal::KILL);
    cluster.apply(&quick("other", IDLE, ""));
    cluster.wait_for_status("app", "timed out after 1s");
    assert!(pid(&cluster).is_some());
    fs::remove_file(cluster.sandbox.path("stuck")).unwrap();
    cluster.wait_until_no_process_has("sleep 301");
    cluster.wait_until_no_process_has("sleep 302");
}

#[test]
fn a_start_and_a_stop_that_both_fail_are_both_named_and_an_operator_can_vouch_for_the_stop() {
    let cluster = BERTH.cluster(1);
    let failed = cluster.try_apply(&daemon("exit 4", "exit 5", ""), &[]).exits(1);
    failed
        .says("`start` command exited with code 4, and then its `stop` command exited with code 5");
    cluster.run(&["delete", "--detach", "app"]).ok();
    for record in fs::read_dir(cluster.sandbox.path("n1/held")).unwrap() {
        fs::remove_file(record.unwrap().path()).unwrap();
    }
    cluster.wait_until("its end", |status| status.workloads.is_empty());
}

#[test]
fn a_script_is_stopped_when_its_keeper_dies_or_else_by_the_next_keeper() {
    let mut cluster = BERTH.cluster(1);
    cluster.apply(&daemon(START, STOP, ""));
    cluster.crash("n1");
    cluster.wait_until_no_process_has("sleep 301");
    cluster.start("n1");
    wait_until("its start", || pid(&cluster), Option::is_some);
    cluster.wait_until("it to be up", |status| status.running_on("app") == ["n1"]);

    let orphan = pid(&cluster).unwrap();
    cluster.kill_everything("n1");
    assert!(cluster.sandbox.has_process(orphan));
    cluster.start("n1");
    wait_until("a new daemon", || pid(&cluster), |now| now.is_some_and(|now| now != orphan));
    assert!(!cluster.sandbox.has_process(orphan));
}

#[test]
fn a_provision_that_never_returns_is_stopped_by_a_new_revision_or_a_delete() {
    let cluster = BERTH.cluster(1);
    let file =
        |command: &str| daemon(START, STOP, &format!("provision = ['sh', '-c', '{command}']"));
    let hang = |seconds: &str| {
        cluster
            .try_apply(&file(&format!("echo hangs {seconds}; sleep {seconds}")), &["--detach"])
            .ok();
        cluster.wait_for_log("app", &format!("hangs {seconds}"));
    };
    hang("303");
    cluster.run(&["delete", "app"]).ok();
    hang("304");
    cluster.apply(&file("true"));
    ["sleep 303", "sleep 304"].iter().for_each(|text| cluster.wait_until_no_process_has(text));
}

fn daemon(start: &str, stop: &str, more: &str) -> String {
    format!(
        "[workload.app]\n{QUICK}\n[workload.app.resource.daemon]
        start = ['sh', '-c', '{start}']\nstop = ['sh', '-c', '{stop}']\nstop_timeout = '1s'
        status = ['sh', '-c', 'test -e /proc/$(cat pid)/cwd']
        health = {{ interval = '200ms', failures = 1 }}\n{more}"
    )
}

fn pid(cluster: &Cluster) -> Option<Pid> {
    Pid::from_raw(fs::read_to_string(cluster.sandbox.path("pid")).ok()?.trim().parse().ok()?)
}
