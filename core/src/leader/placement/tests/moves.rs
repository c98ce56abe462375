//! Tests of switches, drains, givebacks, orphans and priority.

use super::{code, flex, names, one, with};
use crate::leader::{Fate, Planner, SlotWatch, preview_loss};
use crate::model::refusal::PlacementRefusal;
use crate::model::spec::{OnDisconnect, Orchestrate, Spec};
use crate::model::{NodeId, Policy, Seat};
use crate::rules::command::Command;
use crate::rules::membership;
use crate::rules::membership::NodeStatus;
use crate::rules::monitor::Switch;
use crate::rules::orchestration::Intent;
use crate::state::{Outcome, Progress};
use crate::testing::cluster::{Cluster, group, name};
use crate::wire::Change;

pub fn switch(workload: &str, slot: Option<u32>, to: Option<&str>) -> Change {
    Change::Switch(Switch {
        workload: name(workload),
        slot,
        to: to.iter().map(|node| node.parse().unwrap()).collect(),
        live: false,
    })
}

fn stays_put(name: &str) -> Spec {
    with(one(name, 1), |spec| {
        (spec.orchestrate, spec.template.on_disconnect) = (Orchestrate::No, OnDisconnect::Keep)
    })
}

fn status(cluster: &Cluster, node: u64) -> NodeStatus {
    membership::node_status(&cluster.state, cluster.state.members.get(NodeId(node)).unwrap())
}

fn giveback(cluster: &mut Cluster, workload: &str) -> usize {
    let Ok(Outcome::Moving { moves, .. }) = cluster.change(Change::Giveback(name(workload))) else {
        panic!("the giveback was refused");
    };
    cluster.settle();
    moves.len()
}

#[test]
fn an_orphan_keeps_its_name_and_is_reclaimed_by_its_node() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(stays_put("db"));
    let epoch = cluster.placements("db")[0].epoch;
    cluster.lose(1);
    cluster.wait(86_400);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "orphaned n1");
    assert_eq!(cluster.code(Change::Create(group([one("db", 1)]))), "workload_exists");
    cluster.acquire(1);
    assert_eq!(
        (cluster.summary("db").as_str(), cluster.placements("db")[0].epoch),
        ("running n1", epoch)
    );
}

#[test]
fn a_reassigned_orphan_is_not_taken_back() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(stays_put("db"));
    cluster.lose(1);
    assert_eq!(cluster.code(switch("db", None, Some("n1"))), "full");
    assert_eq!(cluster.code(switch("db", None, None)), "done");
    cluster.settle();
    cluster.acquire(1);
    assert_eq!(cluster.summary("db"), "running n2, stopping n1");
}

#[test]
fn a_switch_is_refused_if_the_instance_has_moved_first() {
    let mut cluster = Cluster::new(&[4, 4, 4]);
    cluster.start(one("db", 1));
    let stale = cluster.plan(switch("db", None, Some("n3")));
    cluster.lose(1);
    cluster.settle();
    assert!(cluster.run(stale).is_err());
    assert_eq!(cluster.summary("db"), "running n2");
}

#[test]
fn a_switch_of_a_healthy_flex_workload_must_name_its_slot() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(flex("web", 2, 1));
    assert_eq!(cluster.code(switch("web", None, None)), "slot_needed");
    assert_eq!(cluster.code(switch("web", Some(2), None)), "slot_not_found");
    let outcome = cluster.change(switch("web", Some(1), Some("n2")));
    assert!(matches!(outcome, Ok(Outcome::Moving { moves, .. }) if moves.is_empty()));
}

#[test]
fn a_drain_starts_the_new_flex_instance_first_and_completes_only_after_the_old_has_exited() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(flex("web", 1, 1));
    cluster.change(Change::Drain("n1".parse().unwrap())).unwrap();
    while cluster.advance(|progress| matches!(progress, Progress::Prepared(_))) {}
    assert_eq!(cluster.summary("web"), "starting n2, running n1");
    while cluster.advance(|progress| *progress != Progress::Stopped) {}
    assert_eq!(
        (cluster.summary("web").as_str(), status(&cluster, 1)),
        ("running n2, stopping n1", NodeStatus::Draining)
    );
    cluster.settle();
    assert_eq!(status(&cluster, 1), NodeStatus::Drained);
}

#[test]
fn a_drain_outlives_its_node_and_stops_nothing_that_has_nowhere_to_go() {
    let mut cluster = Cluster::new(&[4, 1]);
    cluster.start(one("db", 2));
    cluster.change(Change::Drain("n1".parse().unwrap())).unwrap();
    cluster.settle();
    assert_eq!(cluster.summary("db"), "pending, running n1");
    cluster.lose(1);
    cluster.acquire(1);
    cluster.settle();
    assert_eq!(
        (cluster.summary("db").as_str(), status(&cluster, 1)),
        ("pending", NodeStatus::Drained)
    );
    cluster.change(Change::Undrain("n1".parse().unwrap())).unwrap();
    cluster.settle();
    assert_eq!(cluster.summary("db"), "running n1");
}

