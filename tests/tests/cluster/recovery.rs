//! Bringing back a cluster whose servers are gone.

use std::fs;

use berth_tests::{Cluster, Witness, require_namespaces, uptime};

use crate::secrets::{GIVEN, READER, VALUE};
use crate::{BERTH, quick};

#[test]
fn a_snapshot_brings_back_every_workload_and_secret_after_all_servers_are_destroyed() {
    require_namespaces();
    let mut cluster = Cluster::new(BERTH.sandbox());
    ["n1", "n2", "n3"].iter().for_each(|name| cluster.add(name, &["--role", "server"]));
    cluster.add("w1", &["--role", "worker"]);
    cluster.set_secret("password", VALUE).ok();
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&(witness.toml("") + &quick("app", READER, GIVEN)));
    cluster.run(&["snapshot", "save", "backup"]).ok();
    cluster.run(&["restart", "db"]).ok();
    fs::rename(cluster.sandbox.path("n1/root.key"), cluster.sandbox.path("root.key")).unwrap();
    ["n1", "n2", "n3"].iter().for_each(|name| cluster.destroy(name));

    let (address, other) = (cluster.sandbox.free_address(), BERTH.cluster(1));
    let restore = |file, key: &str| {
        let node = ["--dir", "new", "--name", "new", "--listen", &address.to_string()];
        cluster
            .sandbox
            .run(&[&["snapshot", "restore", file, "--root-key", key], &node[..]].concat())
    };
    let whole = fs::read(cluster.sandbox.path("backup")).unwrap();
    cluster.sandbox.write("cut", &whole[..whole.len() - 1]);
    restore("cut", "root.key").exits(2).says("damaged");
    restore("backup", other.sandbox.path("n1/root.key").to_str().unwrap())
        .says("different clusters");
    restore("backup", "root.key").ok().says("2 workload(s) and 1 secret(s)").says("w1");
    assert_ne!(restore("backup", "root.key").code, Some(0));

    let restored = uptime();
    cluster.take_over("new", address);
    cluster.wait_until("the new server", |status| status.node_is("new", "ready"));
    cluster.run(&["status", "db"]).ok().says("confirm-off");
    cluster.kill("w1");
    cluster.rejoin("w1");
    witness.run_after(restored);
    cluster
        .wait_until("all to be up", |status| status.workloads.iter().all(|it| it.status == "up"));
    cluster.apply(&quick("later", READER, &format!("nodes = ['new']\n{GIVEN}")));
    cluster.wait_for_log("later", "length 21.");
    witness.assert_never_two_copies();
}

#[test]
fn one_surviving_server_recovers_the_cluster_and_waits_for_word_of_the_others() {
    require_namespaces();
    let mut cluster = BERTH.cluster(3);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml("nodes = ['n1', 'n3']"));
    cluster.run(&["status", "db", "--addr", &cluster.address("n3").to_string()]).ok();
    ["n1", "n2"].iter().for_each(|name| cluster.destroy(name));
    let recover = ["snapshot", "recover", "--dir", "n3"];
    cluster.sandbox.run(&recover).exits(1).says("another");
    cluster.kill("n3");
    cluster.sandbox.run(&recover).ok().says("n1");
    cluster.take_over("n3", cluster.address("n3"));
    let status = cluster.wait_until("the survivor", |status| status.node_is("n3", "ready"));
    assert_eq!(status.running_on("db"), [""; 0]);
    let confirmed = uptime();
    cluster.run(&["node", "confirm-off", "1"]).ok();
    assert_eq!(witness.run_after(confirmed).node, "n3");
    cluster.add("n1", &[]);
    witness.assert_never_two_copies();
}
