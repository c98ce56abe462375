//! Tests of the rules that a node must meet, and of how a refusal is explained.

use super::{code, flex, gpu_job, in_zone, names, nodes_of, one, with, with_gpus};
use crate::leader;
use crate::model::refusal::all_of;
use crate::model::spec::{MAX_LIST_ITEMS, Spec};
use crate::model::{ByteCount, NodeId, Overcommit, Profile};
use crate::rules::placement;
use crate::state::State;
use crate::testing::cluster::{Cluster, group, name, profile};
use crate::wire::Change;

fn apart(name: &str, from: &str) -> Spec {
    with(one(name, 1), |spec| spec.template.anti_affinity = names(&[from]))
}

fn beside(name: &str, cores: u64, other: &str) -> Spec {
    with(one(name, cores), |spec| spec.template.affinity = names(&[other]))
}

#[test]
fn explain_gives_every_rule_that_each_node_fails_and_by_how_much() {
    let mut cluster =
        Cluster::of([in_zone("a"), Profile { arch: "aarch64".to_owned(), ..profile(2) }]);
    cluster.start(with(one("db", 6), |spec| spec.template.anti_affinity = names(&["web"])));
    cluster.lose(2);
    let web = with(one("web", 3), |spec| {
        spec.arch = Some("x86_64".to_owned());
        spec.node_labels.insert("zone".to_owned(), "b".to_owned());
    });
    let explained = placement::explain(&cluster.state, &name("web").namespace, &web, None);
    let lines: Vec<_> = explained
        .iter()
        .map(|(node, objections)| format!("{} {}", node.name, all_of(objections)))
        .collect();
    assert_eq!(
        lines,
        [
            "n1 has the label zone = \"a\", not \"b\", and has an instance whose anti_affinity names this workload, and is short of 1 cpu",
            "n2 has the architecture \"aarch64\", and lacks the label zone = \"b\", and is lost, and is short of 1 cpu",
        ]
    );
}

#[test]
fn what_can_never_fit_is_told_from_what_is_full_now() {
    let mut cluster = Cluster::new(&[4, 4]);
    assert_eq!(code(&mut cluster, [one("big", 5)]), "never_fits");
    assert_eq!(code(&mut cluster, [flex("many", 3, 3)]), "never_fits");
    assert_eq!(code(&mut cluster, [flex("a", 2, 3), one("b", 3)]), "never_fits");
    assert_eq!(code(&mut cluster, [flex("a", 2, 3), one("b", 2)]), "never_fits");
    cluster.lose(2);
    assert_eq!(code(&mut cluster, [flex("a", 2, 3)]), "full");
    cluster.start(one("first", 2));
    assert_eq!(code(&mut cluster, [one("second", 3)]), "full");
}

#[test]
fn unknown_nodes_models_and_companions_are_refused_by_name() {
    let mut cluster = Cluster::of([with_gpus(4, &["Tesla T4"])]);
    let model = with(gpu_job("a", 500), |spec| {
        spec.template.gpu.as_mut().unwrap().models = names(&["t4", "T5"])
    });
    let node = with(one("a", 1), |spec| spec.nodes = names(&["n7"]));
    for (spec, named) in [(model, "T5"), (node, "n7"), (beside("a", 1, "ghost"), "ghost")] {
        let refusal = cluster.apply(spec).unwrap_err().to_string();
        assert!(refusal.contains(named), "{refusal}");
    }
}

#[test]
fn cpu_and_memory_can_be_overcommitted_and_disk_cannot() {
    let mut node =
        Profile { overcommit: Overcommit { cpu_percent: 150, memory_percent: 100 }, ..profile(4) };
    node.capacity.disk = ByteCount(100);
    let mut cluster = Cluster::of([node]);
    assert_eq!(
        code(&mut cluster, [with(one("a", 1), |spec| spec.template.demand.disk = ByteCount(101))]),
        "never_fits"
    );
    assert_eq!(code(&mut cluster, [one("a", 6)]), "done");
    assert_eq!(code(&mut cluster, [one("b", 1)]), "full");
}

#[test]
fn a_share_needs_room_on_one_gpu_and_whole_gpus_must_be_wholly_free() {
    let mut cluster = Cluster::of([with_gpus(16, &["T4", "T4"])]);
    assert_eq!(code(&mut cluster, [gpu_job("a", 600), gpu_job("b", 600)]), "done");
    assert_eq!(code(&mut cluster, [gpu_job("c", 500)]), "full");
    assert_eq!(code(&mut cluster, [gpu_job("c", 400)]), "done");
    cluster.change(Change::Delete(name("b"))).unwrap();
    assert_eq!(code(&mut cluster, [gpu_job("d", 2000)]), "full");
    assert_eq!(code(&mut cluster, [gpu_job("d", 1000)]), "done");
    assert_eq!(cluster.state.ledger.account(NodeId(1)).used_gpus().0[..2], [1000, 1000]);
}

