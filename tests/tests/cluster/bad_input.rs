//! Each mistake is refused with its cause and the documented exit code, and the cluster carries on.

use std::fs;
use std::io::Write;
use std::net::{TcpStream, UdpSocket};

use berth_tests::{Cluster, Output};

use crate::{BERTH, IDLE, script};

#[test]
fn an_invalid_file_is_refused_whole_with_its_line_and_column() {
    let cluster = BERTH.cluster(1);
    let good = "[workload.good]\ncommand = ['sleep', '300']\n[workload.bad]\ncommand = ['true']\n";
    for (line, place, hint) in [
        ("replicsa = 3", ":5:1", "replicas"),
        ("replicas = 'three'", ":5:12", "three"),
        ("memory = 512", ":5:10", "MiB"),
        ("memory = '5 parsecs'", ":5:10", "parsecs"),
        ("cpu = ", ":5:7", "cpu"),
    ] {
        let output = cluster.try_apply(&format!("{good}{line}\n"), &[]);
        output.exits(2).says(&format!("workloads.toml{place}")).says(hint);
    }
    cluster.run(&["apply", "absent.toml"]).exits(2).says("absent.toml");
    assert!(cluster.status().workloads.is_empty());
}

#[test]
fn a_workload_that_does_not_fit_is_refused_with_what_is_short() {
    let cluster = BERTH.cluster(1);
    let small = script("small", IDLE, "");
    for (demand, short) in [("memory = '64GiB'", "memory"), ("cpu = 64", "cpu")] {
        let output = cluster.try_apply(&(script("big", "true", demand) + &small), &[]);
        let text = output.exits(1).says("big").text();
        assert!(text.to_lowercase().contains(short), "{text}");
    }
    assert!(cluster.status().workloads.is_empty());
}

#[test]
fn an_unknown_name_is_refused_and_bad_usage_is_told_apart() {
    let cluster = BERTH.cluster(1);
    for command in ["status", "logs", "delete"] {
        cluster.run(&[command, "nothing"]).exits(1).says("nothing");
        let error: serde_json::Value = cluster.run(&[command, "nothing", "--json"]).exits(1).json();
        assert!(error.to_string().contains("nothing"));
    }
    cluster.run(&["delete"]).exits(2);
    cluster.run(&["frobnicate"]).exits(2);
}

#[test]
fn a_cluster_that_does_not_answer_is_exit_code_3() {
    let mut cluster = BERTH.cluster(1);
    cluster.kill("n1");
    cluster.try_apply(&script("db", "true", ""), &[]).exits(3);
}

#[test]
fn a_wrong_join_token_is_refused() {
    let cluster = BERTH.cluster(1);
    let token = cluster.join_token();
    join(&cluster, "not-a-token").exits(2).says("token");
    // Wherever the slip is, the token is malformed, or the cluster does not know it.
    for at in [token.len() / 2, token.len() - 3] {
        let mut wrong = token.clone();
        wrong.replace_range(at..=at, if &token[at..=at] == "a" { "b" } else { "a" });
        let output = join(&cluster, &wrong).says("token");
        assert!(matches!(output.code, Some(1 | 2)), "{output:?}");
    }
    assert_eq!(cluster.status().nodes.len(), 1);
}

#[test]
fn a_wrong_api_token_is_refused() {
    let [ours, theirs] = [BERTH.cluster(1), BERTH.cluster(1)];
    let config = fs::read_to_string(ours.sandbox.path(&ours.config)).unwrap();
    ours.sandbox.write("wrong.toml", config.replace(&ours.admin_token(), &theirs.admin_token()));
    ours.sandbox.run(&["status", "--config", "wrong.toml"]).exits(1).says("token");

    let output = theirs.run(&["status", "--addr", &ours.address("n1").to_string()]);
    assert_ne!(output.says("certificate").code, Some(0));
    ours.run(&["status"]).ok();
}

#[test]
fn a_node_carries_on_after_noise_on_its_port() {
    let mut cluster = BERTH.cluster(1);
    let address = cluster.address("n1");
    let socket = UdpSocket::bind((address.ip(), 0)).unwrap();
    for byte in [0x00, 0x16, 0x7f, 0xc0, 0xff] {
        socket.send_to(&[byte; 1200], address).unwrap();
        TcpStream::connect(address).unwrap().write_all(&[byte; 1200]).unwrap();
    }
    cluster.add("n2", &[]);
}

#[test]
fn a_second_node_on_the_same_directory_is_refused() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&script("db", IDLE, ""));
    let before = (cluster.keeper("n1"), cluster.status().workloads[0].instances.clone());
    let mut second = cluster.node_command("n1", "n1", cluster.sandbox.free_address());
    cluster.sandbox.spawn("second", &mut second).wait().exits(1).says("another");
    cluster.sandbox.run(&["keeper", "--dir", "n1"]).exits(1).says("already has a keeper");
    assert_eq!((cluster.keeper("n1"), cluster.status().workloads[0].instances.clone()), before);
}

fn join(cluster: &Cluster, token: &str) -> Output {
    let mut command = cluster.node_command("joiner", "joiner", cluster.sandbox.free_address());
    cluster.sandbox.spawn("joiner", command.args(["--join", token])).wait()
}
