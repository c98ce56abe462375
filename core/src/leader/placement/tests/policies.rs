//! Tests of each placement policy.

use super::moves::switch;
use super::{code, flex, gpu_job, in_zone, names, nodes_of, one, with, with_gpus};
use crate::model::Policy;
use crate::model::spec::{Spec, Topology};
use crate::rules::orchestration::Intent;
use crate::testing::cluster::{Cluster, name, profile};
use crate::wire::Change;

fn by(policy: Policy, spec: Spec) -> Spec {
    with(spec, |spec| spec.policy = Some(policy))
}

#[test]
fn spread_evens_out_zones_first_and_then_nodes() {
    let mut cluster = Cluster::of(["a", "a", "a", "b"].map(in_zone));
    cluster.start(flex("web", 6, 1));
    let mut nodes = nodes_of(&cluster, "web");
    nodes.sort_unstable();
    assert_eq!(nodes, [1, 2, 3, 4, 4, 4]);
}

#[test]
fn spread_goes_on_in_other_zones_once_one_is_full() {
    let mut cluster = Cluster::of(["a", "a", "b"].map(in_zone));
    assert_eq!(code(&mut cluster, [flex("web", 6, 4)]), "done");
}

#[test]
fn load_takes_the_emptiest_node_whatever_its_siblings() {
    let mut cluster = Cluster::new(&[16, 4]);
    cluster.start(by(Policy::Load, flex("web", 5, 1)));
    assert_eq!(nodes_of(&cluster, "web"), [1, 2, 1, 1, 1]);
}

#[test]
fn pack_fills_the_tightest_node_and_keeps_plain_work_off_idle_gpus() {
    let mut cluster = Cluster::of([profile(8), profile(3), with_gpus(2, &["T4"])]);
    cluster.start(by(Policy::Pack, flex("web", 3, 2)));
    assert_eq!(nodes_of(&cluster, "web"), [2, 1, 1]);
}

#[test]
fn pack_leaves_gpu_room_in_the_sizes_that_it_has_seen_asked_for() {
    let mut cluster =
        Cluster::of([with_gpus(8, &["T4"]), with_gpus(8, &["T4"]), with_gpus(8, &["A10"; 4])]);
    let on = |node, spec| with(spec, |spec: &mut Spec| spec.nodes = names(&[node]));
    cluster.start(on("n1", gpu_job("half", 500)));
    cluster.start(on("n2", gpu_job("little", 300)));
    cluster
        .start(on("n3", with(gpu_job("usual", 500), |spec| spec.topology = Topology::replicas(8))));
    // The tightest fit is n1, but 0.3 left there would be of no use to the usual half.
    cluster.start(by(Policy::Pack, gpu_job("fifth", 200)));
    assert_eq!(nodes_of(&cluster, "fifth"), [2]);
}

#[test]
fn nodes_order_is_the_default_with_nodes_and_does_not_fail_back() {
    let mut cluster = Cluster::new(&[4, 4, 4]);
    cluster.start(with(one("db", 1), |spec| spec.nodes = names(&["n3", "n2", "n1"])));
    assert_eq!(nodes_of(&cluster, "db"), [3]);
    cluster.lose(3);
    cluster.settle();
    cluster.acquire(3);
    cluster.settle();
    assert_eq!(nodes_of(&cluster, "db"), [2]);
}

#[test]
fn shift_rotates_the_nodes_by_slot() {
    let mut cluster = Cluster::new(&[4, 4, 4]);
    cluster.start(with(by(Policy::Shift, flex("listed", 3, 1)), |spec| {
        spec.nodes = names(&["n3", "n1"])
    }));
    cluster.start(by(Policy::Shift, flex("any", 4, 1)));
    assert_eq!(
        (nodes_of(&cluster, "listed"), nodes_of(&cluster, "any")),
        (vec![3, 1, 3], vec![1, 2, 3, 1])
    );
}

#[test]
fn hash_is_even_and_a_new_node_changes_only_the_slots_that_it_takes() {
    let placed = |nodes| {
        let mut cluster = Cluster::new(&vec![1000; nodes]);
        cluster
            .apply(with(by(Policy::Hash, flex("web", 400, 1)), |spec| {
                spec.template.demand.memory.0 = 1
            }))
            .unwrap();
        nodes_of(&cluster, "web")
    };
    let (four, five) = (placed(4), placed(5));
    assert!(four.iter().zip(&five).all(|(before, after)| before == after || *after == 5));
    for node in 1..=5 {
        let slots = five.iter().filter(|&&at| at == node).count();
        assert!((50..=110).contains(&slots), "n{node} has {slots} of 400");
    }
}

#[test]
fn last_start_returns_to_its_node_after_a_stop() {
    for (policy, expected) in [(Policy::LastStart, 1), (Policy::Spread, 2)] {
        let mut cluster = Cluster::new(&[4, 4]);
        cluster.start(by(policy, one("db", 1)));
        cluster
            .change(Change::Orchestrate(
                name("db"),
                Intent::Stop { recursive: false, interrupt: false },
            ))
            .unwrap();
        cluster.settle();
        cluster.start(with(one("other", 2), |spec| spec.nodes = names(&["n1"])));
        cluster
            .change(Change::Orchestrate(name("db"), Intent::Start { recursive: false }))
            .unwrap();
        cluster.settle();
        assert_eq!(nodes_of(&cluster, "db"), [expected]);
    }
}

#[test]
fn none_waits_for_an_operator_and_then_stays_through_a_revision() {
    let mut cluster = Cluster::new(&[4, 4]);
    let db = by(Policy::None, one("db", 1));
    cluster.start(db.clone());
    assert_eq!(cluster.summary("db"), "pending");
    assert_eq!(cluster.code(switch("db", None, None)), "node_needed");
    assert_eq!(cluster.code(switch("db", None, Some("n2"))), "done");
    cluster.settle();
    cluster
        .start(with(db, |spec| _ = spec.template.env.insert("NEW".to_owned(), "again".to_owned())));
    assert_eq!(
        (cluster.summary("db").as_str(), cluster.placements("db")[0].revision.number),
        ("running n2", 2)
    );
}

#[test]
fn pack_can_take_over_a_kind_of_gpu_that_is_nowhere_idle() {
    let mut cluster = Cluster::of([with_gpus(8, &["A100", "T4"])]);
    let job = by(Policy::Pack, gpu_job("job", 1000));
    cluster.start(job.clone());
    cluster.change(Change::Delete(name("job"))).unwrap();
    assert_eq!(code(&mut cluster, [job]), "done");
}