#[test]
fn a_gpu_is_chosen_by_model_and_kept_across_a_revision() {
    let mut cluster = Cluster::of([with_gpus(16, &["T4", "A10", "A10"])]);
    let job = with(gpu_job("a", 1000), |spec| {
        spec.template.gpu.as_mut().unwrap().models = names(&["a10"])
    });
    cluster.start(job.clone());
    cluster.start(with(job, |spec| {
        _ = spec.template.env.insert("NEW".to_owned(), "again".to_owned())
    }));
    assert_eq!(cluster.placements("a")[0].gpus.iter().collect::<Vec<_>>(), [1]);
}

#[test]
fn anti_affinity_binds_both_ways_until_the_instance_has_stopped() {
    let mut cluster = Cluster::new(&[4]);
    cluster.start(apart("a", "b"));
    assert_eq!(code(&mut cluster, [one("b", 1)]), "full");
    cluster.change(Change::Delete(name("a"))).unwrap();
    assert_eq!(code(&mut cluster, [one("b", 1)]), "full");
    cluster.settle();
    assert_eq!(code(&mut cluster, [one("b", 1)]), "done");
    assert_eq!(code(&mut cluster, [apart("a", "b")]), "full");
}

#[test]
fn a_deposed_leaders_choice_cannot_put_together_what_must_stay_apart() {
    let mut cluster = Cluster::new(&[4, 4]);
    let stale = cluster.plan(Change::Apply(group([apart("a", "b")])));
    cluster.term += 1;
    cluster.start(one("b", 1));
    assert!(cluster.run(stale).is_err());
    assert_eq!(cluster.summary("a"), "gone");
}

#[test]
fn if_the_last_check_of_a_batch_fails_no_part_of_it_is_applied() {
    let mut cluster = Cluster::new(&[4]);
    let batch = cluster.plan(Change::Apply(group([one("a", 2), one("b", 1), one("c", 1)])));
    cluster.start(one("other", 1));
    assert!(cluster.run(batch).is_err());
    assert_eq!((cluster.state.workloads.iter().count(), cluster.used_cores(1)), (1, 1));
}

#[test]
fn replicas_that_shun_their_own_name_get_a_node_each_and_update_in_place() {
    let mut cluster = Cluster::new(&[8, 8]);
    let web = |replicas| {
        with(flex("web", replicas, 1), |spec| spec.template.anti_affinity = names(&["web"]))
    };
    assert_eq!(code(&mut cluster, [web(3)]), "never_fits");
    cluster.start(web(2));
    cluster.start(with(web(2), |spec| {
        _ = spec.template.env.insert("NEW".to_owned(), "again".to_owned())
    }));
    assert_eq!(nodes_of(&cluster, "web"), [1, 2]);
}

#[test]
fn companions_are_placed_where_both_fit_and_fail_over_together() {
    let mut cluster = Cluster::new(&[2, 4, 4]);
    assert_eq!(code(&mut cluster, [beside("cache", 2, "db"), one("db", 1)]), "done");
    cluster.settle();
    assert_eq!((nodes_of(&cluster, "db"), nodes_of(&cluster, "cache")), (vec![2], vec![2]));
    cluster.lose(1);
    cluster.lose(2);
    cluster.settle();
    assert_eq!((nodes_of(&cluster, "db"), nodes_of(&cluster, "cache")), (vec![3], vec![3]));
}

#[test]
fn a_cycle_of_affinities_is_refused_even_across_files() {
    let mut cluster = Cluster::new(&[8]);
    assert_eq!(code(&mut cluster, [beside("a", 1, "b"), beside("b", 1, "a")]), "affinity_cycle");
    assert_eq!(code(&mut cluster, [one("a", 1), beside("b", 1, "a"), beside("c", 1, "b")]), "done");
    assert_eq!(code(&mut cluster, [beside("a", 1, "c")]), "affinity_cycle");
}

#[test]
fn a_preview_shows_the_places_that_apply_then_takes() {
    let mut cluster = Cluster::of(["a", "a", "b"].map(in_zone));
    cluster.start(one("db", 3));
    let both = group([flex("web", 3, 1), one("cache", 2)]);
    let preview = leader::preview(&cluster.state, &both, Default::default()).unwrap();
    cluster.change(Change::Apply(both)).unwrap();
    for node in (1..=3).map(NodeId) {
        let placed = |state: &State| {
            state.instances.placements_on(node).map(|(key, _)| key).collect::<Vec<_>>()
        };
        assert_eq!(placed(&preview.after), placed(&cluster.state));
    }
}

#[test]
fn a_list_of_rules_past_its_limit_is_refused() {
    let shunning = |count| {
        with(one("a", 1), |spec| {
            spec.template.anti_affinity =
                (0..count).map(|n| format!("w{n}").parse().unwrap()).collect()
        })
    };
    let mut cluster = Cluster::new(&[4]);
    assert_eq!(code(&mut cluster, [shunning(MAX_LIST_ITEMS + 1)]), "invalid_workload");
    assert_eq!(code(&mut cluster, [shunning(MAX_LIST_ITEMS)]), "done");
}
