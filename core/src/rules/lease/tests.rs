//! Tests of when a lease may be acquired, shortened and expired.

use std::time::Duration;

use super::{LeaseCommand, fatal_silence};
use crate::model::refusal::{MembershipRefusal, Refusal};
use crate::model::spec::Topology;
use crate::model::{
    Acquire, DEFAULT_LEASE, Lease, Length, MAX_LEASE, MIN_LEASE, NodeId, Profile, SettingsEdit,
};
use crate::rules::command::Command;
use crate::testing::cluster::{Cluster, join, profile, spec, token};
use crate::wire::Change;

fn lease(cluster: &Cluster, node: u64) -> Lease {
    cluster.state.members.get(NodeId(node)).unwrap().lease.unwrap()
}

fn configure(cluster: &mut Cluster, lease: Duration) -> Result<(), Refusal> {
    cluster
        .change(Change::Configure(SettingsEdit { lease: Some(lease), ..SettingsEdit::default() }))
        .map(drop)
}

fn lowering(lease: Lease) -> Command {
    Command::Lease(LeaseCommand::Lower { node: NodeId(1), lease: lease.id, terms: lease.terms })
}

#[test]
fn an_expiry_is_refused_in_any_other_term() {
    let mut cluster = Cluster::new(&[4, 4]);
    let expiry = cluster.expiry(1, Duration::MAX);
    cluster.term += 1;
    assert_eq!(cluster.run(expiry), Err(Refusal::Overtaken));
}

#[test]
fn an_expiry_cannot_end_the_lease_that_came_after_its_own() {
    let mut cluster = Cluster::new(&[4, 4]);
    let expiry = cluster.expiry(1, Duration::MAX);
    cluster.acquire(1);
    assert_eq!(cluster.run(expiry), Err(Refusal::Overtaken));
}

#[test]
fn an_expiry_waits_for_drift_and_for_the_largest_grant_to_be_reaped() {
    let mut cluster = Cluster::new(&[4, 1]);
    let mut db = spec("db", Topology::Failover, 2);
    db.template.demand.memory.0 = 6 << 30;
    cluster.start(db);
    // The wait is 4 s of lease, 0.25 s to kill and 0.6 s to reap, and 5% on top.
    let needed = Duration::from_micros(5_092_500);
    assert!(cluster.run(cluster.expiry(1, needed - Duration::from_micros(1))).is_err());
    assert!(cluster.run(cluster.expiry(1, needed)).is_ok());
}

#[test]
fn an_expiry_waits_longer_for_a_node_with_many_instances() {
    let mut cluster = Cluster::new(&[400, 1]);
    cluster.start(spec("web", Topology::replicas(101), 2));
    // The wait is 4 s of lease, 0.25625 s for one tree and 0.1 s for the hundred others, and 5% on
    // top.
    assert_eq!(fatal_silence(&cluster.state, NodeId(1)), Some(Duration::from_nanos(4_574_062_500)));
}

#[test]
fn a_delayed_request_for_a_lease_does_not_end_what_runs_under_the_new_one() {
    let mut cluster = Cluster::new(&[4, 4]);
    let request = cluster.acquisition(1);
    cluster.run(request.clone()).unwrap();
    cluster.start(spec("db", Topology::Failover, 1));
    assert_eq!(cluster.run(request), Err(Refusal::Overtaken));
    assert_eq!(cluster.summary("db"), "running n1");
}

#[test]
fn a_new_keeper_gets_no_lease_while_the_old_ones_trees_may_be_dying() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(spec("db", Topology::Failover, 1));
    let after = Some(lease(&cluster, 1).id);
    let hasty =
        Acquire { after, nonce: 1, keeper_age: Duration::from_millis(200), lingering: Vec::new() };
    assert!(cluster.run(Command::Lease(LeaseCommand::Acquire(NodeId(1), hasty))).is_err());
}

#[test]
fn a_lone_nodes_lease_cannot_expire_until_its_keeper_has_taken_a_bounded_one() {
    let mut cluster = Cluster::new(&[4]);
    assert_eq!(lease(&cluster, 1).length, Length::Unbounded);
    cluster.change(token(2)).unwrap();
    cluster.change(Change::Join(Box::new(join(2, profile(4))))).unwrap();
    assert_eq!(lease(&cluster, 1).length, Length::Bounded(DEFAULT_LEASE));
    assert!(cluster.run(cluster.expiry(1, Duration::MAX)).is_err());

    cluster.run(lowering(lease(&cluster, 1))).unwrap();
    assert!(cluster.run(cluster.expiry(1, Duration::MAX)).is_ok());
}

#[test]
fn an_acknowledgement_of_earlier_terms_lowers_nothing() {
    let mut cluster = Cluster::new(&[4, 4]);
    let first = lease(&cluster, 1);
    configure(&mut cluster, Duration::from_secs(60)).unwrap();
    configure(&mut cluster, DEFAULT_LEASE).unwrap();
    assert!(cluster.run(lowering(first)).is_err());
    assert_eq!(lease(&cluster, 1).longest, Length::Bounded(Duration::from_secs(60)));
}

#[test]
fn a_lease_too_short_for_two_elections_and_a_redial_is_refused() {
    let mut cluster = Cluster::new(&[4, 4]);
    let short = MIN_LEASE - Duration::from_millis(1);
    assert_eq!(
        configure(&mut cluster, short),
        Err(MembershipRefusal::LeaseOutOfRange(short).into())
    );
    assert_eq!(configure(&mut cluster, MIN_LEASE), Ok(()));
}

#[test]
fn a_weakly_fenced_instance_fails_over_only_if_its_file_trusts_the_lease() {
    let mut cluster = Cluster::of([Profile { weakly_fenced: true, ..profile(4) }, profile(4)]);
    for (name, trust_lease) in [("wary", false), ("trusting", true)] {
        let mut spec = spec(name, Topology::Failover, 1);
        spec.nodes = vec!["n1".parse().unwrap(), "n2".parse().unwrap()];
        spec.template.trust_lease = trust_lease;
        cluster.start(spec);
    }
    cluster.lose(1);
    cluster.settle();
    assert_eq!(cluster.summary("trusting"), "running n2");
    assert_eq!(cluster.summary("wary"), "reserved n2, lost n1");

    cluster.acquire(1);
    cluster.settle();
    assert_eq!(cluster.summary("wary"), "running n2");
}

#[test]
fn a_new_lease_leaves_the_other_settings_as_they_are() {
    let mut cluster = Cluster::new(&[4, 4]);
    let voters = SettingsEdit { max_voters: Some(3), ..SettingsEdit::default() };
    let lease = SettingsEdit { lease: Some(MAX_LEASE), ..SettingsEdit::default() };
    [voters, lease].into_iter().for_each(|edit| _ = cluster.change(Change::Configure(edit)));
    let settings = cluster.state.settings();
    assert_eq!((settings.max_voters, settings.lease), (3, MAX_LEASE));
}
