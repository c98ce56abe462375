//! What a node tells supervisors, Prometheus and collectors of logs.

use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};

use berth_tests::{Cluster, Signal, http_1_0, output_of, wait_until};
use rustix::pipe::fcntl_getpipe_size;
use serde_json::Value;

use crate::{BERTH, IDLE, quick};

#[track_caller]
fn wait_for_answer(address: SocketAddr, path: &str, text: &str) {
    wait_until(text, || http_1_0(address, path), |answer| answer.contains(text));
}

#[test]
fn a_node_that_has_lost_its_cluster_is_healthy_and_not_ready() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    let [server, worker] = [(); 2].map(|()| cluster.sandbox.free_address());
    cluster.add("n1", &["--role", "server", "--metrics", &server.to_string()]);
    cluster.add("n2", &["--role", "worker", "--metrics", &worker.to_string()]);
    cluster.apply(&quick("private-name", IDLE, ""));
    for node in [server, worker] {
        wait_for_answer(node, "/v1/ready", "200 OK");
        assert!(!http_1_0(node, "/metrics").contains("private-name"));
    }
    wait_for_answer(server, "/metrics", "\nberth_raft_leader 1\n");
    wait_for_answer(worker, "/metrics", "\nberth_instance_starts_total 1\n");

    cluster.kill("n1");
    wait_for_answer(worker, "/v1/ready", "503 Service Unavailable");
    wait_for_answer(worker, "/metrics", "\nberth_lease_lapses_total 1\n");
    assert!(http_1_0(worker, "/v1/health").contains("200 OK"));
    cluster.start("n1");
    wait_for_answer(worker, "/v1/ready", "200 OK");
}

#[test]
#[ignore = "needs curl and promtool"]
fn promtool_accepts_the_metrics_of_a_cluster_which_only_a_token_gets() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&quick("web", IDLE, "replicas = 2\ncpu = '250m'"));
    let config = fs::read_to_string(cluster.sandbox.path(&cluster.config)).unwrap();
    let config: toml::Table = config.parse().unwrap();
    cluster.sandbox.write("ca.pem", config["ca"].as_str().unwrap());
    let curl = |route: &str, token: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "--cacert"]).arg(cluster.sandbox.path("ca.pem"));
        curl.args(["--connect-to", &format!("::{}", cluster.address("n1"))]);
        curl.args(["-H", &format!("Authorization: Bearer {token}")]);
        output_of(curl.arg(format!("https://server.berth.internal/v1/{route}")))
    };
    assert!(curl("metrics", "").contains("unauthorized"));
    assert_eq!(curl("health", ""), r#"{"status":"healthy"}"#);
    assert_eq!(curl("ready", ""), r#"{"status":"ready"}"#);

    let metrics = curl("metrics", &cluster.admin_token());
    for line in [
        r#"berth_workload_running_instances{namespace="default",workload="web"} 2"#,
        r#"berth_node_promised_cpu_cores{node="n1"} 0.5"#,
        r#"berth_node_status{node="n1",status="ready"} 1"#,
    ] {
        assert!(metrics.contains(line), "no {line} in {metrics}");
    }
    cluster.sandbox.write("metrics", metrics);
    let metrics = fs::File::open(cluster.sandbox.path("metrics")).unwrap();
    output_of(Command::new("promtool").args(["check", "metrics"]).stdin(metrics));
}

#[test]
fn every_line_of_a_json_log_is_an_object_and_a_start_names_its_instance() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.add("n1", &["--log-format", "json"]);
    cluster.apply(&quick("db", IDLE, ""));
    let log = cluster.stop("n1", Signal::TERM).ok().stderr;
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
    let starts = Vec::from_iter(lines.filter(|line| line["event"] == "starting"));
    let [start] = &starts[..] else { panic!("{log}") };
    assert_eq!((&start["workload"], &start["level"]), (&"default/db".into(), &"INFO".into()));
    assert!(start["epoch"].is_u64() && start["timestamp"].is_string(), "{start}");
}

#[test]
fn a_lease_that_lapses_while_the_node_is_down_is_counted() {
    let mut cluster = BERTH.cluster(1);
    let address = cluster.sandbox.free_address();
    cluster.add("n2", &["--role", "worker", "--metrics", &address.to_string()]);
    wait_for_answer(address, "/metrics", "\nberth_lease_lapses_total 0\n");
    cluster.kill("n2");
    cluster.wait_until("its loss", |status| status.node_is("n2", "lost"));
    cluster.start("n2");
    cluster.wait_until_healthy();
    wait_for_answer(address, "/metrics", "\nberth_lease_lapses_total 1\n");
}

#[test]
fn a_node_whose_log_nobody_reads_runs_on() {
    let cluster = Cluster::new(BERTH.sandbox());
    let [listen, metrics] = [(); 2].map(|()| cluster.sandbox.free_address());
    let (_unread, mut full) = std::io::pipe().unwrap();
    full.write_all(&vec![b'.'; fcntl_getpipe_size(&full).unwrap()]).unwrap();
    let mut node = cluster.node_command("n1", "n1", listen);
    node.args(["--init", "--metrics", &metrics.to_string()]).stdout(Stdio::null());
    let mut node = node.stderr(full).spawn().unwrap();
    wait_until("its port", || TcpStream::connect(metrics), Result::is_ok);
    wait_for_answer(metrics, "/v1/ready", "200 OK");
    cluster.sandbox.write("web.toml", quick("web", IDLE, ""));
    cluster.sandbox.run(&["--config", "n1/admin.toml", "apply", "web.toml"]).ok();
    wait_for_answer(metrics, "/metrics", "\nberth_log_lines_dropped_total 0\n");
    node.kill().and_then(|()| node.wait()).unwrap();
}
