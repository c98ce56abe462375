//! Never two copies, judged from the timestamps that the workload and its grandchild write.

use std::time::Duration;

use berth_tests::{Cluster, Run, Signal, Witness, require_namespaces, uptime, wait_until};
use rustix::process::kill_process;

use crate::{BERTH, NO_NAMESPACES, PAST_A_LEASE, quick, workload};

#[test]
fn a_killed_node_is_replaced_without_overlap() {
    let (mut cluster, witness, old) = running("");
    cluster.kill(&old.node);
    expect_move(&cluster, &witness, &old);
    cluster.start(&old.node);
    cluster.wait_until_healthy();
    witness.assert_never_two_copies();
}

#[test]
fn a_frozen_node_is_replaced_without_overlap_also_when_it_wakes() {
    let (mut cluster, witness, old) = running("");
    cluster.signal(&old.node, Signal::STOP);
    expect_move(&cluster, &witness, &old);
    cluster.signal(&old.node, Signal::CONT);
    cluster.wait_until_healthy();
    witness.assert_never_two_copies();
}

#[test]
fn a_frozen_keeper_is_replaced_without_overlap() {
    let (cluster, witness, old) = running("");
    let keeper = cluster.keeper(&old.node);
    cluster.signal_keeper(&old.node, Signal::STOP);
    assert!(witness.run_after(old.first).epoch > old.epoch);
    wait_until("a new keeper", || cluster.keeper(&old.node), |&new| new != keeper);
    cluster.wait_until_healthy();
    witness.assert_never_two_copies();
}

#[test]
fn a_node_killed_with_its_keeper_is_replaced_without_overlap() {
    let (mut cluster, witness, old) = running("");
    cluster.crash(&old.node);
    expect_move(&cluster, &witness, &old);
    witness.assert_never_two_copies();
}

#[test]
fn a_node_frozen_with_its_keeper_is_replaced_without_overlap() {
    let (mut cluster, witness, old) = running("");
    cluster.signal(&old.node, Signal::STOP);
    cluster.signal_keeper(&old.node, Signal::STOP);
    expect_move(&cluster, &witness, &old);
    witness.assert_never_two_copies();
}

#[test]
fn a_killed_keeper_is_replaced_without_overlap() {
    let (cluster, witness, old) = running("");
    cluster.signal_keeper(&old.node, Signal::KILL);
    witness.run_after(old.first);
    witness.assert_never_two_copies();
}

#[test]
fn losing_the_quorum_stops_what_is_fenced_and_nothing_else() {
    let (mut cluster, fenced, old) = running("");
    let kept = Witness::new(&cluster.sandbox, "kept");
    cluster.apply(&kept.toml(&format!("on_disconnect = 'keep'\nnodes = ['{}']", old.node)));
    let others: Vec<_> = cluster.names().into_iter().filter(|name| *name != old.node).collect();
    others.iter().for_each(|name| cluster.crash(name));
    cluster.wait_until_no_process_has("db.witness");
    cluster.run(&["status"]).exits(3);

    let healed = uptime();
    others.iter().for_each(|name| cluster.start(name));
    fenced.run_after(healed);
    fenced.assert_never_two_copies();
    assert!(matches!(&kept.runs()[..], [run] if run.last > healed), "{:#?}", kept.runs());
}

#[test]
fn what_has_nowhere_else_to_run_outlives_the_quorum_and_moves_once_its_node_knows_that_it_may() {
    let (mut cluster, db, old) = running("nodes = ['n1']");
    let fenced = Witness::new(&cluster.sandbox, "free");
    cluster.apply(&fenced.toml("nodes = ['n1', 'n2']"));
    assert_eq!(workload(&cluster, "db")["instances"][0]["anchored"], true);
    ["n2", "n3"].iter().for_each(|name| cluster.crash(name));
    cluster.wait_until_no_process_has("free.witness");
    db.watch_for(PAST_A_LEASE);
    assert_eq!(db.runs().len(), 1);
    let running = cluster.sandbox.processes_with("db.witness");
    running.into_iter().for_each(|(pid, _)| _ = kill_process(pid, Signal::KILL));
    let again = db.run_after(old.first);
    assert_eq!(again.epoch, old.epoch);

    ["n2", "n3"].iter().for_each(|name| cluster.start(name));
    cluster.wait_until_healthy();
    cluster.apply(&db.toml("nodes = ['n1', 'n2']"));
    let is_anchored = || workload(&cluster, "db")["instances"][0]["anchored"].clone();
    wait_until("the anchor to be lifted", is_anchored, |anchored| *anchored == false);
    assert_eq!(db.runs().len(), 2);
    cluster.kill("n1");
    expect_move(&cluster, &db, &again);
    db.assert_never_two_copies();
}

