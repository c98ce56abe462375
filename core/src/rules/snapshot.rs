//! The state as bytes. A snapshot has records only; the ledger and every index are rebuilt.

use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{monitor, reservation, volume, workload};
use crate::format::{self, Format, FormatError, Level};
use crate::model::{Name, NodeId, Pool, Quota, TokenHash, Version, VolumeId};
use crate::state::backfill::Backfill;
use crate::state::certificates::Certificates;
use crate::state::routing::Routing;
use crate::state::{
    ApiToken, AuditRecord, Ending, Errand, Event, Head, Instance, InstanceKey, JoinToken, Keyring,
    Location, Member, Mix, Queued, Remembered, Reservation, Revision, RevisionIndex, RevisionTable,
    Secret, State, Subject, Volume, Workload,
};

/// The stored form of the state, which a checksum follows. The records are trusted to agree with
/// each other, so damage must not pass for data.
#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub revisions: Vec<Arc<Revision>>,
    pub records: Vec<SnapshotRecord>,
}

/// Most records are small, so the large ones are boxed.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum SnapshotRecord {
    Head(Box<Head>),
    ApiToken(TokenHash, Box<ApiToken>),
    JoinToken(TokenHash, Box<JoinToken>),
    Member(Arc<Member>),
    AssignmentVersion(NodeId, Version),
    Workload(Box<Workload<RevisionIndex>>),
    Instance(InstanceKey, Box<Instance<RevisionIndex>>),
    Reservation(Arc<Reservation>),
    Request(Arc<Remembered>),
    Mix(Box<Mix>),
    Queued(Arc<Queued>),
    Quota(Name, Arc<Quota>),
    SharedPool(Name, Box<Pool>),
    Volume(Arc<Volume>),
    Changed(Version, Vec<Subject>),
    Errand(Box<Errand<RevisionIndex>>),
    Ending(Arc<Ending>),
    Event(Arc<Event>),
    Erasure(NodeId, VolumeId, Box<Location>),
    Keyring(Arc<Keyring>),
    Secret(Arc<Secret>),
    Audit(Arc<AuditRecord>),
    Backfill(Arc<Backfill>),
    Routing(Arc<Routing>),
    /// An image's name and its id.
    Image(Box<(String, String)>),
    Certificates(Arc<Certificates>),
}

impl Format for Snapshot {
    const NAME: &'static str = "snapshot";
}

/// Returns a digest that is equal on every replica at the same version, whatever its release's
/// wording, and whichever format it was stored in. It visits every record.
pub fn digest(state: &State) -> u64 {
    format::digest_of_meaning(&take(state))
}

/// The first record in which two states differ, as each has it. A record starts with the name of its
/// table. It visits every record.
pub fn difference(ours: &State, theirs: &State) -> Option<[String; 2]> {
    fn first<T: Serialize + Debug>(ours: &[T], theirs: &[T]) -> Option<[String; 2]> {
        let mut pairs = (0..ours.len().max(theirs.len())).map(|at| [ours.get(at), theirs.get(at)]);
        let meaning = format::digest_of_meaning;
        let pair = pairs.find(|[ours, theirs]| meaning(ours) != meaning(theirs))?;
        Some(pair.map(|it| it.map_or("nothing".to_owned(), |it| format!("{it:?}"))))
    }
    let [ours, theirs] = [ours, theirs].map(take);
    first(&ours.revisions, &theirs.revisions).or_else(|| first(&ours.records, &theirs.records))
}

