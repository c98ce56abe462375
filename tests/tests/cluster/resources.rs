//! How an instance's processes are started and stopped, and what a node does when one has failed.

use std::fs;

use berth_tests::{Cluster, require_namespaces, wait_until};

use crate::{BERTH, script};

/// It stands for a reboot or a crash, and only writes down what it finds.
const MOCK: &str = "echo $1 $BERTH_WORKLOAD $MODE $(readlink /proc/self/ns/pid) >> journal";

#[test]
fn resources_start_in_order_and_stop_in_reverse_each_by_its_own_signal() {
    let cluster = BERTH.cluster(1);
    // Each is slower than the one that must wait for it. Signal 40 is a real-time one.
    let resources =
        [("c", "0", "0.4", "TERM"), ("a", "0.4", "0", "USR1"), ("b", "0.2", "0.2", "40")];
    let tables = resources.map(|(id, start, stop, signal)| {
        let life = format!(
            "trap 'sleep {stop}; echo stop {id} >> journal; exit' {signal}
            sleep {start}; echo start {id} >> journal; sleep 300 & wait"
        );
        let check = format!("health.command = ['grep', 'start {id}', 'journal']");
        script(&format!("site.resource.{id}"), &life, &format!("stop_signal = '{signal}'\n{check}"))
    });
    cluster.apply(&tables.concat());
    cluster.run(&["stop", "site"]).ok();
    assert_eq!(journal(&cluster), "start a\nstart b\nstart c\nstop c\nstop b\nstop a\n");
}

#[test]
fn a_reboot_or_a_crash_is_the_operators_command_run_on_the_machine_itself() {
    require_namespaces();
    let machine = fs::read_link("/proc/self/ns/pid").unwrap();
    for action in ["reboot", "crash"] {
        let cluster = with_mocks(MOCK);
        cluster.apply(&failing(&format!("monitor_action = '{action}'")));
        cluster.sandbox.write("fail", "");
        let expected = format!("before own\n{action} db {}\n", machine.display());
        wait_until("both commands", || journal(&cluster), |seen| *seen == expected);
    }
}

#[test]
fn a_reboot_that_fails_is_followed_by_its_fallback() {
    let cluster = with_mocks("echo $1 >> journal; test $1 = crash");
    cluster.apply(&failing("monitor_action = ['reboot', 'crash']"));
    cluster.sandbox.write("fail", "");
    wait_until("both", || journal(&cluster), |seen| seen == "before own\nreboot\ncrash\n");
}

#[test]
fn a_node_takes_no_workload_that_it_has_no_command_or_driver_for() {
    let cluster = BERTH.cluster(1);
    cluster.try_apply(&failing("monitor_action = 'reboot'"), &[]).exits(1).says("reboot");
    cluster.try_apply("[workload.web]\nimage = 'nginx'", &[]).exits(1).says("container");
    assert!(cluster.status().workloads.is_empty());
}

fn with_mocks(mock: &str) -> Cluster {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.sandbox.write("mock", mock);
    cluster.add("n1", &["--reboot-command", "sh mock reboot", "--crash-command", "sh mock crash"]);
    cluster
}

/// It exits once there is a file `fail`.
fn failing(action: &str) -> String {
    let keys = format!(
        "restarts = 0\nenv.MODE = 'own'\n{action}
        pre_monitor_action = ['sh', '-c', 'echo before $MODE >> journal']"
    );
    script("db", "until [ -e fail ]; do sleep 0.05; done; exit 1", &keys)
}

fn journal(cluster: &Cluster) -> String {
    fs::read_to_string(cluster.sandbox.path("journal")).unwrap_or_default()
}