#[test]
fn giveback_evens_out_with_few_moves_and_then_moves_nothing() {
    for policy in [Policy::Spread, Policy::Load, Policy::Shift] {
        let mut cluster = Cluster::new(&[8, 8, 8]);
        cluster.lose(3);
        cluster.start(with(flex("web", 6, 1), |spec| spec.policy = Some(policy)));
        cluster.acquire(3);
        let moves = giveback(&mut cluster, "web");
        assert_eq!([1, 2, 3].map(|node| cluster.used_cores(node)), [2, 2, 2], "{policy:?}");
        assert!(moves == 2 || policy == Policy::Shift, "{policy:?} made {moves} moves");
        assert_eq!(giveback(&mut cluster, "web"), 0, "{policy:?}");
    }
}

#[test]
fn giveback_returns_a_failover_workload_to_its_preferred_node() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.lose(2);
    cluster.start(with(one("db", 1), |spec| spec.nodes = names(&["n2", "n1"])));
    cluster.acquire(2);
    assert_eq!((giveback(&mut cluster, "db"), cluster.summary("db").as_str()), (1, "running n2"));
}

/// Two nodes' worth of work, and one node to spare.
fn crowded() -> Cluster {
    let mut cluster = Cluster::new(&[4, 4, 4]);
    cluster.start(one("minor", 4));
    cluster.start(with(one("major", 4), |spec| spec.priority = 10));
    cluster
}

#[test]
fn instances_that_lose_their_nodes_together_get_room_by_priority() {
    let mut cluster = crowded();
    cluster.lose(1);
    cluster.lose(2);
    cluster.settle();
    assert_eq!(
        (cluster.summary("major").as_str(), cluster.summary("minor").as_str()),
        ("running n3", "pending")
    );
}

#[test]
fn room_is_kept_for_a_higher_priority_whose_node_is_about_to_be_found_lost() {
    let mut cluster = crowded();
    cluster.lose(1);
    let state = &cluster.state;
    let next = |endangered| {
        SlotWatch::new(state).next(state, &mut Planner::new(state), cluster.time, || endangered)
    };
    assert!(next(Some(10)).is_empty());
    let command = next(Some(0)).remove(0);
    assert!(cluster.run(Command::Instance(command)).is_ok());
}

#[test]
fn a_preview_of_a_loss_says_what_would_move_wait_or_be_orphaned() {
    let mut cluster = crowded();
    cluster.start(with(stays_put("pet"), |spec| spec.nodes = names(&["n3"])));
    let fates = |nodes: &[u64]| {
        let nodes: Vec<_> = nodes.iter().copied().map(NodeId).collect();
        preview_loss(&cluster.state, &nodes)
            .into_iter()
            .map(|consequence| consequence.fate)
            .collect::<Vec<_>>()
    };
    assert!(matches!(
        fates(&[1, 3])[..],
        [Fate::Waits(Some(PlacementRefusal::Full { .. })), Fate::Orphaned]
    ));
    let fates = preview_loss(&crowded().state, &[NodeId(1), NodeId(2)]);
    assert!(matches!(
        [&fates[0].fate, &fates[1].fate],
        [Fate::Waits(_), Fate::Moves(Seat { node: NodeId(3), .. })]
    ));
}

#[test]
fn a_workload_can_be_scaled_down_while_some_of_it_has_no_room() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(flex("web", 4, 2));
    cluster.lose(1);
    cluster.wait(30);
    cluster.settle();
    assert_eq!(code(&mut cluster, [flex("web", 3, 2)]), "done");
}

#[test]
fn a_workload_that_does_not_move_is_orphaned_even_in_the_middle_of_an_update() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(stays_put("db"));
    cluster
        .apply(with(stays_put("db"), |spec| {
            _ = spec.template.env.insert("NEW".to_owned(), "again".to_owned())
        }))
        .unwrap();
    while cluster.advance(|progress| *progress != Progress::Stopped) {}
    cluster.lose(1);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "orphaned n1");
    cluster.acquire(1);
    cluster.settle();
    assert_eq!(
        (cluster.summary("db").as_str(), cluster.placements("db")[0].revision.number),
        ("running n1", 2)
    );
}

#[test]
fn a_deleted_orphan_frees_its_name_for_another_node() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(stays_put("db"));
    cluster.lose(1);
    cluster.change(Change::Delete(name("db"))).unwrap();
    cluster.start(stays_put("db"));
    assert_eq!(cluster.summary("db"), "running n2, lost n1");
}

#[test]
fn an_abort_calls_off_a_switch_that_has_stopped_nothing() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(one("db", 1));
    assert_eq!(cluster.code(switch("db", None, Some("n2"))), "done");
    assert_eq!(cluster.code(switch("db", None, Some("n1"))), "busy");
    assert_eq!(cluster.code(Change::Orchestrate(name("db"), Intent::Abort)), "done");
    assert_eq!(cluster.summary("db"), "running n1");
}
