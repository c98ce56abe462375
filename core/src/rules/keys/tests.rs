//! Tests of rotating the cluster key, and of who gets which secret.

use crate::model::refusal::Refusal;
use crate::model::spec::Topology;
use crate::model::{Locked, NodeId};
use crate::rules::membership::Departure;
use crate::rules::secret;
use crate::state::KeyHolder;
use crate::testing::Pretend;
use crate::testing::cluster::{Cluster, join, name, profile, spec, token};
use crate::wire::Change;

fn read(cluster: &Cluster, holder: KeyHolder) -> Result<String, Locked> {
    let version = cluster.state.secrets.named(&name("password")).unwrap().latest();
    let value = cluster.state.keyring().value(&Pretend::default(), holder, version)?;
    Ok(String::from_utf8(value.to_vec()).unwrap())
}

fn read_on(cluster: &Cluster, server: u64) -> Result<String, Locked> {
    read(cluster, KeyHolder::Server(NodeId(server), &Pretend::key(server)))
}

fn with_secret() -> Cluster {
    let mut cluster = Cluster::new(&[4, 4]);
    assert_eq!(cluster.set_secret("password", "old"), "done");
    cluster
}

#[test]
fn removing_a_server_rotates_the_key_before_anything_more_is_sealed() {
    let mut cluster = with_secret();
    let node = "n2".parse().unwrap();
    cluster
        .change(Change::Depart(Departure { node, remove: true, force: true, off: false }))
        .unwrap();
    assert_eq!(cluster.set_secret("password", "new"), "key_rotating");
    cluster.rotate();
    assert_eq!(read_on(&cluster, 1).unwrap(), "old");
    assert_eq!(read_on(&cluster, 2), Err(Locked::WrongKey));
    let recovery = Pretend::key(Pretend::RECOVERY);
    assert_eq!(read(&cluster, KeyHolder::Recovery(&recovery)).unwrap(), "old");
}

#[test]
fn a_rotation_that_a_join_has_overtaken_is_refused() {
    let mut cluster = with_secret();
    let stale = cluster.rotation();
    cluster.change(token(3)).unwrap();
    cluster.change(Change::Join(Box::new(join(3, profile(4))))).unwrap();
    assert_eq!(cluster.run(stale), Err(Refusal::Overtaken));
    cluster.rotate();
    assert_eq!(read_on(&cluster, 3).unwrap(), "old");
}

#[test]
fn a_secret_that_is_set_during_a_rotation_stays_readable() {
    let mut cluster = with_secret();
    let (rotation, late) = (cluster.rotation(), cluster.sealed("password", "late"));
    assert_eq!(cluster.set_secret("password", "during"), "done");
    cluster.run(rotation).unwrap();
    assert_eq!(cluster.code(late), "key_rotating");
    assert_eq!(read_on(&cluster, 2).unwrap(), "during");
}

#[test]
fn a_node_gets_only_the_secrets_of_its_own_instances_as_they_were_when_placed() {
    let mut cluster = with_secret();
    cluster.set_secret("other", "not for db");
    let mut db = spec("db", Topology::Failover, 1);
    db.template.secrets.insert("PASSWORD".into(), "missing".parse().unwrap());
    assert_eq!(cluster.apply(db.clone()).unwrap_err().classify().0, "secret_missing");
    db.template.secrets.insert("PASSWORD".into(), name("password").name);
    cluster.start(db);
    cluster.set_secret("password", "new");
    let placement = cluster.placements("db").remove(0);
    let given = secret::secrets_of(&cluster.state, placement.node, placement.epoch).unwrap();
    let given = Vec::from_iter(given.iter().map(|(name, it)| (name.as_str(), it.number)));
    assert_eq!(given, [("password", 1)]);
    assert!(
        secret::secrets_of(&cluster.state, NodeId(3 - placement.node.0), placement.epoch).is_none()
    );
    assert_eq!(cluster.code(Change::DeleteSecret(name("password"))), "secret_in_use");
}
