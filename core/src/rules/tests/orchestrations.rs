//! Tests of orchestrations, parents and children, and freezing.

use super::{START, STOP, ask, db, on, switch, web};
use crate::model::spec::{MonitorAction, OnDisconnect, Orchestrate, Spec, Topology};
use crate::rules::orchestration::Intent;
use crate::state::{Placement, Progress};
use crate::testing::cluster::{Cluster, group, name, profile, revised, spec};
use crate::wire::Change;

fn child_of(parent: &str) -> Spec {
    Spec { parents: vec![parent.parse().unwrap()], ..spec("app", Topology::Failover, 1) }
}

fn family() -> Cluster {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster
        .change(Change::Apply(group([on(child_of("db"), &["n1", "n2"]), on(db(), &["n1", "n2"])])))
        .unwrap();
    cluster
}

fn both(cluster: &Cluster) -> String {
    format!("{}; {}", cluster.summary("db"), cluster.summary("app"))
}

#[test]
fn a_child_first_starts_once_its_parent_is_up_and_then_outlives_its_failover() {
    let mut cluster = family();
    cluster.until_starting();
    assert_eq!(both(&cluster), "starting n1; reserved n1");
    cluster.settle();
    cluster.crash("db", 0, MonitorAction::Switch);
    cluster.until_starting();
    assert_eq!(both(&cluster), "starting n2; running n1");
}

#[test]
fn a_parent_stops_only_after_its_children() {
    let mut cluster = family();
    cluster.settle();
    cluster.ask("db", STOP);
    assert_eq!(both(&cluster), "running n1; running n1");
    cluster.change(ask("db", Intent::Stop { recursive: true, interrupt: false })).unwrap();
    cluster.lead();
    assert_eq!(both(&cluster), "running n1; stopping n1");
    cluster.settle();
    assert_eq!(cluster.story("db"), "started succeeded, stopped succeeded");
}

#[test]
fn relatives_that_switch_together_keep_their_order() {
    let mut cluster = family();
    cluster.settle();
    cluster.change(switch("db", "n2")).unwrap();
    cluster.change(switch("app", "n2")).unwrap();
    let mut seen = vec![];
    while cluster.advance(|_| true) {
        cluster.lead();
        seen.push(both(&cluster));
    }
    assert_eq!(
        seen,
        [
            "reserved n2, running n1; reserved n2, stopping n1",
            "reserved n2, running n1; reserved n2",
            "reserved n2, stopping n1; reserved n2",
            "starting n2; reserved n2",
            "running n2; starting n2",
            "running n2; running n2",
        ]
    );
}

#[test]
fn a_cycle_through_a_stored_workload_or_a_missing_parent_is_refused() {
    let mut cluster = family();
    let apply = |spec| Change::Apply(group([spec]));
    assert_eq!(
        cluster.code(apply(Spec { parents: vec!["app".parse().unwrap()], ..db() })),
        "parent_cycle"
    );
    assert_eq!(cluster.code(apply(child_of("gone"))), "unknown_parent");
}

#[test]
fn a_second_request_is_refused_until_the_first_is_aborted_and_inherits_nothing() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(web(2));
    cluster.change(ask("web", Intent::Restart { force: false })).unwrap();
    cluster.until_starting();
    assert_eq!(cluster.code(ask("web", STOP)), "busy");
    cluster.ask("web", Intent::Abort);
    let epochs = |cluster: &Cluster| [0, 1].map(|slot| cluster.grant("web", slot).epoch);
    let before = epochs(&cluster);
    cluster.ask("web", Intent::Restart { force: false });
    assert!(epochs(&cluster).iter().all(|epoch| before.iter().all(|old| epoch > old)));
    assert_eq!(cluster.story("web"), "started succeeded, restarted aborted, restarted succeeded");
    assert_eq!(cluster.code(ask("web", Intent::Abort)), "nothing_to_abort");
}

#[test]
fn an_orchestration_fails_at_its_deadline_and_says_what_it_waited_for() {
    let mut cluster = family();
    cluster.until_starting();
    cluster.wait(600);
    cluster.lead();
    let reason = cluster
        .state
        .endings
        .iter()
        .find(|ending| ending.workload == name("app"))
        .unwrap()
        .reason
        .clone();
    assert_eq!(reason.unwrap(), "its deadline passed while waiting for its parent db to be up");
}

#[test]
fn a_lost_node_leaves_the_barrier_of_a_stop_and_of_a_delete() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(web(2));
    cluster.lose(2);
    cluster.ask("web", STOP);
    cluster.change(Change::Delete(name("web"))).unwrap();
    cluster.settle();
    assert_eq!(cluster.story("web"), "started succeeded, stopped succeeded, deleted succeeded");
    assert!(
        cluster
            .state
            .endings
            .iter()
            .last()
            .unwrap()
            .reason
            .as_ref()
            .unwrap()
            .contains("n2 is lost")
    );
}

