//! Tests of volumes, pools, single writers and erasure.

use super::pools;
use crate::model::spec::{DeclaredVolume, OnDisconnect, Spec, Topology, VolumeUse};
use crate::model::{ByteCount, FOUNDER, Name, NodeId, Pool, PoolEdit, Profile, QuotaKind};
use crate::rules::membership::Departure;
use crate::state::{Changes, NewVolume, Outcome, PoolChoice, Progress};
use crate::testing::cluster::{Cluster, group, join, name, profile, spec, token};
use crate::wire::Change;

fn pool(class: &str, size: u64) -> Pool {
    Pool { class: class.parse().unwrap(), size: ByteCount(size), path: format!("/{class}") }
}

/// n1 and n2 have 10 and 20 bytes of `disk`, n3 has none, and all share 100 bytes of `nfs`.
fn cluster() -> Cluster {
    let with_disk = |size| Profile {
        pools: [("disk".parse().unwrap(), pool("ssd", size))].into(),
        ..profile(4)
    };
    let mut cluster = Cluster::of([with_disk(10), with_disk(20), profile(4)]);
    cluster.change(Change::PutPool("nfs".parse().unwrap(), pool("slow", 100).into())).unwrap();
    cluster
}

fn volume(volume: &str, pool: &str, size: u64) -> NewVolume {
    NewVolume::new(name(volume), PoolChoice::Named(pool.parse().unwrap()), ByteCount(size))
}

fn create(cluster: &mut Cluster, volume: NewVolume) -> &'static str {
    cluster.code(Change::CreateVolume(Box::new(volume)))
}

fn with_single_writer() -> Cluster {
    let mut cluster = cluster();
    assert_eq!(
        create(&mut cluster, NewVolume { single_writer: true, ..volume("data", "nfs", 5) }),
        "done"
    );
    cluster
}

fn user(workload: &str, topology: Topology, read_only: bool) -> Spec {
    let mut spec = spec(workload, topology, 1);
    spec.template.volumes.push(VolumeUse { name: "data".parse().unwrap(), read_only });
    spec
}

fn writers(cluster: &Cluster) -> usize {
    cluster
        .state
        .volumes
        .attachments(&name("data"))
        .filter(|attachment| !attachment.read_only)
        .count()
}

#[test]
fn asking_again_for_a_volume_succeeds_at_the_quota_and_charges_once() {
    let mut cluster = cluster();
    let quota =
        [(QuotaKind::Volumes, Some(2)), (QuotaKind::Pool("nfs".parse().unwrap()), Some(60))];
    cluster.change(Change::PutNamespace(name("a").namespace, quota.into())).unwrap();
    for _ in 0..2 {
        assert_eq!(create(&mut cluster, volume("a", "nfs", 60)), "done");
    }
    assert_eq!(create(&mut cluster, volume("a", "nfs", 59)), "volume_differs");
    assert_eq!(create(&mut cluster, volume("b", "nfs", 1)), "quota_exceeded");
    assert_eq!(create(&mut cluster, volume("b", "disk", 1)), "done");
    assert_eq!(create(&mut cluster, volume("c", "disk", 1)), "quota_exceeded");
}

#[test]
fn a_volume_is_charged_to_every_pool_and_node_or_to_none() {
    let mut cluster = cluster();
    let copies = |size| NewVolume {
        nodes: vec!["n1".parse().unwrap(), "n2".parse().unwrap()],
        also_charges: [("nfs".parse().unwrap(), ByteCount(7))].into(),
        ..volume("data", "disk", size)
    };
    let used = |cluster: &Cluster| {
        pools(&cluster.state)
            .map(|(key, _)| cluster.state.volumes.pool_used(&key).0)
            .collect::<Vec<_>>()
    };
    assert_eq!((create(&mut cluster, copies(11)), used(&cluster)), ("pool_full", vec![0, 0, 0]));
    assert_eq!((create(&mut cluster, copies(10)), used(&cluster)), ("done", vec![7, 10, 10]));
    assert_eq!(cluster.code(Change::DeletePool("nfs".parse().unwrap())), "pool_in_use");
    assert_eq!(
        (cluster.code(Change::DeleteVolume(name("data"))), used(&cluster)),
        ("done", vec![0, 0, 0])
    );
}

#[test]
fn bad_volumes_are_refused_by_name() {
    let mut cluster = cluster();
    let on =
        |node: &str, pool| NewVolume { nodes: vec![node.parse().unwrap()], ..volume("a", pool, 1) };
    let cases = [
        (volume("a", "tape", 1), "unknown_pool"),
        (
            NewVolume { pool: PoolChoice::Class("fast".parse().unwrap()), ..volume("a", "nfs", 1) },
            "unknown_class",
        ),
        (volume("a", "nfs", 0), "invalid_size"),
        (volume("a", "nfs", u64::MAX), "invalid_size"),
        (on("n9", "disk"), "node_not_found"),
        (on("n3", "disk"), "pool_not_on_node"),
        (on("n1", "nfs"), "nodes_of_shared_pool"),
    ];
    for (volume, code) in cases {
        assert_eq!(create(&mut cluster, volume), code);
    }
    assert_eq!(
        cluster.code(Change::Apply(group([user("db", Topology::Failover, false)]))),
        "unknown_volume"
    );
}

