//! Tests of rollouts, rollbacks and scaling.

use std::time::Duration;

use super::{db, on, web};
use crate::model::spec::{MonitorAction, Spec, Topology};
use crate::model::{Exit, MilliCpu};
use crate::rules::workload::Terms;
use crate::state::{MAX_REVISIONS, Placement, Progress};
use crate::testing::cluster::{Cluster, group, name, revised, spec};
use crate::wire::Change;

fn revisions(cluster: &Cluster) -> Vec<u32> {
    let grants = cluster.placements("web").into_iter().filter(Placement::is_granted);
    grants.map(|grant| grant.revision.number).collect()
}

fn running(spec: &Spec) -> Cluster {
    let mut cluster = Cluster::new(&[4, 4, 4]);
    cluster.start(spec.clone());
    cluster.wait(1);
    cluster.settle();
    cluster
}

#[test]
fn a_revision_that_crashes_is_rolled_back_and_never_reaches_a_second_slot() {
    let mut cluster = running(&web(3));
    cluster.apply(revised(web(3))).unwrap();
    cluster.until_starting();
    cluster.crash("web", 0, MonitorAction::Switch);
    cluster.settle();
    assert_eq!(cluster.story("web"), "started succeeded, rolled_out failed, rolled_back succeeded");
    assert_eq!(revisions(&cluster), [3, 1, 1]);
    let failed = cluster.state.endings.iter().nth(1).unwrap();
    assert_eq!(failed.blame.as_ref().unwrap().failure.exit, Exit::Code(3));
    assert_eq!(
        failed.followed_by,
        Some(cluster.state.endings.iter().last().unwrap().orchestration.id)
    );
    assert_eq!(cluster.code(Change::Rollback(name("web"), None)), "no_earlier_revision");
}

#[test]
fn a_revision_that_no_node_can_prepare_stops_nothing() {
    let mut cluster = running(&web(1));
    let old = cluster.grant("web", 0).epoch;
    cluster.apply(revised(web(1))).unwrap();
    while cluster.story("web").ends_with("rolled_out running") {
        let hold = cluster.placements("web").pop().filter(Placement::is_reserved).unwrap();
        cluster
            .report(hold.node, hold.epoch, Progress::Abandoned("no program".to_owned()))
            .unwrap();
        cluster.wait(1);
        cluster.lead();
    }
    assert_eq!(cluster.story("web"), "started succeeded, rolled_out failed, rolled_back succeeded");
    assert_eq!(
        (cluster.summary("web").as_str(), cluster.grant("web", 0).epoch),
        ("running n1", old)
    );
}

#[test]
fn a_failed_rollout_that_may_not_roll_back_halts_until_it_is_applied_again() {
    let mut spec = web(3);
    spec.update.auto_rollback = false;
    let mut cluster = running(&spec);
    cluster.apply(revised(spec.clone())).unwrap();
    cluster.until_starting();
    cluster.crash("web", 0, MonitorAction::Switch);
    cluster.settle();
    assert_eq!(revisions(&cluster), [2, 1, 1]);
    cluster.start(revised(spec));
    assert_eq!(revisions(&cluster), [2, 2, 2]);
}

#[test]
fn canaries_go_first_and_then_batches_each_once_the_last_has_stayed_up() {
    let mut spec = web(5);
    (spec.update.canaries, spec.update.batch, spec.update.healthy_after) =
        (1, 2, Duration::from_secs(3));
    let mut cluster = running(&spec);
    cluster.start(revised(spec));
    for (seconds, expected) in
        [(29, [2, 1, 1, 1, 1]), (1, [2, 2, 2, 1, 1]), (2, [2, 2, 2, 1, 1]), (1, [2; 5])]
    {
        cluster.wait(seconds);
        cluster.settle();
        assert_eq!(revisions(&cluster), expected);
    }
    cluster.wait(3);
    cluster.settle();
    assert_eq!(cluster.story("web"), "started succeeded, rolled_out succeeded");
}

#[test]
fn a_batch_never_takes_a_workload_below_its_minimum() {
    let mut spec = Spec { topology: Topology::Flex { min: 3, target: 4, max: 4 }, ..web(4) };
    spec.update.batch = 4;
    let mut cluster = running(&spec);
    cluster.apply(revised(spec)).unwrap();
    while cluster.advance(|_| true) {
        assert!(cluster.placements("web").iter().filter(|one| one.is_up()).count() >= 3);
    }
    assert_eq!(revisions(&cluster), [2; 4]);
}

#[test]
fn new_limits_reach_a_running_instance_unless_it_has_outgrown_its_node() {
    let mut cluster = Cluster::new(&[2, 8]);
    let sized = |cores: u64| on(spec("web", Topology::replicas(1), cores), &["n1", "n2"]);
    cluster.start(sized(1));
    let first = cluster.grant("web", 0).epoch;
    cluster.start(sized(2));
    let grant = cluster.grant("web", 0);
    assert_eq!(
        (grant.epoch, grant.template().demand.cpu, cluster.used_cores(1)),
        (first, MilliCpu(2000), 2)
    );
    cluster.start(sized(3));
    assert_eq!(cluster.summary("web"), "running n2");
    assert_eq!(cluster.story("web"), "started succeeded, capped succeeded, rolled_out succeeded");
}

#[test]
fn history_is_bounded_and_keeps_the_last_good_revision() {
    let mut cluster = running(&web(1));
    let mut spec = web(1);
    for _ in 0..2 * MAX_REVISIONS {
        spec = revised(spec);
        cluster.apply(spec.clone()).unwrap();
    }
    let kept: Vec<_> = cluster
        .state
        .workloads
        .named(&name("web"))
        .unwrap()
        .revisions()
        .map(|one| one.number)
        .collect();
    assert_eq!(kept, [1, 13, 14, 15, 16, 17, 18, 19, 20, 21]);
    cluster.change(Change::Rollback(name("web"), Some(1))).unwrap();
    cluster.settle();
    assert_eq!(revisions(&cluster), [1]);
    assert_eq!(cluster.code(Change::Rollback(name("web"), Some(2))), "revision_not_found");
}

#[test]
fn scale_keeps_to_a_range_and_is_not_for_one_instance() {
    let mut cluster =
        running(&Spec { topology: Topology::Flex { min: 1, target: 1, max: 2 }, ..web(1) });
    cluster.start(db());
    assert_eq!(cluster.code(Change::Scale(name("web"), 3)), "replicas_out_of_range");
    assert_eq!(cluster.code(Change::Scale(name("db"), 2)), "not_scalable");
    assert_eq!(cluster.code(Change::Scale(name("web"), 2)), "done");
    cluster.settle();
    assert_eq!(revisions(&cluster), [1, 2]);
}

#[test]
fn an_apply_on_a_stale_revision_is_refused_and_a_prune_keeps_to_its_app() {
    let of_app = |mut spec: Spec| {
        spec.labels.insert("app".to_owned(), "shop".to_owned());
        spec
    };
    let mut cluster = running(&of_app(web(1)));
    cluster.start(of_app(db()));
    cluster.start(spec("other", Topology::Failover, 1));
    let apply = |if_revision| {
        Change::ApplyIf(group([revised(of_app(web(1)))]), Terms { if_revision, prune: true })
    };
    assert_eq!(cluster.code(apply(Some(2))), "revision_changed");
    assert_eq!(cluster.code(apply(Some(1))), "done");
    cluster.settle();
    assert_eq!(
        (cluster.summary("db").as_str(), cluster.summary("other").as_str()),
        ("gone", "running n3")
    );
}
