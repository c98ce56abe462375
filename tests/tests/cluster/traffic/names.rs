//! A workload's name, as its namespace's containers use it.

use berth_tests::{Cluster, OwnEngine, wait_until};

use crate::{BERTH, QUICK, ask};

#[test]
#[ignore = "needs root, iproute2 and dockerd"]
fn a_steady_sender_of_udp_follows_a_name_through_a_rollout() {
    let mut cluster = Cluster::networked(BERTH.sandbox());
    // An engine forgets the flows to a container of its own, so the two are on different machines.
    let _engines = ["n1", "n2"].map(|node| {
        cluster.add(node, &["--container-socket", &format!("{node}.sock")]);
        OwnEngine::start(&cluster, node)
    });
    let nodes = || ask(&cluster, "status")["nodes"].to_string();
    wait_until("two engines", nodes, |nodes| nodes.matches("container").count() == 2);
    cluster.run_line("overlay on").ok();
    let container = |name: &str, node: &str, script: &str| {
        format!(
            "[workload.{name}]\nimage = '{}'\nnodes = ['{node}']\nreplicas = 1\n{QUICK}\nstop_timeout = '100ms'
            command = ['sh', '-c', '{script}']\n",
            OwnEngine::IMAGE
        )
    };
    // syslogd sends from one socket for as long as it runs.
    let sender =
        container("sender", "n1", "syslogd -R sink; while sleep 0.1; do logger hello; done");
    // Nothing listens, and the kernel counts the datagrams.
    let sink = |version| {
        let has_heard = "grep -q \"^Udp: 0 [1-9]\" /proc/net/snmp";
        let script =
            format!("until {has_heard}; do sleep 0.1; done; echo {version} hears; sleep 600");
        container("sink", "n2", &script)
    };
    cluster.apply(&sink("first"));
    cluster.apply(&sender);
    cluster.wait_for_log("sink", "first hears");
    cluster.apply(&sink("second"));
    cluster.wait_for_log("sink", "second hears");
    ["sender", "sink"].iter().for_each(|name| drop(cluster.run(&["delete", name]).ok()));
}
