//! Instances that stay with a node that is lost.

use crate::{BERTH, json, script, sleeper};

#[test]
fn an_orphan_that_was_reassigned_is_not_taken_back_until_giveback() {
    let mut cluster = BERTH.cluster(3);
    cluster.apply(&script("job", "exec sleep 302", "orchestrate = 'start'\nnodes = ['n2', 'n3']"));
    cluster.kill("n2");
    cluster.wait_until("an orphan", |status| status.workloads[0].instances[0].state == "orphaned");
    let orphan = json(&cluster, &["status", "job"])["workloads"][0]["instances"][0].take();
    assert_eq!(orphan["orphaned"]["previous_owner"], "n2");
    cluster.run(&["apply", "workloads.toml"]).ok().says("an orphan of n2");

    cluster.run(&["switch", "job", "--to", "n1"]).exits(1).says("is not in `nodes`");
    cluster.run(&["switch", "job"]).ok().says("slot 0 moves from n2 to n3");
    cluster.start("n2");
    let status = cluster.wait_until("n2 to give it up", |status| {
        status.node_is("n2", "ready") && status.workloads[0].instances.len() == 1
    });
    assert_eq!(status.running_on("job"), ["n3"]);
    assert_eq!(cluster.sandbox.processes_with("sleep 302").len(), 1);

    cluster.run(&["giveback", "job"]).ok();
    assert_eq!(cluster.status().running_on("job"), ["n2"]);
    cluster.run(&["giveback", "job"]).ok().says("nothing to move");
}

#[test]
fn stop_and_delete_warn_of_an_orphan_and_do_not_wait_for_it() {
    let mut cluster = BERTH.cluster(1);
    cluster.add("worker", &["--role", "worker"]);
    cluster.apply(&sleeper("job", "orchestrate = 'no'\nnodes = ['worker']"));
    cluster.kill("worker");
    cluster.wait_until("its loss", |status| status.node_is("worker", "lost"));
    for command in ["stop", "delete"] {
        cluster.run(&[command, "job"]).ok().says("worker is lost, and it may run there");
    }
}
