//! Tests of a slot's placements through failover, deletion and new revisions.

use crate::model::NodeId;
use crate::model::refusal::Refusal;
use crate::model::spec::{OnDisconnect, Topology};
use crate::rules::command::Command;
use crate::rules::monitor::InstanceCommand;
use crate::state::Progress;
use crate::testing::cluster::{Cluster, group, name, revised, spec};
use crate::wire::Change;

fn until_a_stop_is_needed(cluster: &mut Cluster) {
    while cluster.advance(|progress| *progress != Progress::Stopped) {}
}

#[test]
fn a_fenced_instance_moves_under_a_higher_epoch_when_its_lease_expires() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(spec("db", Topology::Failover, 1));
    let before = cluster.placements("db")[0].epoch;
    cluster.lose(1);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "running n2");
    assert!(cluster.placements("db")[0].epoch > before);
    assert_eq!(cluster.used_cores(1), 0);
}

#[test]
fn an_unfenced_instance_stays_with_a_lost_node_until_replace_after() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(spec("web", Topology::replicas(1), 1));
    cluster.lose(1);
    cluster.wait(29);
    cluster.settle();
    assert_eq!(cluster.summary("web"), "lost n1");
    cluster.wait(1);
    cluster.settle();
    assert_eq!(cluster.summary("web"), "running n2, lost n1");
    cluster.acquire(1);
    cluster.settle();
    assert_eq!(cluster.summary("web"), "running n2");
}

#[test]
fn an_eviction_is_refused_if_the_node_returns_first() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(spec("web", Topology::replicas(1), 1));
    cluster.lose(1);
    cluster.wait(30);
    let eviction = cluster.steps().remove(0);
    cluster.acquire(1);
    assert_eq!(cluster.run(Command::Instance(eviction)), Err(Refusal::Overtaken));
    assert_eq!(cluster.summary("web"), "running n1");
}

#[test]
fn a_workload_deleted_and_applied_again_waits_for_its_old_copy() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(spec("db", Topology::Failover, 1));
    cluster.change(Change::Delete(name("db"))).unwrap();
    cluster.apply(spec("db", Topology::Failover, 1)).unwrap();
    until_a_stop_is_needed(&mut cluster);
    assert_eq!(cluster.summary("db"), "reserved n2, stopping n1");

    let (key, hold) = cluster.state.instances.placements_on(NodeId(2)).next().unwrap();
    assert!(cluster.run(Command::Instance(InstanceCommand::Promote(key, hold.epoch))).is_err());
    cluster.settle();
    assert_eq!(cluster.summary("db"), "running n2");
}

#[test]
fn no_fenced_copy_starts_while_an_unfenced_one_may_run_on_a_lost_node() {
    let mut cluster = Cluster::new(&[4, 4]);
    let mut db = spec("db", Topology::Failover, 1);
    db.template.on_disconnect = OnDisconnect::Keep;
    cluster.start(db);
    cluster.lose(1);
    cluster.wait(3600);
    cluster.start(spec("db", Topology::Failover, 1));
    assert_eq!(cluster.summary("db"), "reserved n2, lost n1");
}

#[test]
fn a_new_revision_takes_over_the_room_of_the_old() {
    let mut cluster = Cluster::new(&[4]);
    cluster.start(spec("db", Topology::Failover, 3));
    cluster.apply(spec("db", Topology::Failover, 4)).unwrap();
    assert_eq!(cluster.used_cores(1), 4);
    cluster.settle();
    assert_eq!((cluster.summary("db").as_str(), cluster.used_cores(1)), ("running n1", 4));
    assert_eq!(cluster.placements("db")[0].revision.number, 2);
}

#[test]
fn a_rollout_takes_down_one_instance_at_a_time() {
    let mut cluster = Cluster::new(&[4, 4, 4]);
    let web = spec("web", Topology::replicas(3), 1);
    cluster.start(web.clone());
    cluster.apply(revised(web)).unwrap();
    while cluster.advance(|_| true) {
        assert!(cluster.placements("web").iter().filter(|p| p.is_up()).count() >= 2);
    }
    assert!(cluster.placements("web").iter().all(|p| p.is_up() && p.revision.number == 2));
}

#[test]
fn scaling_restarts_nothing() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(spec("web", Topology::replicas(2), 1));
    let first = cluster.placements("web")[0].epoch;
    for replicas in [4, 1] {
        cluster.start(spec("web", Topology::replicas(replicas), 1));
        let placements = cluster.placements("web");
        assert_eq!((placements.len(), placements[0].epoch), (replicas as usize, first));
    }
}

#[test]
fn a_group_that_does_not_fit_whole_holds_nothing_and_says_what_is_short() {
    let mut cluster = Cluster::new(&[4]);
    let both = group([spec("a", Topology::Failover, 3), spec("b", Topology::Failover, 2)]);
    let refusal = cluster.change(Change::Apply(both)).unwrap_err();
    assert!(refusal.to_string().contains("short of 1 cpu"), "{refusal}");
    assert_eq!((cluster.summary("a").as_str(), cluster.used_cores(1)), ("gone", 0));
}

#[test]
fn a_tombstone_goes_with_its_last_grant() {
    let mut cluster = Cluster::new(&[4]);
    cluster.start(spec("db", Topology::Failover, 1));
    cluster.change(Change::Delete(name("db"))).unwrap();
    assert_eq!((cluster.summary("db").as_str(), cluster.used_cores(1)), ("stopping n1", 1));
    cluster.settle();
    assert_eq!((cluster.summary("db").as_str(), cluster.used_cores(1)), ("gone", 0));
}