/// Names a table whose indexes are not what a snapshot would rebuild, if there is one. Lookups may
/// hide a stale entry, so the simulator could not find one otherwise. It visits every record.
pub fn table_with_stale_index(state: &State) -> Option<&'static str> {
    let rebuilt = decode(&encode(state)).expect("a snapshot decodes");
    let tables = |state: &State| {
        [
            ("members", format!("{:?}", state.members)),
            ("workloads", format!("{:?}", state.workloads)),
            ("instances", format!("{:?}", state.instances)),
            ("errands", format!("{:?}", state.errands)),
            ("reservations", format!("{:?}", state.reservations)),
            ("ledger", format!("{:?}", state.ledger)),
            ("queue", format!("{:?}", state.queue)),
            ("namespaces", format!("{:?}", state.namespaces)),
            ("volumes", format!("{:?}", state.volumes)),
            ("addresses", format!("{:?}", state.addresses)),
            ("journal", format!("{:?}", state.journal)),
        ]
    };
    let mut pairs = tables(state).into_iter().zip(tables(&rebuilt));
    pairs.find(|(kept, rebuilt)| kept != rebuilt).map(|((table, _), _)| table)
}

/// Encodes the state at the level of its version floor. It visits every record.
pub fn encode(state: &State) -> Bytes {
    encode_at(state, state.level())
}

pub fn decode(bytes: &[u8]) -> Result<State, FormatError> {
    decode_at(bytes, Level::CURRENT)
}

pub(super) fn encode_at(state: &State, level: Level) -> Bytes {
    let encoded = take(state).encode_at(level);
    format::with_checksum(encoded.expect("only entries that the floor allows have made the state"))
}

/// Decodes a snapshot as a node of this level would.
pub(super) fn decode_at(bytes: &[u8], level: Level) -> Result<State, FormatError> {
    let Snapshot { revisions, records } = format::checked(bytes, level)?;
    let garbled = || FormatError::Garbled { format: Snapshot::NAME };
    let mut state = State::default();
    for record in records {
        restore(&mut state, record, &revisions).ok_or_else(garbled)?;
    }
    // A snapshot in a version that its own floor does not allow is refused, since the state could
    // not be written again.
    if bytes[0] > state.level().version() { Err(garbled()) } else { Ok(state) }
}

pub(crate) fn take(state: &State) -> Snapshot {
    let mut table = RevisionTable::default();
    let mut records = vec![SnapshotRecord::Head(Box::new(state.head))];
    for (hash, token) in state.api_tokens.records() {
        records.push(SnapshotRecord::ApiToken(hash, token.clone().into()));
    }
    for (hash, token) in state.join_tokens.records() {
        records.push(SnapshotRecord::JoinToken(hash, token.into()));
    }
    records.extend(state.members.records().cloned().map(SnapshotRecord::Member));
    for (node, version) in state.assignment_versions.records() {
        records.push(SnapshotRecord::AssignmentVersion(node, version));
    }
    for workload in state.workloads.iter() {
        records.push(SnapshotRecord::Workload(workload.pack(&mut table).into()));
    }
    for (key, instance) in state.instances.iter() {
        records.push(SnapshotRecord::Instance(key, instance.pack(&mut table).into()));
    }
    records.extend(state.reservations.records().cloned().map(SnapshotRecord::Reservation));
    records.extend(state.requests.iter().cloned().map(SnapshotRecord::Request));
    records.push(SnapshotRecord::Mix(state.mix.clone().into()));
    records.extend(state.queue.records().cloned().map(SnapshotRecord::Queued));
    for (name, quota) in state.namespaces.quotas() {
        records.push(SnapshotRecord::Quota(name.clone(), quota.clone()));
    }
    for (name, pool) in state.volumes.shared_pools() {
        records.push(SnapshotRecord::SharedPool(name.clone(), pool.clone().into()));
    }
    records.extend(state.volumes.records().cloned().map(SnapshotRecord::Volume));
    records.extend(
        state
            .journal
            .records()
            .map(|(version, subjects)| SnapshotRecord::Changed(version, subjects)),
    );
    records.extend(
        state.errands.iter().map(|errand| SnapshotRecord::Errand(errand.pack(&mut table).into())),
    );
    records.extend(state.endings.records().cloned().map(SnapshotRecord::Ending));
    records.extend(state.events.records().cloned().map(SnapshotRecord::Event));
    records.extend(
        state
            .volumes
            .erasures()
            .map(|(node, id, at)| SnapshotRecord::Erasure(node, id, at.clone().into())),
    );
    records.push(SnapshotRecord::Keyring(state.keyring.clone()));
    records.extend(state.secrets.records().cloned().map(SnapshotRecord::Secret));
    records.extend(state.audit.records().cloned().map(SnapshotRecord::Audit));
    records.push(SnapshotRecord::Backfill(state.backfill.clone()));
    records.push(SnapshotRecord::Routing(state.routing.clone()));
    let images = state.images.iter().map(|(name, id)| Box::new((name.clone(), id.clone())));
    records.extend(images.map(SnapshotRecord::Image));
    let certificates = Some(&state.certificates).filter(|it| it.is_used());
    records.extend(certificates.cloned().map(SnapshotRecord::Certificates));
    Snapshot { revisions: table.into_revisions(), records }
}

