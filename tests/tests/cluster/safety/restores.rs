//! The manual's restore, of a cluster whose servers are all workers too.

use berth_tests::{Cluster, Signal, wait_until};

use super::on_machine;
use crate::{BERTH, ask, quick};

const NODES: [&str; 3] = ["n1", "n2", "n3"];
const WRITER: &str =
    "cd $BERTH_VOLUME_NAME; printf $BERTH_NODE >> rows; echo has $(cat rows).; exec sleep 300";

fn saved_cluster() -> Cluster {
    let mut cluster = Cluster::new(BERTH.sandbox());
    NODES.iter().for_each(|node| cluster.add(node, &["--pool", "name=local,size=1GiB"]));
    cluster.wait_until_healthy();
    for node in NODES {
        cluster
            .run_line(&format!("volume create {node} --pool local --size 1MiB --node {node}"))
            .ok();
        let script = WRITER.replace("NAME", &node.to_uppercase());
        cluster.apply(&quick(node, &script, &format!("volumes = ['{node}']")));
        cluster.wait_for_log(node, "has");
    }
    cluster.run_line("snapshot save backup.snap").ok();
    on_machine(&cluster, "mv n1/root.key .");
    cluster
}

fn restore(cluster: &mut Cluster, dir: &str, name: &str, address: std::net::SocketAddr) {
    let line = format!(
        "snapshot restore backup.snap --root-key root.key --dir {dir} --name {name} --listen {address}"
    );
    cluster.sandbox.run(&Vec::from_iter(line.split(' '))).ok();
}

#[test]
fn each_machine_comes_back_under_its_name_with_its_volumes() {
    let mut cluster = saved_cluster();
    NODES.iter().for_each(|node| cluster.crash(node));
    // One server has lost its store, one has all but its peers, and one has only its pool.
    on_machine(
        &cluster,
        "rm n1/store.redb; find n3 -mindepth 1 -maxdepth 1 ! -name pools -exec rm -r {} +",
    );
    let address = cluster.address("n1");
    restore(&mut cluster, "n1", "n1", address);
    cluster.start("n1");
    cluster.wait_until("the restored server", |status| status.node_is("n1", "ready"));
    ["n2", "n3"].iter().for_each(|node| cluster.rejoin(node));
    cluster.wait_until_healthy();
    confirm_old_servers_off(&cluster);
    for node in NODES {
        cluster.wait_for_log(node, &format!("has {node}{node}."));
        assert_eq!(ask(&cluster, &format!("volume show {node}"))["nodes"][0], node);
    }
}

#[test]
fn a_restore_into_an_emptied_directory_founds_no_cluster_and_starts_no_second_copy() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.add("n1", &["--pool", "name=local,size=1GiB"]);
    cluster.run_line("volume create data --pool local --size 1MiB").ok();
    let program =
        "exec 9> lock; flock -n 9 || echo twice >> starts; echo once >> starts; exec sleep 300";
    cluster.apply(&quick("db", program, "volumes = ['data']"));
    cluster.run_line("snapshot save backup.snap").ok();
    cluster.stop("n1", Signal::TERM);
    on_machine(
        &cluster,
        "mv n1/root.key .; find n1 -mindepth 1 -maxdepth 1 ! -name pools -exec rm -r {} +",
    );
    let address = cluster.address("n1");
    let mut init = cluster.node_command("n1", "n1", address);
    cluster.sandbox.spawn("init", init.arg("--init")).wait().says("volumes of an earlier cluster");
    restore(&mut cluster, "n1", "n1", address);
    cluster.start("n1");
    cluster.wait_until("the restored server", |status| status.node_is("n1", "ready"));
    confirm_old_servers_off(&cluster);
    let starts = || on_machine(&cluster, "cat starts");
    wait_until("its start", starts, |it| it != "once\n");
    assert_eq!(starts(), "once\nonce\n");
}

#[test]
fn old_servers_with_new_tokens_do_not_form_the_old_cluster_again() {
    let mut cluster = saved_cluster();
    NODES.iter().for_each(|node| cluster.crash(node));
    let address = cluster.sandbox.free_address();
    restore(&mut cluster, "new", "new", address);
    cluster.take_over("new", address);
    let tokens = [(); 2].map(|()| wait_for_token(&cluster));
    cluster.stop("new", Signal::TERM);
    let start = |node: &str, token: &str| {
        let mut command = cluster.node_command(node, node, cluster.address(node));
        cluster.sandbox.spawn(node, command.args(["--join", token]))
    };
    for old in [start("n2", &tokens[0]), start("n3", &tokens[1])] {
        assert_ne!(old.wait().says("cannot use its new join token").code, Some(0));
    }
}

#[test]
fn a_configuration_does_not_reach_a_drill_that_was_restored_beside_its_cluster() {
    let mut cluster = saved_cluster();
    let address = cluster.sandbox.free_address();
    restore(&mut cluster, "drill", "drill", address);
    cluster.take_over("drill", address);
    cluster.wait_until("the drill", |status| status.leader.as_deref() == Some("drill"));
    cluster.config = "n1/admin.toml".to_owned();
    cluster.run(&["status", "--addr", &address.to_string()]).ok();
    assert!(cluster.status().nodes.iter().all(|node| node.name != "drill"));
}

fn confirm_old_servers_off(cluster: &Cluster) {
    let status = cluster.run(&["status"]).ok().stdout;
    let words = status.split(|it: char| !it.is_ascii_alphanumeric() && it != '-');
    for old in std::collections::BTreeSet::from_iter(words.filter(|it| it.contains("-removed-"))) {
        cluster.run(&["node", "confirm-off", old]).ok();
    }
}

fn wait_for_token(cluster: &Cluster) -> String {
    wait_until("a leader", || cluster.status().leader, Option::is_some);
    cluster.join_token()
}
