//! A takeover that waits for a fence agent. The agent is a script that only writes files.

use std::fs;
use std::time::Duration;

use berth_tests::{Cluster, Witness, require_namespaces, uptime, wait_until};

use crate::{BERTH, script};

const AGENT: &str = "cat >> asked
    if [ -e hangs ]; then sleep 301; fi
    if [ -e fails ]; then echo 'the switch did not answer' >&2; exit 1; fi";
const ASKED: &str = "nodename=n2\nplug=7\naction=off\n";

#[test]
fn a_takeover_follows_once_the_agent_has_turned_the_node_off() {
    let (cluster, _) = lose_a_node("succeeds");
    wait_for_the_takeover(&cluster);
    assert_eq!(asked(&cluster), ASKED);
}

#[test]
fn an_agent_that_fails_blocks_the_takeover_and_is_tried_again() {
    let (cluster, _) = lose_a_node("fails");
    wait_until("a second try", || asked(&cluster), |asked| asked.starts_with(&ASKED.repeat(2)));
    wait_for_status(&cluster, "exited with code 1: the switch did not answer");
    assert!(!cluster.sandbox.path("on-n1").exists());
    fs::remove_file(cluster.sandbox.path("fails")).unwrap();
    wait_for_the_takeover(&cluster);
}

#[test]
fn an_agent_that_hangs_blocks_the_takeover_until_it_is_killed_and_tried_again() {
    let (cluster, plain) = lose_a_node("hangs");
    cluster.sandbox.write("fails", "");
    plain.watch_for(Duration::from_secs(40));
    assert_eq!(asked(&cluster), ASKED);
    fs::remove_file(cluster.sandbox.path("hangs")).unwrap();
    let events = || cluster.run(&["events"]);
    wait_until("its time-out", events, |output| output.stdout.contains("timed out after 60s"));
    cluster.wait_until_no_process_has("sleep 301");
    assert!(!cluster.sandbox.path("on-n1").exists());
    fs::remove_file(cluster.sandbox.path("fails")).unwrap();
    wait_for_the_takeover(&cluster);
}

/// It returns once a workload with no `stonith` has failed over from that node, and returns that.
fn lose_a_node(agent_does: &str) -> (Cluster, Witness) {
    require_namespaces();
    let mut cluster = BERTH.cluster(1);
    cluster.add("n2", &["--role", "worker"]);
    cluster.sandbox.write("agent", AGENT);
    cluster.sandbox.write(agent_does, "");
    for (node, plug) in [("n1", "plug=6"), ("n2", "plug=7")] {
        cluster.run(&["node", "fence-agent", node, "--option", plug, "--", "sh", "agent"]).ok();
    }
    let (plain, nodes) = (Witness::new(&cluster.sandbox, "plain"), "nodes = ['n2', 'n1']");
    let db =
        script("db", "touch on-$BERTH_NODE; exec sleep 300", &format!("{nodes}\nstonith = true"));
    cluster.apply(&(db + &plain.toml(nodes)));
    assert_eq!(plain.first_run().node, "n2");
    assert_eq!(cluster.status().running_on("db"), ["n2"]);
    cluster.crash("n2");
    assert_eq!(plain.run_after(uptime()).node, "n1");
    (cluster, plain)
}

#[track_caller]
fn wait_for_the_takeover(cluster: &Cluster) {
    wait_until("the takeover", || cluster.sandbox.path("on-n1"), |file| file.exists());
}

#[track_caller]
fn wait_for_status(cluster: &Cluster, text: &str) {
    wait_until(text, || cluster.run(&["status", "db"]), |output| output.stdout.contains(text));
}

fn asked(cluster: &Cluster) -> String {
    fs::read_to_string(cluster.sandbox.path("asked")).unwrap_or_default()
}
