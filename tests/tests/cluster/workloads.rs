//! Applying, changing and deleting workloads.

use berth_tests::{Cluster, Witness};

use crate::{BERTH, IDLE, script};

#[test]
fn replicas_spread_are_replaced_and_scale_down() {
    let mut cluster = BERTH.cluster(3);
    let web = |replicas| script("web", "exec sleep 301", &format!("replicas = {replicas}"));
    cluster.apply(&web(3));
    assert_eq!(cluster.status().running_on("web"), ["n1", "n2", "n3"]);

    cluster.crash("n2");
    cluster.wait_until("a replacement", |status| {
        let nodes = status.running_on("web");
        nodes.len() == 3 && !nodes.contains(&"n2".to_owned())
    });
    cluster.start("n2");
    cluster.apply(&web(1));
    assert_eq!(cluster.status().running_on("web").len(), 1);
    assert_eq!(cluster.sandbox.processes_with("sleep 301").len(), 1);
}

#[test]
fn only_a_changed_file_replaces_the_instance_and_never_with_overlap() {
    let cluster = BERTH.cluster(3);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml("env.VERSION = '1'"));
    let old = witness.first_run();
    let as_saved_on_windows = witness.toml("env.VERSION = '1'").replace('\n', "\r\n");
    cluster.apply(&format!("\u{feff}{as_saved_on_windows}"));
    assert_eq!(cluster.status().workloads[0].instances[0].epoch, Some(old.epoch));

    cluster.apply(&witness.toml("env.VERSION = '2'"));
    let new = witness.run_after(old.first);
    assert!(new.epoch > old.epoch);
    assert_eq!(cluster.status().workloads[0].instances[0].epoch, Some(new.epoch));
    witness.assert_never_two_copies();
    assert_eq!(witness.runs().len(), 2);
}

#[test]
fn delete_returns_when_the_whole_tree_is_gone_and_its_room_is_free() {
    let cluster = BERTH.cluster(1);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml("cpu = 4"));
    witness.first_run();
    cluster.run(&["delete", "db"]).ok();
    assert_eq!(cluster.sandbox.processes_with("db.witness"), []);
    assert!(cluster.status().workloads.is_empty());
    cluster.apply(&script("next", IDLE, "cpu = 4"));
}

#[test]
fn a_dedicated_worker_runs_what_a_dedicated_server_decides() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.add("server", &["--role", "server"]);
    cluster.add("worker", &["--role", "worker"]);
    cluster.apply(&script("web", "echo on $BERTH_NODE; exec sleep 300", "replicas = 2"));
    assert_eq!(cluster.status().running_on("web"), ["worker", "worker"]);
    cluster.wait_for_log("web", "on worker");
}

#[test]
fn any_server_takes_any_request() {
    let cluster = BERTH.cluster(3);
    for name in cluster.names() {
        let address = cluster.address(&name).to_string();
        cluster.try_apply(&script(&name, IDLE, ""), &["--addr", &address]).ok();
    }
    assert_eq!(cluster.status().workloads.len(), 3);
}
