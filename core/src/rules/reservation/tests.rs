//! Tests of holds, and of the races between their expiry, renewal and promotion.

use super::{DEFAULT_TTL, MIN_TTL, Reserve};
use crate::leader::next_expiry;
use crate::model::refusal::{Refusal, ReservationRefusal};
use crate::model::spec::{Spec, Topology};
use crate::model::{FOUNDER, ReservationId};
use crate::rules::command::Command;
use crate::rules::monitor::InstanceCommand;
use crate::state::{Outcome, Progress};
use crate::testing::cluster::{Cluster, group, name, spec};
use crate::wire::Change;

fn reserve(
    cluster: &mut Cluster,
    holder: &str,
    workload: &str,
    cores: u64,
) -> Result<Outcome, Refusal> {
    let group = group([spec(workload, Topology::Failover, cores)]);
    cluster.change(Change::Reserve(Reserve {
        name: holder.parse().unwrap(),
        group,
        ttl: DEFAULT_TTL,
        nodes: Vec::new(),
    }))
}

/// What the sweep would propose for the hold that expires first.
fn sweep(cluster: &Cluster) -> Command {
    Command::Reservation(next_expiry(&cluster.state.reservations).unwrap().1)
}

#[test]
fn late_promotion_loses_to_expiry() {
    let mut cluster = Cluster::new(&[4]);
    reserve(&mut cluster, "slow", "a", 4).unwrap();
    cluster.wait(120);
    cluster.run(sweep(&cluster)).unwrap();
    cluster.start(spec("b", Topology::Failover, 4));

    let refusal = cluster.change(Change::PromoteReservation(name("slow")));
    assert_eq!(refusal, Err(ReservationRefusal::ReservationNotFound(name("slow")).into()));
    assert_eq!(cluster.used_cores(1), 4);
}

#[test]
fn a_workers_late_promotion_loses_to_expiry() {
    let mut cluster = Cluster::new(&[4]);
    cluster.apply(spec("db", Topology::Failover, 4)).unwrap();
    let (key, hold) = cluster.state.instances.placements_on(FOUNDER).next().unwrap();
    let (node, epoch) = (hold.node, hold.epoch);
    cluster.wait(120);
    cluster.run(sweep(&cluster)).unwrap();
    assert!(cluster.report(node, epoch, Progress::Prepared([].into())).is_err());
    assert!(cluster.run(Command::Instance(InstanceCommand::Promote(key, epoch))).is_err());
    assert_eq!(cluster.used_cores(1), 0);
}

#[test]
fn a_renewal_that_commits_before_the_sweeps_expiry_keeps_the_hold() {
    let mut cluster = Cluster::new(&[4]);
    reserve(&mut cluster, "mine", "a", 1).unwrap();
    cluster.wait(120);
    let expiry = sweep(&cluster);
    cluster.change(Change::RenewReservation { name: name("mine"), ttl: Some(MIN_TTL) }).unwrap();
    cluster.wait(5);
    assert_eq!(cluster.run(expiry), Err(Refusal::Overtaken));
    assert_eq!(cluster.used_cores(1), 1);
}

#[test]
fn a_promotion_that_commits_before_the_sweeps_expiry_keeps_its_room() {
    let mut cluster = Cluster::new(&[4]);
    reserve(&mut cluster, "mine", "a", 4).unwrap();
    cluster.wait(120);
    let expiry = sweep(&cluster);
    cluster.change(Change::PromoteReservation(name("mine"))).unwrap();
    assert_eq!(cluster.run(expiry), Err(Refusal::Overtaken));
    cluster.change(Change::CancelReservation(name("mine"))).unwrap();
    cluster.settle();
    assert_eq!((cluster.summary("a").as_str(), cluster.used_cores(1)), ("running n1", 4));
}

#[test]
fn a_hold_does_not_expire_early() {
    let mut cluster = Cluster::new(&[4]);
    reserve(&mut cluster, "mine", "a", 1).unwrap();
    cluster.wait(119);
    assert_eq!(cluster.run(sweep(&cluster)), Err(Refusal::Overtaken));
}

#[test]
fn reserving_again_as_the_same_holder_renews_and_is_counted_once() {
    let mut cluster = Cluster::new(&[4]);
    reserve(&mut cluster, "mine", "a", 3).unwrap();
    cluster.wait(100);
    let expires_at = cluster.time + DEFAULT_TTL;
    assert_eq!(
        reserve(&mut cluster, "mine", "a", 3),
        Ok(Outcome::Reserved { id: ReservationId(1), expires_at })
    );
    assert_eq!(cluster.used_cores(1), 3);
    assert_eq!(
        reserve(&mut cluster, "mine", "a", 1),
        Err(ReservationRefusal::ReservationDiffers(name("mine")).into())
    );
}

#[test]
fn a_reservation_holds_its_workloads_names_until_it_is_cancelled() {
    let mut cluster = Cluster::new(&[4]);
    reserve(&mut cluster, "mine", "a", 1).unwrap();
    let held =
        Err(ReservationRefusal::NameReserved { workload: name("a"), reservation: name("mine") }
            .into());
    assert_eq!(cluster.apply(spec("a", Topology::Failover, 1)), held);
    assert_eq!(reserve(&mut cluster, "yours", "a", 1), held);

    cluster.change(Change::CancelReservation(name("mine"))).unwrap();
    assert_eq!(cluster.used_cores(1), 0);
    assert!(cluster.apply(spec("a", Topology::Failover, 4)).is_ok());
}

#[test]
fn room_is_held_on_the_nodes_that_the_holder_names() {
    let mut cluster = Cluster::new(&[8, 4]);
    let on = |node: &str, cores| {
        let (group, nodes) =
            (group([spec("a", Topology::replicas(2), cores)]), vec![node.parse().unwrap()]);
        Change::Reserve(Reserve { name: "mine".parse().unwrap(), group, ttl: DEFAULT_TTL, nodes })
    };
    assert_eq!(cluster.code(on("n9", 1)), "node_not_found");
    assert_eq!(cluster.code(on("n2", 3)), "never_fits");
    assert_eq!(cluster.code(on("n2", 2)), "done");
    cluster.change(Change::PromoteReservation(name("mine"))).unwrap();
    cluster.settle();
    assert_eq!(cluster.summary("a"), "running n2, running n2");
}

#[test]
fn a_reservation_takes_over_no_room_from_a_tombstone() {
    let mut cluster = Cluster::new(&[4]);
    cluster.start(spec("a", Topology::Failover, 3));
    cluster.change(Change::Delete(name("a"))).unwrap();
    assert_eq!(reserve(&mut cluster, "mine", "a", 3).unwrap_err().classify().0, "full");
}

#[test]
fn a_cycle_of_parents_through_a_reserved_workload_is_refused() {
    let child = |name, parent: &str| Spec {
        parents: vec![parent.parse().unwrap()],
        ..spec(name, Topology::Failover, 1)
    };
    let mut cluster = Cluster::new(&[4]);
    cluster.start(spec("a", Topology::Failover, 1));
    let (name, nodes) = ("held".parse().unwrap(), Vec::new());
    let reserve = Reserve { name, group: group([child("b", "a")]), ttl: DEFAULT_TTL, nodes };
    cluster.change(Change::Reserve(reserve)).unwrap();
    assert_eq!(cluster.code(Change::Apply(group([child("a", "b")]))), "parent_cycle");
}
