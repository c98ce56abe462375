//! Tests of removal, maintenance and restore.

use std::time::Duration;

use crate::leader::{DepartureStep, departure_step};
use crate::model::refusal::MembershipRefusal;
use crate::model::spec::Topology;
use crate::model::{Length, NodeId, RaftRole, TokenHash};
use crate::rules::membership::{Departure, Newcomer, certification};
use crate::rules::revival::Revival;
use crate::rules::snapshot;
use crate::state::{KeyHolder, Member};
use crate::testing::Pretend;
use crate::testing::cluster::{Cluster, newcomer, profile, spec};
use crate::wire::Change;

fn removal(node: &str, force: bool) -> Departure {
    Departure { node: node.parse().unwrap(), remove: true, force, off: false }
}

fn off(node: &str) -> Change {
    Change::Depart(Departure { remove: false, off: true, ..removal(node, false) })
}

fn with_db_on_n2() -> Cluster {
    let mut cluster = Cluster::new(&[1, 8, 4]);
    let mut db = spec("db", Topology::Failover, 2);
    db.nodes = ["n2", "n3"].map(|node| node.parse().unwrap()).into();
    cluster.start(db);
    assert_eq!(cluster.summary("db"), "running n2");
    cluster
}

#[test]
fn a_removed_node_frees_its_name_at_once_and_its_fenced_instance_only_with_its_lease() {
    let mut cluster = with_db_on_n2();
    assert_eq!(cluster.code(Change::Depart(removal("n2", false))), "node_is_live");
    assert_eq!(cluster.code(Change::Depart(removal("n2", true))), "done");
    assert!(cluster.state.members.named(&"n2".parse().unwrap()).is_none());
    assert!(certification(&cluster.state, NodeId(2), cluster.wall).is_none());
    cluster.lead();
    assert!(cluster.placements("db").iter().all(|it| it.node == NodeId(2) || it.is_reserved()));
    cluster.lose(2);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "running n3");
}

#[test]
fn a_voter_is_demoted_first_and_not_if_that_would_cost_the_quorum() {
    let mut cluster = Cluster::new(&[4; 3]);
    cluster.balance(&[]);
    let step = |node, silent: &[u64]| {
        cluster
            .seen(silent, |it| departure_step(&cluster.state, &removal(node, true), it, |_| false))
    };
    assert_eq!(step("n1", &[]), Ok(DepartureStep::HandOver));
    assert_eq!(step("n2", &[2]), Ok(DepartureStep::First(NodeId(2), RaftRole::Learner)));
    assert_eq!(step("n2", &[3]), Err(MembershipRefusal::QuorumAtStake("n2".parse().unwrap())));
}

#[test]
fn a_maintenance_extends_every_lease_only_if_the_quorum_depends_on_the_node() {
    let mut cluster = Cluster::new(&[4; 3]);
    cluster.balance(&[]);
    let lease = Duration::from_secs(600);
    let mut maintain = |node: &str| {
        cluster.change(Change::Maintain(node.parse().unwrap(), Some(lease))).unwrap();
        let extended = |it: &&Member| it.lease.unwrap().longest == Length::Bounded(lease);
        Vec::from_iter(cluster.state.members.iter().filter(extended).map(|it| it.id.0))
    };
    assert_eq!(maintain("n2"), [2]);
    assert_eq!(maintain("n3"), [1, 2, 3]);
}

#[test]
fn after_a_restore_a_fenced_instance_waits_for_word_that_its_old_node_is_off() {
    let mut cluster = with_db_on_n2();
    let old_epoch = cluster.placements("db")[0].epoch;
    let heir = Newcomer { name: "n3".parse().unwrap(), ..newcomer(9, profile(4)) };
    let backup = snapshot::encode(&cluster.state);
    let mut revival = Revival::restore(&backup, &heir, TokenHash([9; 32]), cluster.wall).unwrap();
    let mut cipher = Pretend::after(1000);
    assert!(revival.finish(&mut cipher, KeyHolder::Recovery(&Pretend::key(5))).is_err());
    revival.finish(&mut cipher, KeyHolder::Recovery(&Pretend::key(Pretend::RECOVERY))).unwrap();
    assert!(revival.state.keyring().holders().eq([revival.server]));
    cluster.replace(revival.state);
    cluster.wait(3600);
    cluster.acquire(revival.server.0);
    cluster.settle();
    assert!(!cluster.summary("db").contains("running"), "{}", cluster.summary("db"));
    assert_eq!(cluster.code(off("2")), "done");
    cluster.settle();
    assert_eq!(cluster.summary("db"), format!("running n{}", revival.server));
    assert!(cluster.placements("db")[0].epoch.0 > old_epoch.0 + 1_000_000);
}
