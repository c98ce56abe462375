//! Growing, shrinking and upgrading a cluster that is in use.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use berth_tests::{Cluster, Signal, Witness, require_namespaces, wait_until};

use crate::{BERTH, PAST_A_LEASE, json, quick};

/// A client that makes one namespace after another, and notes each that is acknowledged.
struct Writer {
    acknowledged: Arc<Mutex<Vec<String>>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    fn start(cluster: &Cluster) -> Self {
        let mut command =
            cluster.sandbox.command(&["sh", "-c", r#"exec "$0" namespace set "$NAME" --cpu 1"#]);
        command.env("BERTH_CONFIG", &cluster.config);
        let mut writer = Self { acknowledged: Arc::default(), stop: Arc::default(), thread: None };
        let (acknowledged, stop) = (writer.acknowledged.clone(), writer.stop.clone());
        writer.thread = Some(std::thread::spawn(move || {
            let names = (0..900).map(|number| format!("w{number}"));
            for name in names.take_while(|_| !stop.load(Ordering::Relaxed)) {
                if command.env("NAME", &name).output().unwrap().status.success() {
                    acknowledged.lock().unwrap().push(name);
                }
                std::thread::sleep(std::time::Duration::from_millis(100));
            }
        }));
        writer
    }

    fn wait_for_another(&self) {
        let count = || self.acknowledged.lock().unwrap().len();
        let before = count();
        wait_until("another write", count, |&count| count > before);
    }

    fn assert_nothing_lost(self, cluster: &Cluster) {
        self.wait_for_another();
        let acknowledged = self.acknowledged.lock().unwrap().clone();
        let kept = json(cluster, &["namespace", "list"]).to_string();
        assert!(acknowledged.iter().all(|name| kept.contains(&format!("{name:?}"))), "{kept}");
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}

fn voters(cluster: &Cluster) -> usize {
    let nodes = cluster.wait_until_healthy().nodes;
    nodes.iter().filter(|node| node.raft_role.as_deref() == Some("voter")).count()
}

#[test]
fn a_cluster_grows_to_five_servers_and_outlives_them_all_while_a_client_writes() {
    require_namespaces();
    let mut cluster = BERTH.cluster(1);
    fs::copy(cluster.sandbox.path("n1/admin.toml"), cluster.sandbox.path("admin.toml")).unwrap();
    cluster.config = "admin.toml".to_owned();
    cluster.set_secret("password", "hush").ok();
    let (writer, witness) = (Writer::start(&cluster), Witness::new(&cluster.sandbox, "db"));
    cluster.apply(&witness.toml("secrets.PASSWORD = 'password'"));
    (2..=5).for_each(|number| cluster.add(&format!("n{number}"), &[]));
    assert_eq!(voters(&cluster), 5);
    for number in 1..=5 {
        let old = format!("n{number}");
        cluster.add(&format!("m{number}"), &[]);
        cluster.run(&["node", "remove", &old]).exits(1).says("--force");
        cluster.run(&["node", "remove", &old, "--force"]).ok();
        cluster.wait_for_end(&old).exits(2).says("removed");
        cluster.destroy(&old);
        writer.wait_for_another();
    }
    assert_eq!((voters(&cluster), cluster.status().nodes.len()), (5, 5));
    cluster.wait_until("db on a new node", |status| status.running_on("db").len() == 1);
    writer.assert_nothing_lost(&cluster);
    witness.assert_never_two_copies();
}

#[test]
fn a_rolling_restart_onto_a_new_binary_restarts_no_workload_and_loses_no_write() {
    let mut cluster = BERTH.cluster(3);
    let witness = Witness::new(&cluster.sandbox, "db");
    let ticking = "echo began; while sleep 0.2; do cat word; done";
    cluster.sandbox.write("word", "before\n");
    let within = format!("replicas = 3\nworking_dir = {:?}", cluster.sandbox.path(""));
    cluster.apply(&(witness.toml("") + &quick("web", ticking, &within)));
    let instances = |cluster: &Cluster| {
        Vec::from_iter(cluster.status().workloads.into_iter().map(|it| it.instances))
    };
    let (before, writer) = (instances(&cluster), Writer::start(&cluster));
    let binary = cluster.sandbox.install_new_binary();
    for node in cluster.names() {
        let keeper = cluster.keeper(&node);
        cluster.run(&["node", "maintain", &node, "--for", "5m"]).ok();
        cluster.stop(&node, Signal::TERM).ok();
        if node == witness.first_run().node {
            witness.watch_for(PAST_A_LEASE);
        }
        cluster.start(&node);
        let running = || fs::read_link(format!("/proc/{keeper}/exe")).unwrap();
        wait_until("the keeper to run the new binary", running, |path| *path == binary);
        cluster.run(&["node", "maintain", &node, "--end"]).ok();
        writer.wait_for_another();
    }
    cluster.wait_until_healthy();
    cluster.sandbox.write("word", "after\n");
    assert_eq!(cluster.wait_for_log("web", "after").matches("began").count(), 3);
    assert_eq!((instances(&cluster), witness.runs().len()), (before, 1));
    writer.assert_nothing_lost(&cluster);
    cluster.run(&["delete", "db"]).ok();
    cluster.wait_until_no_process_has("db.witness");
}

#[test]
fn certificates_are_renewed_while_their_nodes_run() {
    let mut cluster = BERTH.cluster(1);
    cluster.run(&["settings", "--certificate-lifetime", "10s"]).ok();
    cluster.add("n2", &[]);
    cluster.add("n3", &["--role", "worker"]);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml("nodes = ['n3']"));
    witness.watch_for(std::time::Duration::from_secs(11));
    // Each of these needs a new handshake, which their first certificates would fail.
    cluster.run(&["status", "--addr", &cluster.address("n2").to_string()]).ok();
    cluster.run(&["exec", "db", "--", "true"]).ok();
    cluster.kill("n3");
    cluster.start("n3");
    witness.watch_for(PAST_A_LEASE);
    assert_eq!(witness.runs().len(), 1);
}

#[test]
fn a_used_or_revoked_token_a_taken_name_and_another_clusters_token_are_refused() {
    let (mut cluster, other) = (BERTH.cluster(1), BERTH.cluster(1));
    let join = |cluster: &Cluster, dir, name, token: &str| {
        let mut command = cluster.node_command(dir, name, cluster.sandbox.free_address());
        cluster.sandbox.spawn(dir, command.args(["--join", token]))
    };
    let [token, revoked] = [cluster.join_token(), cluster.join_token()];
    cluster.run(&["token", "revoke", &revoked]).ok();
    join(&cluster, "a", "a", &revoked).wait().exits(1).says("revoked");
    join(&cluster, "b", "n1", &token).wait().exits(1).says("already a member");
    let first = join(&cluster, "c", "c", &token);
    cluster.wait_until("the first to join", |status| status.node_is("c", "ready"));
    join(&cluster, "d", "d", &token).wait().exits(1).says("another node has used");
    drop(first);
    let member = || fs::read(cluster.sandbox.path("c/member.toml")).unwrap();
    let before = member();
    join(&cluster, "c", "c", &other.join_token()).wait().says("another cluster");
    assert_eq!(member(), before);
    cluster.run(&["node", "remove", "c", "--force"]).ok();
    cluster.add("e", &[]);
}
