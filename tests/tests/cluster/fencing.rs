//! Never two copies, judged from the timestamps that the workload and its grandchild write.

use berth_tests::{Cluster, Run, Signal, Witness, require_namespaces, uptime, wait_until};

use crate::{BERTH, NO_NAMESPACES, PAST_A_LEASE};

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
