//! Tests of the queue of groups that wait for room.

use super::{names, one, with};
use crate::leader::next_workload_expiry;
use crate::model::Name;
use crate::model::spec::Spec;
use crate::rules::command::Command;
use crate::testing::cluster::{Cluster, group, name};
use crate::wire::Change;

fn full() -> Cluster {
    let mut cluster = Cluster::new(&[4]);
    cluster.start(one("first", 4));
    cluster
}

fn enqueue(cluster: &mut Cluster, specs: impl IntoIterator<Item = Spec>) -> &'static str {
    cluster.code(Change::ApplyOrQueue(group(specs)))
}

fn waiting(cluster: &Cluster) -> Vec<Name> {
    cluster.state.queue.iter().map(|queued| queued.group.specs[0].name.clone()).collect()
}

#[test]
fn groups_are_admitted_by_priority_then_age_and_one_that_does_not_fit_blocks_none() {
    let mut cluster = full();
    for (name, cores, priority) in
        [("old", 2, 0), ("young", 1, 0), ("urgent", 3, 5), ("youngest", 1, 0)]
    {
        enqueue(&mut cluster, [with(one(name, cores), |spec| spec.priority = priority)]);
    }
    cluster.admit_queued();
    assert_eq!(
        (waiting(&cluster), cluster.used_cores(1)),
        (names(&["urgent", "old", "young", "youngest"]), 4)
    );
    cluster.change(Change::Delete(name("first"))).unwrap();
    cluster.settle();
    cluster.admit_queued();
    assert_eq!(waiting(&cluster), names(&["old", "youngest"]));
}

#[test]
fn a_group_that_can_never_fit_is_not_queued() {
    let mut cluster = full();
    assert_eq!(enqueue(&mut cluster, [one("huge", 5)]), "never_fits");
    assert_eq!(enqueue(&mut cluster, [one("a", 3), one("b", 3)]), "never_fits");
    assert_eq!(waiting(&cluster), []);
}

#[test]
fn the_same_file_keeps_its_place_and_a_changed_one_replaces_it() {
    let mut cluster = full();
    for (name, cores) in [("a", 1), ("b", 1), ("a", 1)] {
        enqueue(&mut cluster, [one(name, cores)]);
    }
    assert_eq!(waiting(&cluster), names(&["a", "b"]));
    enqueue(&mut cluster, [one("a", 2)]);
    assert_eq!(waiting(&cluster), names(&["b", "a"]));
}

#[test]
fn a_waiting_group_holds_its_names_until_one_of_them_is_deleted() {
    let mut cluster = full();
    enqueue(&mut cluster, [one("a", 1), one("b", 1)]);
    assert_eq!(enqueue(&mut cluster, [one("b", 1)]), "name_queued");
    assert_eq!(cluster.code(Change::Create(group([one("b", 1)]))), "workload_exists");
    assert_eq!(cluster.code(Change::Delete(name("b"))), "done");
    assert_eq!(waiting(&cluster), []);
}

#[test]
fn a_workload_that_expires_is_not_brought_back_by_its_queued_update() {
    use crate::model::spec::Expiry;
    use crate::model::spec::OnExpiry;

    let max_age = Some(std::time::Duration::from_secs(1));
    let expiry = Expiry { max_age, idle_timeout: None, then: OnExpiry::Delete };
    let mut cluster = Cluster::new(&[4]);
    cluster.start(one("other", 2));
    cluster.start(Spec { expiry, ..one("box", 1) });
    enqueue(&mut cluster, [one("box", 3)]);
    cluster.wait(1);
    let (_, expire) = next_workload_expiry(&cluster.state.workloads).unwrap();
    cluster.run(Command::Workload(expire)).unwrap();
    assert_eq!(waiting(&cluster), []);
}