#[test]
fn a_failed_stop_fails_the_switch_and_nothing_starts_elsewhere() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(db());
    let old = cluster.grant("db", 0);
    cluster.change(switch("db", "n2")).unwrap();
    while cluster.advance(|progress| *progress != Progress::Stopped) {}
    cluster
        .report(old.node, old.epoch, Progress::StopFailed { obeyed: 0, reason: "busy".to_owned() })
        .unwrap();
    cluster.settle();
    assert_eq!(cluster.summary("db"), "reserved n2, stop_failed n1");
    assert_eq!(cluster.story("db"), "started succeeded, placed failed");
    cluster.ask("db", Intent::Clear);
    assert_eq!(cluster.summary("db"), "running n2");
}

#[test]
fn a_frozen_workload_neither_fails_over_nor_scales_until_it_is_unfrozen() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.change(Change::Apply(group([db(), web(2)]))).unwrap();
    cluster.settle();
    for workload in ["db", "web"] {
        cluster.ask(workload, Intent::Freeze { slot: None });
    }
    cluster.change(Change::Scale(name("web"), 0)).unwrap();
    cluster.settle();
    assert_eq!(cluster.placements("web").iter().filter(|one| one.is_up()).count(), 2);
    cluster.lose(cluster.grant("db", 0).node.0);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "idle");
    cluster.ask("db", START);
    assert!(cluster.grant("db", 0).is_up() && cluster.grant("db", 0).orders.frozen);
    cluster.ask("web", Intent::Unfreeze { slot: None });
    assert!(cluster.placements("web").iter().all(Placement::is_revoked));
}

#[test]
fn a_frozen_node_or_one_for_disaster_recovery_gets_an_instance_only_by_name() {
    let mut cluster = Cluster::new(&[4, 4, 4]);
    cluster.start(Spec { drp_nodes: vec!["n3".parse().unwrap()], ..on(db(), &["n1", "n2"]) });
    cluster.change(Change::FreezeNode("n2".parse().unwrap(), true)).unwrap();
    cluster.lose(1);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "pending");
    for node in ["n3", "n2"] {
        cluster.change(switch("db", node)).unwrap();
        cluster.settle();
        assert_eq!(cluster.summary("db"), format!("running {node}"));
    }
}

#[test]
fn a_workload_that_is_not_orchestrated_starts_when_applied_and_not_again_by_itself() {
    let mut cluster = Cluster::new(&[4]);
    let mut manual = Spec { orchestrate: Orchestrate::No, ..db() };
    manual.template.on_disconnect = OnDisconnect::Keep;
    cluster.start(manual);
    cluster.crash("db", 0, MonitorAction::None);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "failed n1");
    cluster.ask("db", START);
    assert_eq!(cluster.summary("db"), "running n1");
}

#[test]
fn a_workload_of_another_stage_keeps_off_production_nodes() {
    let mut production = profile(4);
    production.labels.insert("stage".to_owned(), "production".to_owned());
    let mut cluster = Cluster::of([production]);
    let refusal = cluster.apply(Spec { stage: Some("test".parse().unwrap()), ..db() }).unwrap_err();
    assert!(refusal.to_string().contains("is for production"), "{refusal}");
}

#[test]
fn an_abort_leaves_nothing_down_that_was_taken_down_for_it() {
    let mut cluster = Cluster::new(&[4]);
    cluster.start(db());
    cluster.ask("db", Intent::Freeze { slot: None });
    cluster.change(ask("db", Intent::Restart { force: false })).unwrap();
    while cluster.advance(|progress| *progress != Progress::Stopped) {}
    cluster.ask("db", Intent::Abort);
    assert_eq!(cluster.summary("db"), "running n1");
}

#[test]
fn a_child_that_failed_in_place_is_started_again_only_after_its_parent() {
    let mut cluster = family();
    cluster.settle();
    for workload in ["db", "app"] {
        cluster.crash(workload, 0, MonitorAction::None);
    }
    cluster.ask("app", START);
    assert_eq!(both(&cluster), "failed n1; failed n1");
    cluster.ask("db", START);
    assert_eq!(cluster.story("app"), "started succeeded, started succeeded");
}

#[test]
fn a_frozen_workload_is_owed_no_start_by_a_rollout_that_stopped_nothing() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(db());
    cluster.ask("db", Intent::Freeze { slot: None });
    cluster.apply(revised(db())).unwrap();
    cluster.start(db());
    cluster.lose(1);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "idle");
}
