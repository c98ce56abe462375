//! Real faults under a steady load, judged from what the workloads wrote and what clients were
//! told. A seed fixes what is drawn, but not the timing, so each node records what it was given.

mod client;
mod convergence;
mod faults;
mod footprint;
mod ledger;
mod roles;
mod rows;
mod run;
mod tally;

use std::env;
use std::time::Duration;

use berth_tests::{Breach, Cluster, Direction, Witness, require_namespaces, wait_until};

use self::run::Soak;
use crate::{BERTH, QUICK};

type Random = rand_chacha::ChaCha8Rng;

/// Each is a worker too.
const SERVERS: [&str; 3] = ["n1", "n2", "n3"];
const NODES: [&str; 4] = ["n1", "n2", "n3", "w1"];

#[test]
#[ignore = "needs root, Docker, iproute2 and nftables"]
fn real_faults_cause_no_second_copy_lose_no_write_and_leak_nothing() {
    require_namespaces();
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let seed = setting("BERTH_SOAK_SEED", 1);
    let duration = Duration::from_secs(setting("BERTH_SOAK_SECONDS", 120));
    let mut soak = Soak::new(seed, duration);
    let before = soak.footprint();
    soak.suffer();
    soak.converge();

    soak.empty();
    let leaks = || soak.footprint().leaks_since(&before);
    wait_until("nothing to be left", leaks, Vec::is_empty);
    let changes = soak.footprint().changes_since(&before);
    soak.play_back();
    soak.report(&changes);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn the_judge_sees_the_second_copy_that_a_partition_makes_of_what_is_kept() {
    let mut cluster = Cluster::networked(BERTH.sandbox());
    cluster.add("n1", &[]);
    cluster.add("w1", &["--role", "worker"]);
    let witness = Witness::lasting(&cluster.sandbox, "kept", Duration::from_secs(300));
    let keys = "nodes = ['w1', 'n1']\non_disconnect = 'keep'\nreplace_after = '1s'";
    cluster.apply(&witness.toml(&format!("{QUICK}\n{keys}")));
    assert!(witness.first_run().node == "w1" && witness.breach().is_none());

    let filter = cluster.network().filter("w1", &["n1".to_owned()], Direction::In, 100);
    wait_until("two copies", || witness.breach(), |it| matches!(it, Some(Breach::TwoCopies(_))));
    assert!(cluster.network().lift(filter) > 0);
    cluster.wait_until_healthy();
}
