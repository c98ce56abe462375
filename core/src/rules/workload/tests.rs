//! Tests of quotas and expiry.

use std::time::Duration;

use super::LifeChange;
use crate::leader::next_workload_expiry;
use crate::model::QuotaKind;
use crate::model::spec::{Expiry, Group, OnExpiry, Spec, Topology};
use crate::rules::command::Command;
use crate::rules::orchestration::Intent;
use crate::rules::reservation::{DEFAULT_TTL, Reserve};
use crate::testing::cluster::{Cluster, group, name, spec};
use crate::wire::Change;

fn capped(name: &str, replicas: u32, cores: u64) -> Group {
    let mut spec = spec(name, Topology::replicas(replicas), cores);
    spec.template.capped.cpu = true;
    group([spec])
}

fn set_cpu_quota(cluster: &mut Cluster, cores: u64) {
    let quota = [(QuotaKind::Cpu, Some(cores * 1000))].into();
    cluster.change(Change::PutNamespace(name("any").namespace, quota)).unwrap();
}

fn sandbox(expiry: Expiry) -> Cluster {
    let mut cluster = Cluster::new(&[4]);
    cluster
        .change(Change::Create(group([Spec { expiry, ..spec("box", Topology::Failover, 1) }])))
        .unwrap();
    cluster.settle();
    cluster
}

fn expire(cluster: &mut Cluster) -> bool {
    let (_, expiry) = next_workload_expiry(&cluster.state.workloads).unwrap();
    let expired = cluster.run(Command::Workload(expiry)).is_ok();
    cluster.settle();
    expired
}

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn a_quota_counts_every_replica_and_refuses_only_growth() {
    let mut cluster = Cluster::new(&[16]);
    set_cpu_quota(&mut cluster, 4);
    assert_eq!(cluster.code(Change::Apply(capped("web", 5, 1))), "quota_exceeded");
    assert_eq!(cluster.code(Change::Apply(capped("web", 4, 1))), "done");
    set_cpu_quota(&mut cluster, 1);
    assert_eq!(cluster.code(Change::Apply(capped("web", 3, 1))), "done");
    assert_eq!(cluster.code(Change::Apply(capped("web", 4, 1))), "quota_exceeded");
}

#[test]
fn a_workload_with_no_cap_is_refused_under_a_quota_on_that_kind() {
    let mut cluster = Cluster::new(&[16]);
    set_cpu_quota(&mut cluster, 4);
    assert_eq!(
        cluster.code(Change::Apply(group([spec("web", Topology::Failover, 1)]))),
        "uncapped_under_quota"
    );
}

#[test]
fn a_reservation_holds_quota_and_its_promotion_inherits_it() {
    let mut cluster = Cluster::new(&[16]);
    set_cpu_quota(&mut cluster, 4);
    let reserve = Reserve {
        name: "mine".parse().unwrap(),
        group: capped("a", 1, 3),
        ttl: DEFAULT_TTL,
        nodes: Vec::new(),
    };
    cluster.change(Change::Reserve(reserve)).unwrap();
    assert_eq!(cluster.code(Change::Apply(capped("b", 1, 2))), "quota_exceeded");
    set_cpu_quota(&mut cluster, 1);
    assert_eq!(cluster.code(Change::PromoteReservation(name("mine"))), "done");
    assert_eq!(cluster.state.namespaces.usage(&name("a").namespace)[&QuotaKind::Cpu], 3000);
}

#[test]
fn a_namespace_can_be_deleted_only_when_it_is_empty() {
    let mut cluster = Cluster::new(&[16]);
    set_cpu_quota(&mut cluster, 4);
    cluster.change(Change::Apply(capped("web", 1, 1))).unwrap();
    let delete = Change::DeleteNamespace(name("web").namespace);
    assert_eq!(cluster.code(delete.clone()), "namespace_not_empty");
    cluster.change(Change::Delete(name("web"))).unwrap();
    assert_eq!((cluster.code(delete), cluster.state.namespaces.names().count()), ("done", 0));
}

#[test]
fn a_workload_is_deleted_at_its_maximum_age_unless_an_extension_commits_first() {
    let mut cluster =
        sandbox(Expiry { max_age: Some(MINUTE), idle_timeout: None, then: OnExpiry::Delete });
    cluster.wait(60);
    cluster.change(Change::Life(name("box"), LifeChange::Extend(MINUTE))).unwrap();
    assert!(!expire(&mut cluster));
    cluster.wait(60);
    assert!(expire(&mut cluster));
    assert_eq!((cluster.summary("box").as_str(), cluster.used_cores(1)), ("gone", 0));
}

#[test]
fn an_idle_workload_is_stopped_and_stays_stopped_until_it_is_started() {
    let mut cluster =
        sandbox(Expiry { max_age: None, idle_timeout: Some(MINUTE), then: OnExpiry::Stop });
    cluster.wait(59);
    cluster.change(Change::Life(name("box"), LifeChange::Touch)).unwrap();
    cluster.wait(59);
    assert!(!expire(&mut cluster));
    cluster.wait(1);
    assert!(expire(&mut cluster));
    cluster.start(spec("box", Topology::Failover, 2));
    assert_eq!((cluster.summary("box").as_str(), cluster.used_cores(1)), ("", 0));

    cluster.change(Change::Orchestrate(name("box"), Intent::Start { recursive: false })).unwrap();
    cluster.settle();
    assert_eq!(cluster.summary("box"), "running n1");
}
