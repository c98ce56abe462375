//! A cluster in use goes from the last release to today's binary, as the manual says to do it.

mod tenants;
mod visitor;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use berth_tests::{Cluster, Docker, Signal, http_1_0, wait_until};
use serde_json::json;

use crate::{BERTH, ask, quick};
use tenants::Tenants;
use visitor::Visitor;

const NODES: [&str; 3] = ["n1", "n2", "n3"];
/// Two unoptimised binaries share the cores with other tests, so the default leaves too little slack.
const LEASE: &str = "10s";
const RAISE: &str = "berth node floor --raise";

/// The fields are dropped in this order.
struct Site {
    visitor: Visitor,
    tenants: Vec<Tenants>,
    cluster: Cluster,
    docker: Docker,
    metrics: Vec<SocketAddr>,
}

#[test]
#[ignore = "needs root, Docker and the released binary: run `cargo xtask upgrade`"]
fn a_cluster_is_upgraded_taken_back_and_raised_and_nothing_restarts() {
    let (released, today) = (released_binary(), BERTH.binary());
    let mut site = Site::found(&released);
    NODES.iter().for_each(|node| site.move_in("first", node));
    assert_eq!(site.floor(), (1, 0));

    site.cluster.sandbox.install(&today);
    site.cluster.run_line("node floor --raise").exits(1).says("no node runs this release");

    // The leader goes last, so that the release leads today's binary before the reverse.
    let mut order = NODES;
    let leader = site.leader();
    order.sort_by_key(|node| *node == leader);
    for (done, node) in order.into_iter().enumerate() {
        site.restart_on(node, &today);
        assert_eq!(site.floor(), (1, done + 1));
    }
    site.assert_new_key_is_refused();

    // The node that goes back has led, and has stored entries, a snapshot and records of its own.
    let back = site.leader();
    site.move_in("upgraded", &back);
    site.write_until_every_node_takes_a_snapshot();
    site.cluster.run(&["secret", "rotate-key"]).ok();
    site.restart_on(&back, &released);
    assert_eq!(site.floor(), (1, 2));
    site.cluster.run_line("node floor --raise").exits(1).says(&back);
    site.move_in("back", &back);
    site.assert_a_released_server_can_join();
    site.restart_on(&back, &today);

    site.assert_new_key_is_refused();
    site.cluster.run_line("node floor --raise").ok();
    assert_eq!(site.floor(), (2, 0));
    site.cluster.apply(&site.file_with_new_key());
    site.cluster.run_line("exec shm -- grep /dev/shm /proc/mounts").ok().says("size=32768k");
    site.move_in("raised", &back);
    site.write_until_every_node_takes_a_snapshot();

    site.take_down(&back);
    site.assert_is_refused(&back, &released);
    site.bring_up(&back, &today);
    site.move_out();
}

fn released_binary() -> PathBuf {
    let path = env::var_os("BERTH_RELEASED").expect("BERTH_RELEASED must name the released binary");
    Path::new(&path).canonicalize().expect("BERTH_RELEASED must name a file")
}

impl Site {
    fn found(binary: &Path) -> Self {
        let mut sandbox = BERTH.sandbox();
        sandbox.install(binary);
        sandbox.run(&["--version"]).ok().says("berth 0.1.0");
        let docker = Docker::new(&sandbox);
        let mut cluster = Cluster::new(sandbox);
        let (mut proxies, mut metrics) = (BTreeMap::new(), Vec::new());
        for node in NODES {
            let [proxy, own] = [(); 2].map(|()| cluster.sandbox.free_address());
            let flags = format!(
                "--ingress-http {proxy} --metrics {own} --pool name=local,size=1GiB \
                --container-socket {}",
                docker.socket
            );
            cluster.add(node, &Vec::from_iter(flags.split_whitespace()));
            proxies.insert(node.to_owned(), proxy);
            metrics.push(own);
        }
        cluster.wait_until_healthy();
        cluster.run(&["settings", "--lease", LEASE]).ok();
        cluster.set_secret("password", tenants::SECRET).ok();
        let visitor = Visitor::start(&cluster, proxies);
        Self { visitor, tenants: Vec::new(), cluster, docker, metrics }
    }

    fn leader(&self) -> String {
        self.cluster.wait_until("a leader", |status| status.leader.is_some()).leader.unwrap()
    }

    /// The floor's level, and how many nodes are above it.
    fn floor(&self) -> (u64, usize) {
        let answer = ask(&self.cluster, "node floor");
        (answer["floor"].as_u64().unwrap(), answer["upgraded"].as_array().unwrap().len())
    }

    fn move_in(&mut self, stage: &str, node: &str) {
        self.tenants.push(Tenants::start(&self.cluster, &self.docker, stage, node));
    }

