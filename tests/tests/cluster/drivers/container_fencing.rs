//! Never two copies of a container, judged from the timestamps that it writes.

use berth_tests::{Run, Signal, Witness, uptime, wait_until};

use super::Yard;
use crate::{PAST_A_LEASE, workload};

#[test]
#[ignore = "needs root and Docker"]
fn a_container_fails_over_without_overlap_when_its_node_is_frozen() {
    let (mut yard, witness, old) = running("");
    yard.cluster.signal(&old.node, Signal::STOP);
    expect_move(&witness, &old);
    yard.cluster.signal(&old.node, Signal::CONT);
    yard.cluster.wait_until_healthy();
    witness.assert_never_two_copies();
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_fails_over_without_overlap_when_node_and_keeper_are_killed() {
    let (mut yard, witness, old) = running("");
    yard.cluster.crash(&old.node);
    expect_move(&witness, &old);
    yard.cluster.start(&old.node);
    yard.cluster.wait_until_healthy();
    yard.cluster.run(&["delete", "db"]).ok();
    yard.wait_until_nothing_is_left();
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_dies_in_time_when_its_node_keeper_and_driver_are_frozen_and_its_engine_hangs() {
    let (mut yard, witness, old) = running("");
    yard.docker.set_hanging(true);
    yard.cluster.signal(&old.node, Signal::STOP);
    let frozen = yard.cluster.children_of_keeper(&old.node).into_iter();
    frozen.for_each(|pid| yard.cluster.sandbox.signal(pid, Signal::STOP));
    yard.cluster.signal_keeper(&old.node, Signal::STOP);
    yard.cluster.wait_until("its loss", |status| status.node_is(&old.node, "lost"));
    let lost = uptime();
    yard.docker.set_hanging(false);
    expect_move(&witness, &old);
    assert!(witness.runs()[0].last < lost);
}

#[test]
#[ignore = "needs root and Docker"]
fn a_restarted_node_adopts_its_container() {
    let (mut yard, witness, old) = running("");
    let containers = yard.docker.containers();
    yard.cluster.kill(&old.node);
    yard.cluster.start(&old.node);
    witness.watch_for(PAST_A_LEASE);
    assert_eq!((witness.runs().len(), yard.docker.containers()), (1, containers));
    assert_eq!(workload(&yard.cluster, "db")["instances"][0]["weakly_fenced"], false);
    yard.cluster.run(&["delete", "db"]).ok();
    yard.wait_until_nothing_is_left();
}

#[test]
#[ignore = "needs root and Docker"]
fn a_container_with_no_guard_is_weakly_fenced_and_moves_only_once_it_is_seen_to_be_gone() {
    let (mut yard, witness, old) = running("guard = false");
    assert_eq!(workload(&yard.cluster, "db")["instances"][0]["weakly_fenced"], true);
    yard.cluster.kill_everything(&old.node);
    yard.cluster.wait_until("its loss", |status| status.node_is(&old.node, "lost"));
    yard.cluster.wait_for_status("db", &format!("may be running on {}", old.node));
    witness.watch_for(PAST_A_LEASE);
    assert_eq!(witness.runs().len(), 1);
    yard.cluster.start(&old.node);
    witness.run_after(old.first);
    witness.assert_never_two_copies();
    wait_until("one container", || yard.docker.containers(), |all| all.len() == 1);
}

fn running(more: &str) -> (Yard, Witness, Run) {
    let yard = Yard::new(3);
    let witness = Witness::new(&yard.cluster.sandbox, "db");
    let mounts = witness.mounts();
    yard.cluster.apply(&witness.toml(&format!("{}\nmounts = [{mounts}]\n{more}", yard.keys())));
    let run = witness.first_run();
    (yard, witness, run)
}

#[track_caller]
fn expect_move(witness: &Witness, old: &Run) {
    let new = witness.run_after(old.first);
    assert!(new.node != old.node && new.epoch > old.epoch, "{old:?}, then {new:?}");
    witness.assert_never_two_copies();
}