#[test]
fn an_anchored_instance_leaves_a_lost_node_only_once_that_is_confirmed_to_be_off() {
    let (mut cluster, db, old) = running("nodes = ['n3']");
    cluster.kill("n3");
    cluster.wait_until("its loss", |status| status.node_is("n3", "lost"));
    cluster.try_apply(&db.toml("nodes = ['n2']"), &["--detach"]).ok();
    cluster.wait_for_status("db", "berth node confirm-off n3");
    db.watch_for(Duration::from_secs(1));
    cluster.signal_keeper("n3", Signal::KILL);
    cluster.wait_until_no_process_has("db.witness");
    cluster.run_line("node confirm-off n3").ok();
    assert_eq!(db.run_after(old.first).node, "n2");
    db.assert_never_two_copies();
}

#[test]
fn a_machine_that_shuts_down_moves_what_can_move_and_stops_the_rest_cleanly() {
    let (mut cluster, db, old) = running("");
    let program = "trap 'sleep 1; touch clean; exit' TERM; while sleep 0.1; do :; done";
    cluster.apply(&quick("pinned", program, &format!("nodes = ['{}']", old.node)));
    let keeper = cluster.keeper(&old.node);
    cluster.stop(&old.node, Signal::USR1).ok().says("runs nothing");
    // A lease that had run out would have left no word of the stop.
    cluster.run_line("events db").ok().says("it has stopped");
    assert_ne!(db.run_after(old.first).node, old.node);
    assert!(cluster.sandbox.path("clean").exists() && !cluster.sandbox.has_process(keeper));
    cluster.start(&old.node);
    cluster.wait_until("its return", |status| {
        status.node_is(&old.node, "ready") && status.running_on("pinned") == [old.node.clone()]
    });
    db.assert_never_two_copies();
}

#[test]
fn the_judge_sees_the_two_copies_that_keep_allows() {
    let (mut cluster, witness, old) = running("on_disconnect = 'keep'");
    cluster.kill(&old.node);
    witness.run_after(old.first);
    wait_until("an overlap", || witness.overlap(), Option::is_some);
}

#[test]
#[ignore = "needs unshare, and the right to make a user namespace"]
fn without_namespaces_a_tree_still_dies_and_moves_only_once_that_is_confirmed() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.wrapper = NO_NAMESPACES.to_vec();
    ["n1", "n2", "n3"].iter().for_each(|name| cluster.add(name, &[]));
    cluster.wait_until_healthy();
    let [witness, clock] = ["db", "clock"].map(|name| Witness::new(&cluster.sandbox, name));
    cluster.apply(&(witness.toml("nodes = ['n2', 'n3']") + &clock.toml("nodes = ['n1']")));
    let old = witness.first_run();

    cluster.crash(&old.node);
    cluster.wait_until_no_process_has("db.witness");
    clock.watch_for(PAST_A_LEASE);
    cluster.wait_until("the node to be lost", |status| status.node_is(&old.node, "lost"));
    assert_eq!(witness.runs().len(), 1);
    cluster.start(&old.node);
    witness.run_after(old.first);
    witness.assert_never_two_copies();
}

fn running(settings: &str) -> (Cluster, Witness, Run) {
    require_namespaces();
    let cluster = BERTH.cluster(3);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml(settings));
    let run = witness.first_run();
    (cluster, witness, run)
}

#[track_caller]
fn expect_move(cluster: &Cluster, witness: &Witness, old: &Run) {
    let new = witness.run_after(old.first);
    assert!(new.node != old.node && new.epoch > old.epoch, "{old:?}, then {new:?}");
    cluster.wait_until("the status to show the move", |status| {
        status.node_is(&old.node, "lost") && status.running_on("db") == [new.node.clone()]
    });
}