#[test]
fn a_local_volume_goes_where_there_is_most_room_and_pins_its_instance() {
    let mut cluster = cluster();
    create(
        &mut cluster,
        NewVolume { pool: PoolChoice::Class("ssd".parse().unwrap()), ..volume("data", "disk", 5) },
    );
    cluster.start(user("db", Topology::Failover, false));
    assert_eq!(cluster.summary("db"), "running n2");
    cluster.lose(2);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "pending, lost n2");
}

#[test]
fn a_single_writer_volume_is_refused_to_whatever_could_make_two_writers() {
    let mut cluster = with_single_writer();
    let mut apply = |spec| cluster.code(Change::Apply(group([spec])));
    let mut unfenced = user("db", Topology::Failover, false);
    unfenced.template.on_disconnect = OnDisconnect::Keep;
    let mut pair = user("db", Topology::replicas(2), false);
    pair.template.on_disconnect = OnDisconnect::Stop;
    assert_eq!(apply(unfenced), "writer_not_fenced");
    assert_eq!(apply(pair), "several_writers");
    assert_eq!(apply(user("db", Topology::Failover, false)), "done");
    assert_eq!(apply(user("rival", Topology::Failover, false)), "volume_has_writer");
    assert_eq!(apply(user("readers", Topology::replicas(2), true)), "done");
}

#[test]
fn a_new_writer_waits_until_a_deleted_one_has_stopped() {
    let mut cluster = with_single_writer();
    cluster.start(user("old", Topology::Failover, false));
    cluster.change(Change::Delete(name("old"))).unwrap();
    cluster.apply(user("new", Topology::Failover, false)).unwrap();
    while cluster.advance(|progress| *progress != Progress::Stopped) {}
    assert_eq!((cluster.summary("new").as_str(), writers(&cluster)), ("reserved n2", 1));
    cluster.settle();
    assert_eq!((cluster.summary("new").as_str(), writers(&cluster)), ("running n2", 1));
}

#[test]
fn an_unfenced_writer_that_is_pinned_elsewhere_stops_before_it_starts_again() {
    let mut cluster = with_single_writer();
    for node in ["n1", "n2"] {
        let mut db = user("db", Topology::replicas(1), false);
        db.nodes = vec![node.parse().unwrap()];
        cluster.apply(db).unwrap();
        while cluster.advance(|_| true) {
            assert!(writers(&cluster) <= 1);
        }
        assert_eq!(cluster.summary("db"), format!("running {node}"));
    }
}

#[test]
fn no_attachment_outlives_an_instance_that_is_lost_and_then_deleted() {
    let mut cluster = with_single_writer();
    cluster.start(user("db", Topology::Failover, false));
    assert_eq!(cluster.code(Change::DeleteVolume(name("data"))), "volume_attached");
    cluster.lose(1);
    assert_eq!(cluster.code(Change::DeleteVolume(name("data"))), "volume_in_use");
    cluster.change(Change::Delete(name("db"))).unwrap();
    assert_eq!((writers(&cluster), cluster.code(Change::DeleteVolume(name("data")))), (0, "done"));
}

#[test]
fn data_is_reclaimable_only_once_no_volume_names_its_source() {
    let mut cluster = cluster();
    let source = Some("export".to_owned());
    for alias in ["a", "b"] {
        create(&mut cluster, NewVolume { source: source.clone(), ..volume(alias, "nfs", 1) });
    }
    let alone = NewVolume { source: source.clone(), single_writer: true, ..volume("c", "nfs", 1) };
    assert_eq!(create(&mut cluster, alone), "source_taken");
    let found: Vec<_> =
        cluster.state.volumes.of_source("export").map(|volume| volume.name().clone()).collect();
    assert_eq!(found, [name("b"), name("a")]);
    assert_eq!(
        cluster.change(Change::DeleteVolume(name("a"))),
        Ok(Outcome::VolumeDeleted { reclaimable: None })
    );
    assert_eq!(cluster.state.volumes.erasures().count(), 0);
    assert_eq!(
        cluster.change(Change::DeleteVolume(name("b"))),
        Ok(Outcome::VolumeDeleted { reclaimable: source })
    );
    assert_eq!(cluster.state.volumes.erasures().count(), 1);
}

#[test]
fn no_pool_is_within_another_and_one_with_volumes_does_not_move() {
    let mut cluster = cluster();
    create(&mut cluster, volume("a", "nfs", 1));
    let mut put = |name: &str, path: &str| {
        let pool = Pool { path: path.to_owned(), ..pool("slow", 100) };
        cluster.code(Change::PutPool(name.parse().unwrap(), pool.into()))
    };
    assert_eq!(
        [put("b", "/slow/b"), put("b", "/ssd/"), put("b", "/slower")],
        ["pools_overlap", "pools_overlap", "done"]
    );
    assert_eq!(
        [put("nfs", "/new"), put("b", "/new"), put("b", "/a/../b")],
        ["pool_cannot_move", "done", "invalid_pool_path"]
    );
}

