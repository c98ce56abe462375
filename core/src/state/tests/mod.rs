//! Tests of the state as a whole: retries, replay and snapshots.

mod catalog;

use proptest::prelude::*;

use super::requests::REQUEST_MEMORY;
use super::{Changes, NewVolume, Origin, Outcome, PoolChoice, State};
use crate::format::{Format, FormatError};
use crate::leader::next_expiry;
use crate::model::refusal::RequestRefusal;
use crate::model::spec::Topology;
use crate::model::{ByteCount, Name, NodeId, Pool, QuotaKind, RequestId};
use crate::rules::command::{Command, Entry};
use crate::rules::reservation::{DEFAULT_TTL, Reserve};
use crate::rules::{command, membership, snapshot};
use crate::testing::cluster::{Cluster, founding, group, name, profile, seeded, spec};
use crate::wire::Change;

/// A state with a record of every kind.
fn busy() -> Cluster {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(spec("db", Topology::Failover, 1));
    cluster.apply(spec("web", Topology::replicas(2), 1)).unwrap();
    let group = group([spec("later", Topology::Failover, 1)]);
    let reserve = Change::Reserve(Reserve {
        name: "mine".parse().unwrap(),
        group,
        ttl: DEFAULT_TTL,
        nodes: Vec::new(),
    });
    let reserve = cluster.plan(reserve);
    cluster.run_for(Some(origin(1, 1)), reserve).unwrap();

    let (nfs, size): (Name, _) = ("nfs".parse().unwrap(), ByteCount(1 << 30));
    let volume = NewVolume::new(name("data"), PoolChoice::Named(nfs.clone()), size);
    cluster
        .change(Change::PutPool(
            nfs.clone(),
            Pool { class: nfs, size, path: "/nfs".to_owned() }.into(),
        ))
        .unwrap();
    cluster.change(Change::CreateVolume(Box::new(volume))).unwrap();
    let quota = [(QuotaKind::Volumes, Some(1))].into();
    cluster.change(Change::PutNamespace(name("data").namespace, quota)).unwrap();
    let large = self::group([spec("large", Topology::Failover, 4)]);
    assert!(matches!(cluster.change(Change::ApplyOrQueue(large)), Ok(Outcome::Queued(_))));
    assert_eq!(cluster.set_secret("password", "hush"), "done");
    cluster.lose(2);
    cluster
}

fn origin(id: u128, digest: u64) -> Origin {
    Origin { id: RequestId(id), digest }
}

#[test]
fn a_retry_gets_the_first_outcome_and_changes_nothing() {
    let mut cluster = busy();
    let delete = cluster.plan(Change::Delete(name("db")));
    let first = cluster.run_for(Some(origin(2, 2)), delete.clone()).unwrap();
    cluster.settle();
    cluster.start(spec("db", Topology::Failover, 1));
    assert_eq!(cluster.run_for(Some(origin(2, 2)), delete), Ok(first));
    assert_eq!(cluster.summary("db"), "running n1");
}

#[test]
fn a_request_id_cannot_be_used_for_another_change_until_it_is_forgotten() {
    let mut cluster = busy();
    let reused = cluster.run_for(Some(origin(1, 2)), Command::Tick);
    assert_eq!(reused, Err(RequestRefusal::RequestIdReused.into()));
    cluster.wait(REQUEST_MEMORY[0].0.as_secs() + 1);
    cluster.run_for(Some(origin(3, 3)), Command::Tick).unwrap();
    assert!(cluster.run_for(Some(origin(1, 2)), Command::Tick).is_ok());
}

#[test]
fn a_busy_cluster_forgets_a_request_after_a_minute_and_5000_others() {
    let mut cluster = busy();
    let is_known = |cluster: &Cluster| cluster.state.requests.recall(origin(1, 1)).is_some();
    cluster.wait(59);
    (10..5010).for_each(|id| _ = cluster.run_for(Some(origin(id, 0)), Command::Tick));
    assert!(is_known(&cluster));
    cluster.wait(1);
    cluster.run_for(Some(origin(9, 0)), Command::Tick).unwrap();
    assert!(!is_known(&cluster));
}

#[test]
fn a_follower_that_replays_the_log_later_reaches_the_leaders_state() {
    let leader = busy();
    let mut follower = membership::found(founding(profile(4))).unwrap();
    for (term, entry) in &leader.log {
        let _ = command::apply(
            &mut follower,
            *term,
            &Entry::decode(&entry.encode()).unwrap(),
            &mut Changes::default(),
        );
    }
    assert_eq!(snapshot::digest(&follower), snapshot::digest(&leader.state));
}

#[test]
fn a_snapshot_restores_the_records_and_rebuilds_the_ledger_and_the_sweep() {
    let state = busy().state;
    let restored = snapshot::decode(&snapshot::encode(&state)).unwrap();
    assert_eq!(snapshot::digest(&restored), snapshot::digest(&state));
    for node in [NodeId(1), NodeId(2)] {
        assert_eq!(restored.ledger.account(node), state.ledger.account(node));
    }
    assert_eq!(
        restored.namespaces.usage(&name("db").namespace),
        state.namespaces.usage(&name("db").namespace)
    );
    let next = |state: &State| format!("{:?}", next_expiry(&state.reservations).unwrap());
    assert_eq!(next(&restored), next(&state));
}

#[test]
fn an_unknown_format_version_is_refused_by_name() {
    let mut bytes = snapshot::encode(&busy().state).to_vec();
    bytes[0] = 9;
    let expected = FormatError::UnknownVersion { format: "snapshot", found: 9, known: 2 };
    assert_eq!(snapshot::decode(&bytes).unwrap_err(), expected);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_cut_or_damaged_snapshot_is_refused(at in any::<prop::sample::Index>(), bit in 0..8u8) {
        let mut bytes = snapshot::encode(&busy().state).to_vec();
        let at = at.index(bytes.len());
        prop_assert!(snapshot::decode(&bytes[..at]).is_err());
        bytes[at] ^= 1 << bit;
        prop_assert!(snapshot::decode(&bytes).is_err());
    }
}
