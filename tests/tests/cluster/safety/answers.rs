//! An exit code of 0 means that what was asked for happened, and a message has the real cause.

use std::net::{TcpListener, TcpStream};

use berth_tests::{Cluster, wait_until};

use super::shell;
use crate::{BERTH, IDLE, quick};

#[test]
fn a_job_is_awaited_to_its_end() {
    let cluster = BERTH.cluster(1);
    let job = |code| quick("migrate", &format!("sleep 1.5; exit {code}"), "job = true");
    cluster.try_apply(&job(1), &[]).exits(1).says("exited with code 1");
    cluster.run_line("start migrate").exits(1).says("exited with code 1");
    cluster.try_apply(&job(1), &[]).exits(1).says("the last run of migrate failed");
    cluster.try_apply(&job(0), &[]).ok().says("succeeded");
}

#[test]
fn a_run_under_way_can_be_awaited_again_and_interrupted() {
    let cluster = BERTH.cluster(1);
    let program = "echo began; until rm go 2>/dev/null; do sleep 0.05; done; exit 3";
    cluster.try_apply(&quick("migrate", program, "job = true"), &["--detach"]).ok();
    cluster.wait_for_log("migrate", "began");
    cluster.run_line("freeze migrate").ok();
    cluster.run_line("unfreeze migrate").ok();
    let start = cluster.spawn(&["start", "migrate"]);
    let goal = || crate::ask(&cluster, "status")["workloads"][0]["orchestration"]["goal"].clone();
    berth_tests::wait_until("its start", goal, |goal| goal == "started");
    cluster.sandbox.write("go", "");
    start.wait().exits(1).says("exited with code 3");

    cluster.run_line("start migrate --detach").ok();
    cluster.wait_until("its run", |status| status.running_on("migrate").len() == 1);
    cluster.run_line("stop migrate --interrupt").ok();
}

#[test]
#[ignore = "needs busybox"]
fn a_revision_that_the_proxies_cannot_reach_does_not_pass_its_check() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.add("n1", &[]);
    let server = |ip: &str| {
        let keys = "ports.web = { expose = true }\nhealth = { tcp = true }\nstart_timeout = '1s'";
        quick("web", &format!("exec busybox httpd -f -p {ip}:$BERTH_PORT_WEB"), keys)
    };
    cluster.apply(&server("0.0.0.0"));
    cluster.try_apply(&server("127.0.0.1"), &[]).exits(1).says("where its traffic comes");
}

#[test]
fn another_programs_socket_does_not_pass_for_an_instances() {
    let cluster = BERTH.cluster(1);
    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = stranger.local_addr().unwrap().port();
    let keys =
        format!("ports.db = {{ port = {port} }}\nhealth = {{ tcp = true }}\nstart_timeout = '1s'");
    cluster.try_apply(&quick("db", IDLE, &keys), &[]).exits(1).says("another program listens");
}

#[test]
fn a_port_that_the_proxy_serves_is_given_to_no_instance() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&quick("good", IDLE, "ports.http = { expose = 22090 }"));
    for (keys, owner) in [("port = 22090", "good"), ("port = 22080, expose = 22080", "web")] {
        let file = quick("web", IDLE, &format!("ports.http = {{ {keys} }}"));
        cluster.try_apply(&file, &[]).exits(1).says(&format!("which default/{owner} exposes"));
        cluster.run_line("delete web").ok();
    }
}

#[test]
fn proxies_forward_neither_to_themselves_nor_to_each_other() {
    let cluster = BERTH.cluster(2);
    let file =
        |keys| quick("web", IDLE, &format!("replicas = 2\nports.http = {{ port = 22080{keys} }}"));
    cluster.apply(&file(""));
    cluster.try_apply(&file(", expose = 22080"), &["--detach"]).ok();
    let status = || cluster.run_line("status web").text();
    wait_until("its cause", status, |text| text.contains("expose another port"));
    for node in ["n1", "n2"] {
        assert!(TcpStream::connect((cluster.address(node).ip(), 22080)).is_err());
    }
}

#[test]
fn an_unfinished_line_is_shown_soon_and_then_once_whole() {
    let cluster = BERTH.cluster(1);
    let script =
        "printf 'waiting... '; until [ -e go ]; do sleep 0.1; done; echo done; exec sleep 300";
    cluster.apply(&quick("app", script, ""));
    cluster.wait_for_log("app", "waiting... ");
    cluster.sandbox.write("go", "");
    assert_eq!(cluster.wait_for_log("app", "done"), "n1/0 | waiting... done\n");
}

#[test]
fn exec_leaves_a_scripts_own_input_alone() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&quick("app", IDLE, ""));
    let script = "printf '%s\\n' \"$0 exec app -- sleep 0.3\" 'echo ran on' | bash";
    shell(&cluster, script).ok().says("ran on");
}

#[test]
fn a_workload_whose_volumes_node_is_drained_is_told_so() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    ["n1", "n2"].iter().for_each(|node| cluster.add(node, &["--pool", "name=local,size=1GiB"]));
    cluster.run_line("volume create data --pool local --size 1MiB --node n2").ok();
    cluster.run_line("node drain n2").ok();
    let refused = cluster.try_apply(&quick("db", IDLE, "volumes = ['data']"), &[]).exits(1);
    let refused = refused.says("n2, is drained, and is the only one with the volume data");
    assert!(!refused.says("berth node undrain").text().contains("room"));
}