#[test]
fn an_edit_of_a_pool_keeps_what_it_leaves_out_and_a_nodes_own_pool_takes_none() {
    let mut cluster = cluster();
    let mut resize = |name: &str| {
        let (name, size) = (name.parse::<Name>().unwrap(), ByteCount(7));
        let code =
            cluster.code(Change::PutPool(name.clone(), PoolEdit { class: None, size, path: None }));
        (code, cluster.state.volumes.shared_pool(&name).cloned())
    };
    assert_eq!(resize("nfs"), ("done", Some(pool("slow", 7))));
    let new = Pool { path: "/mnt/tape".to_owned(), ..pool("tape", 7) };
    assert_eq!(resize("tape"), ("done", Some(new)));
    assert_eq!(resize("disk"), ("pool_is_local", None));
    let mut delete = |name: &str| cluster.code(Change::DeletePool(name.parse().unwrap()));
    assert_eq!(
        ["disk", "tape", "tape"].map(&mut delete),
        ["pool_is_local", "done", "unknown_pool"]
    );
}

fn remove(cluster: &mut Cluster, node: &str) {
    let departure = Departure { node: node.parse().unwrap(), remove: true, force: true, off: true };
    cluster.change(Change::Depart(departure)).unwrap();
}

#[test]
fn a_volume_grows_on_the_nodes_that_are_left() {
    let disk = Profile { pools: [("disk".parse().unwrap(), pool("ssd", 10))].into(), ..profile(4) };
    let mut cluster = Cluster::of([profile(4), disk.clone(), disk]);
    let nodes = vec!["n2".parse().unwrap(), "n3".parse().unwrap()];
    assert_eq!(create(&mut cluster, NewVolume { nodes, ..volume("data", "disk", 5) }), "done");
    let grow = |size| Change::GrowVolume(name("data"), ByteCount(size));
    remove(&mut cluster, "n2");
    assert_eq!([cluster.code(grow(11)), cluster.code(grow(8))], ["pool_full", "done"]);
    remove(&mut cluster, "n3");
    assert_eq!(cluster.code(grow(9)), "volume_lost");
    assert_eq!(cluster.code(Change::DeleteVolume(name("data"))), "done");
}

#[test]
fn with_no_worker_a_shared_volume_is_erased_by_the_next_to_join() {
    let mut cluster = cluster();
    cluster.state.members.edit(FOUNDER, &mut Changes::default(), |it| it.roles.worker = false);
    let of_source = |volume_name, source: &str| NewVolume {
        source: Some(source.to_owned()),
        ..volume(volume_name, "nfs", 1)
    };
    for volume in ["a", "b"] {
        assert_eq!(create(&mut cluster, of_source(volume, volume)), "done");
    }
    cluster.change(Change::DeleteVolume(name("a"))).unwrap();
    remove(&mut cluster, "n2");
    remove(&mut cluster, "n3");
    cluster.change(Change::DeleteVolume(name("b"))).unwrap();
    for source in ["a", "b"] {
        assert_eq!(create(&mut cluster, of_source("c", source)), "source_being_erased");
    }
    cluster.change(token(4)).unwrap();
    cluster.change(Change::Join(Box::new(join(4, profile(4))))).unwrap();
    assert_eq!(cluster.state.volumes.erasures_on(NodeId(4)).len(), 2);
}

#[test]
fn a_pool_is_neither_moved_nor_deleted_under_a_volume_that_has_no_size() {
    let (mut cluster, nfs) = (cluster(), || "nfs".parse::<Name>().unwrap());
    let mut file = group([user("db", Topology::Failover, false)]);
    let data = name("data").name;
    file.volumes.push(DeclaredVolume { name: data, size: None, pool: Some(nfs()), mirror: false });
    cluster.change(Change::Apply(file)).unwrap();
    assert_eq!(cluster.code(Change::PutPool(nfs(), pool("new", 100).into())), "pool_cannot_move");
    assert_eq!(cluster.code(Change::DeletePool(nfs())), "pool_in_use");
}

#[test]
fn a_pool_that_a_volume_is_only_charged_to_is_not_deleted() {
    let (mut cluster, nfs) = (cluster(), || "nfs".parse::<Name>().unwrap());
    let also_charges = [(nfs(), ByteCount(1))].into();
    assert_eq!(create(&mut cluster, NewVolume { also_charges, ..volume("a", "disk", 1) }), "done");
    assert_eq!(cluster.code(Change::DeletePool(nfs())), "pool_in_use");
}

#[test]
fn a_volume_that_a_queued_workload_names_is_not_deleted() {
    let mut cluster = with_single_writer();
    cluster.start(spec("filler", Topology::EveryNode, 4));
    let queued =
        cluster.change(Change::ApplyOrQueue(group([user("db", Topology::Failover, false)])));
    assert!(matches!(queued, Ok(Outcome::Queued(_))), "{queued:?}");
    assert_eq!(cluster.code(Change::DeleteVolume(name("data"))), "volume_in_use");
}
