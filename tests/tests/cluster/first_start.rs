//! A machine before it has a node, and a node in its first moments.

use std::net::TcpListener;
use std::time::Duration;

use berth_tests::Cluster;
use serde_json::Value;

use crate::{BERTH, IDLE, quick};

#[test]
fn a_file_that_is_applied_as_the_founder_starts_runs() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.sandbox.write("web.toml", quick("web", IDLE, ""));
    cluster.sandbox.write("huge.toml", quick("huge", IDLE, "memory = '1PiB'"));
    let mut node = cluster.node_command("n1", "n1", cluster.sandbox.free_address());
    let mut node = cluster.sandbox.spawn("n1", node.arg("--init"));
    cluster.config = "n1/admin.toml".to_owned();
    // The harness's own wait would look too seldom to be in time.
    while !cluster.sandbox.path(&cluster.config).exists() && node.is_running() {
        std::thread::sleep(Duration::from_millis(1));
    }
    let huge = cluster.spawn(&["apply", "huge.toml", "--queue"]);
    cluster.run(&["apply", "web.toml"]).ok();
    huge.wait().exits(1).says("can never fit");
}

#[test]
fn a_check_names_what_the_machine_lacks_and_fails_only_if_the_node_could_not_start() {
    let sandbox = BERTH.sandbox();
    let address = sandbox.free_address();
    let words =
        ["node", "check", "--dir", "n1", "--listen", &address.to_string()].map(String::from);
    let words = words.each_ref().map(String::as_str);
    let report: Value = sandbox.run(&[&words[..], &["--json"]].concat()).ok().json();
    let item =
        |name: &str| report["items"].as_array().unwrap().iter().find(|it| it["name"] == name);
    assert_eq!(item("ports").unwrap()["ok"], true);
    assert!(item("engine").unwrap()["remedy"].as_str().unwrap().contains("docker"), "{report}");
    assert!(!sandbox.path("n1").exists());

    let pool = ["--pool", "name=fast,size=1GiB,path=/no/such"];
    sandbox.run(&[&words[..], &pool].concat()).exits(1).says("the pool fast has no directory");
    let _taken = TcpListener::bind(address).unwrap();
    sandbox.run(&words).exits(1).says(&format!("cannot listen on {address}")).says("ss -lntup");
}
