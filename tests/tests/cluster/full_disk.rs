//! A node whose disk has no room.

use std::fs;

use berth_tests::{Cluster, Signal, Witness, wait_until};

use crate::{BERTH, PAST_A_LEASE, QUICK};

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_full_disk_refuses_writes_and_loses_nothing() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    let disk = cluster.sandbox.mount_disk("n1");
    cluster.add("n1", &[]);
    disk.fill();
    assert!(fs::write(cluster.sandbox.path("n1/more"), "x").is_err());
    let value = "x".repeat(60_000);
    let mut tries = (0..300).map(|number| cluster.set_secret(&format!("s{number}"), &value));
    let refused = tries.position(|output| output.code != Some(0)).expect("the disk is full");
    cluster.set_secret("more", "value").exits(3).says("disk");
    disk.make_room();
    wait_until("a write", || cluster.set_secret("after", "value"), |output| output.code == Some(0));
    cluster.kill("n1");
    cluster.start("n1");
    cluster.status();
    let kept = cluster.run(&["secret", "list"]).ok().says("after").stdout;
    assert!((0..refused).all(|number| kept.contains(&format!("s{number} "))), "{kept}");
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_node_that_restarts_on_a_full_disk_keeps_its_instances_untouched() {
    let mut cluster = BERTH.cluster(1);
    let disk = cluster.sandbox.mount_disk("w1");
    cluster.add("w1", &["--role", "worker"]);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml(&format!("{QUICK}\nnodes = ['w1']")));
    cluster.stop("w1", Signal::TERM).ok();
    disk.fill();
    cluster.start("w1");
    witness.watch_for(PAST_A_LEASE);
    assert_eq!(witness.runs().len(), 1);
}
