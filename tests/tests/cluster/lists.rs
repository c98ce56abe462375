//! Lists, and the watches that follow them.

use serde_json::json;

use crate::{BERTH, IDLE, ask, script};

#[test]
fn a_list_reads_past_its_first_page() {
    let cluster = BERTH.cluster(1);
    for numbers in [0..1000, 1000..1001] {
        let idle = |number| script(&format!("w{number}"), IDLE, "replicas = 0");
        cluster.try_apply(&numbers.map(idle).collect::<String>(), &["--detach"]).ok();
    }
    assert_eq!(ask(&cluster, "list")["items"].as_array().unwrap().len(), 1001);
}

#[test]
fn a_filtered_watch_is_told_when_a_workload_loses_its_label() {
    let cluster = BERTH.cluster(1);
    let labelled = |tier| script("db", IDLE, &format!("labels = {{ tier = '{tier}' }}"));
    let mut watch = cluster.spawn(&["watch", "-l", "tier=hot"]);
    watch.wait_to_print("watching from");
    cluster.apply(&labelled("hot"));
    watch.wait_to_print("workload db: up");
    cluster.run_line("list -l tier=hot").ok().says("db");
    cluster.apply(&labelled("cold"));
    watch.wait_to_print("workload db: does not match");
    assert_eq!(ask(&cluster, "list -l tier=hot")["items"], json!([]));
}

#[test]
fn a_watch_carries_on_at_another_server_and_misses_nothing() {
    let mut cluster = BERTH.cluster(3);
    let from = ask(&cluster, "list")["version"].to_string();
    cluster.run_line("namespace set before").ok();
    // The next command starts with the server that answered the last.
    cluster.run_line(&format!("list --addr {}", cluster.address("n1"))).ok();
    let mut watch = cluster.spawn(&["watch", "--kind", "namespace", "--from", &from]);
    watch.wait_to_print("namespace before");
    cluster.kill("n1");
    cluster.status();
    cluster.run_line("namespace set after").ok();
    watch.wait_to_print("namespace after");
    assert_eq!(watch.output().stdout.lines().count(), 2);
}
