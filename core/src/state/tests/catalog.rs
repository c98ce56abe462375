//! Tests of lists and watches.

use crate::model::spec::{Group, Spec, Topology};
use crate::model::{Name, Version};
use crate::state::{
    Filter, LabelTest, MAX_JOURNAL_SUBJECTS, Page, SHARDS, Subject, VersionGone, shard,
};
use crate::testing::cluster::{Cluster, group, name, spec};
use crate::wire::Change;

fn idle(number: usize) -> Spec {
    let mut spec = spec(&format!("w{number}"), Topology::replicas(0), 1);
    spec.labels.insert("parity".to_owned(), (number % 2).to_string());
    spec
}

fn with_workloads(count: usize) -> Cluster {
    let mut cluster = Cluster::new(&[4]);
    cluster.change(Change::Apply(group((1..=count).map(idle)))).unwrap();
    cluster
}

fn ids(
    cluster: &Cluster,
    filter: &Filter,
    after: Option<u64>,
    limit: usize,
) -> (Vec<u64>, Option<u64>) {
    let paged = cluster.state.workloads.list(filter, Page { after, limit });
    (paged.items.iter().map(|workload| workload.id.0).collect(), paged.next)
}

#[test]
fn a_page_follows_on_even_if_its_last_item_has_been_deleted() {
    let (mut cluster, all) = (with_workloads(4), Filter::default());
    assert_eq!(ids(&cluster, &all, None, 2), (vec![1, 2], Some(2)));
    cluster.change(Change::Delete(name("w2"))).unwrap();
    assert_eq!(ids(&cluster, &all, Some(2), 2), (vec![3, 4], None));
}

#[test]
fn labels_filter_by_value_and_by_presence() {
    let cluster = with_workloads(3);
    for (test, expected) in
        [("parity=1", &[1, 3][..]), ("parity!=1", &[2]), ("parity", &[1, 2, 3]), ("!parity", &[])]
    {
        let filter = Filter { labels: vec![test.parse().unwrap()], ..Filter::default() };
        assert_eq!(ids(&cluster, &filter, None, 10).0, expected, "{test}");
    }
    assert!("=1".parse::<LabelTest>().is_err());
}

#[test]
fn shards_are_fnv_1a_of_the_decimal_id_and_split_a_list_whole() {
    // 64-bit FNV-1a of "1" is 0xaf63ac4c86019afc.
    assert_eq!(shard(1), 0x1afc);
    let cluster = with_workloads(50);
    let half =
        |shards| ids(&cluster, &Filter { shards: Some(shards), ..Filter::default() }, None, 100).0;
    let (low, high) = (half(0..=8191), half(8192..=SHARDS - 1));
    assert!(!low.is_empty() && !high.is_empty() && low.len() + high.len() == 50);
}

#[test]
fn a_watch_gets_each_changed_thing_once_deletions_included() {
    let mut cluster = with_workloads(2);
    cluster.settle();
    let from = cluster.state.version();
    cluster.start(spec("db", Topology::Failover, 1));
    cluster.change(Change::Delete(name("w1"))).unwrap();
    let changed = cluster.state.changed_since(from).unwrap().map(|(_, subject)| match subject {
        Subject::Workload(_, name) => name.clone(),
        other => panic!("{other:?} did not change"),
    });
    assert_eq!(changed.collect::<Vec<_>>(), [name("db"), name("w1")]);
}

#[test]
fn a_watch_is_told_when_its_version_is_gone() {
    let mut cluster = Cluster::new(&[4]);
    let from = cluster.state.version();
    for batch in 0..=MAX_JOURNAL_SUBJECTS / 1000 {
        assert!(cluster.state.changed_since(from).is_ok());
        let namespace: Name = format!("batch{batch}").parse().unwrap();
        let group = Group { namespace, ..group((0..1000).map(idle)) };
        cluster.change(Change::Apply(group)).unwrap();
    }
    let gone = VersionGone { asked: from, oldest: Version(from.0 + 1) };
    assert_eq!(cluster.state.changed_since(from).err(), Some(gone));
    assert_eq!(cluster.state.changed_since(gone.oldest).unwrap().count(), 8000);
}