fn restore(state: &mut State, record: SnapshotRecord, revisions: &[Arc<Revision>]) -> Option<()> {
    match record {
        SnapshotRecord::Head(head) => state.head = *head,
        SnapshotRecord::ApiToken(hash, token) => state.api_tokens.insert(hash, *token),
        SnapshotRecord::Backfill(backfill) => state.backfill = backfill,
        SnapshotRecord::Routing(routing) => state.routing = routing,
        SnapshotRecord::Image(image) => state.images.insert(image.0, image.1),
        SnapshotRecord::Certificates(certificates) => state.certificates = certificates,
        SnapshotRecord::Keyring(keyring) => state.keyring = keyring,
        SnapshotRecord::Secret(secret) => state.secrets.insert(secret),
        SnapshotRecord::Audit(record) => state.audit.push(record),
        SnapshotRecord::JoinToken(hash, token) => state.join_tokens.insert(hash, *token),
        SnapshotRecord::Member(member) => state.members.insert(member),
        SnapshotRecord::AssignmentVersion(node, version) => {
            state.assignment_versions.insert(node, version);
        }
        SnapshotRecord::Workload(workload) => {
            workload::insert_workload(state, &workload.unpack(revisions)?)
        }
        SnapshotRecord::Instance(key, instance) => {
            monitor::restore_instance(state, key, instance.unpack(revisions)?)
        }
        SnapshotRecord::Reservation(reservation) => {
            reservation::restore_reservation(state, reservation)
        }
        SnapshotRecord::Request(remembered) => state.requests.insert(remembered),
        SnapshotRecord::Errand(errand) => state.errands.insert(errand.unpack(revisions)?),
        SnapshotRecord::Ending(ending) => state.endings.push(ending),
        SnapshotRecord::Event(event) => state.events.push(event),
        SnapshotRecord::Mix(mix) => state.mix = *mix,
        SnapshotRecord::Queued(queued) => state.queue.insert(queued),
        SnapshotRecord::Quota(name, quota) => state.namespaces.set_quota(name, quota),
        SnapshotRecord::SharedPool(name, pool) => state.volumes.put_shared_pool(name, *pool),
        SnapshotRecord::Volume(volume) => volume::insert_volume(state, volume),
        SnapshotRecord::Erasure(node, id, at) => state.volumes.add_erasure(node, id, *at),
        SnapshotRecord::Changed(version, subjects) => _ = state.journal.record(version, subjects),
    }
    Some(())
}

#[test]
fn every_released_record_is_read_and_written_back_with_its_checksum() {
    for released in format::fixtures::values(Snapshot::NAME) {
        let snapshot: Snapshot = format::checked(&released, Level::One).unwrap();
        let encoded = snapshot.encode_at(Level::One).unwrap();
        format::fixtures::check_value::<Snapshot>(&encoded, || ());
        assert_eq!(format::with_checksum(encoded), released);
    }
}