    /// The drivers that each binary started must still stop their resources.
    fn move_out(self) {
        let Self { visitor, tenants, cluster, docker, .. } = &self;
        visitor.pause_all();
        cluster.run(&["delete", "shm"]).ok();
        tenants.iter().for_each(|tenants| tenants.delete(cluster));
        wait_until("the containers to go", || docker.containers(), Vec::is_empty);
    }

    fn restart_on(&mut self, node: &str, binary: &Path) {
        self.take_down(node);
        self.bring_up(node, binary);
    }

    fn take_down(&mut self, node: &str) {
        self.cluster.run(&["node", "maintain", node, "--for", "10m"]).ok();
        self.visitor.pause(node);
        self.cluster.stop(node, Signal::TERM).ok();
    }

    fn bring_up(&mut self, node: &str, binary: &Path) {
        let keeper = self.cluster.keeper(node);
        self.cluster.sandbox.install(binary);
        self.cluster.start(node);
        let program = || fs::read_link(format!("/proc/{keeper}/exe"));
        let has_changed = |found: &std::io::Result<_>| found.as_ref().is_ok_and(|it| it == binary);
        wait_until("the same keeper to run the node's binary", program, has_changed);
        self.visitor.resume(node);
        self.cluster.run(&["node", "maintain", node, "--end"]).ok();
        self.cluster.wait_until_healthy();
        self.assert_undisturbed();
    }

    fn assert_undisturbed(&self) {
        self.visitor.assert_always_answered();
        self.tenants.iter().for_each(|it| it.assert_undisturbed(&self.cluster, &self.docker));
    }

    fn file_with_new_key(&self) -> String {
        let Docker { image, network, .. } = &self.docker;
        let keys = format!("image = '{image}'\nnetwork = '{network}'\nstop_timeout = '200ms'");
        quick("shm", "exec sleep 3600", &format!("{keys}\nshm_size = '32MiB'"))
    }

    fn assert_new_key_is_refused(&self) {
        self.cluster.try_apply(&self.file_with_new_key(), &[]).exits(1).says(RAISE);
        assert!(self.cluster.status().workload("shm").is_none());
    }

    /// A server takes a snapshot after 32 MiB of entries, and this file makes one of nearly 1 MiB.
    fn write_until_every_node_takes_a_snapshot(&self) {
        let taken = |address: &SocketAddr| {
            let metrics = http_1_0(address, "/metrics");
            let count =
                metrics.lines().find_map(|it| it.strip_prefix("berth_store_snapshots_total "));
            count.expect("it counts snapshots").parse::<u64>().unwrap()
        };
        let table = |number| {
            let padding = "x".repeat(120_000);
            format!(
                "[workload.pad{number}]\ncommand = ['true']\nreplicas = 0\nenv.A = '{padding}'\n"
            )
        };
        let file = String::from_iter((0..8).map(table));
        let before = Vec::from_iter(self.metrics.iter().map(taken));
        let write_and_look = |_| {
            self.cluster.try_apply(&file, &["--detach"]).ok();
            self.metrics.iter().zip(&before).all(|(address, &before)| taken(address) > before)
        };
        assert!((0..100).any(write_and_look), "some node took no snapshot");
    }

    /// It has no log, so the leader, which runs today's binary, must send it a snapshot.
    fn assert_a_released_server_can_join(&mut self) {
        self.cluster.add("guest", &["--role", "server"]);
        let own_view =
            format!("secret list --stale --json --addr {}", self.cluster.address("guest"));
        let secrets = ask(&self.cluster, "secret list")["items"].take();
        assert_ne!(secrets, json!([]));
        wait_until(
            "the new server to have the state",
            || self.cluster.run_line(&own_view),
            |seen| seen.code == Some(0) && seen.json::<serde_json::Value>()["items"] == secrets,
        );
        self.cluster.run_line("node remove guest --force").ok();
        self.cluster.wait_for_end("guest").exits(2);
        self.cluster.destroy("guest");
    }

    /// The node is stopped, and its keeper and instances run on.
    fn assert_is_refused(&mut self, node: &str, binary: &Path) {
        let dir = self.cluster.sandbox.path(node);
        let contents = || {
            let entries = [dir.clone(), dir.join("held")].map(|it| fs::read_dir(it).unwrap());
            let paths = entries.into_iter().flatten().map(|entry| entry.unwrap().path());
            let files = paths.filter(|path| path.is_file());
            BTreeMap::from_iter(files.map(|path| (path.clone(), fs::read(path).unwrap())))
        };
        let before = contents();
        assert!(before.contains_key(&dir.join("store.redb")));
        self.cluster.sandbox.install(binary);
        self.cluster.start(node);
        let refused = self.cluster.wait_for_end(node).says("level 1").says("floor of 2");
        assert_ne!(refused.code, Some(0));
        let after = contents();
        let paths = before.keys().chain(after.keys());
        let changed = Vec::from_iter(paths.filter(|path| before.get(*path) != after.get(*path)));
        assert!(changed.is_empty(), "{changed:?}");
    }
}
