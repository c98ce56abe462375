//! The state as bytes. A snapshot holds records only; the ledger and every index are rebuilt.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::requests::Remembered;
use super::{Changes, Head, State, Version};
use crate::access::{ApiToken, AuditRecord, TokenHash};
use crate::catalog::Subject;
use crate::event::Event;
use crate::format::{Format, FormatError, digest};
use crate::keys::Keyring;
use crate::membership::{JoinToken, Member, NodeId};
use crate::monitor::{Ending, Errand, Instance, InstanceKey};
use crate::name::Name;
use crate::namespace::Quota;
use crate::placement::{Mix, Queued};
use crate::reservation::Reservation;
use crate::secret::Secret;
use crate::volume::{Location, Pool, Volume, VolumeId};
use crate::workload::{Revision, RevisionIndex, RevisionTable, Workload};

#[derive(Serialize, Deserialize)]
struct Snapshot {
    revisions: Vec<Arc<Revision>>,
    records: Vec<Record>,
    /// Of both. Records are trusted to agree with each other, so damage must not pass for data.
    digest: u64,
}

impl Format for Snapshot {
    const NAME: &'static str = "snapshot";
    const VERSION: u8 = 1;
}

/// Most records are small, so the large ones are boxed.
#[derive(Serialize, Deserialize)]
enum Record {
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
    SharedPool(Name, Pool),
    Volume(Arc<Volume>),
    Changed(Version, Vec<Subject>),
    Errand(Box<Errand<RevisionIndex>>),
    Ending(Arc<Ending>),
    Event(Arc<Event>),
    Erasure(NodeId, VolumeId, Location),
    Keyring(Arc<Keyring>),
    Secret(Arc<Secret>),
    Audit(Arc<AuditRecord>),
    Backfill(Arc<crate::backfill::Backfill>),
    Routing(Arc<crate::routing::Routing>),
}

impl State {
    /// Equal on every replica at the same version. It visits every record.
    pub fn digest(&self) -> u64 {
        self.snapshot().digest
    }

    /// A table whose indexes are not what a snapshot would rebuild. Lookups may hide a stale
    /// entry, so the simulator could not find one otherwise. It visits every record.
    pub fn table_with_stale_index(&self) -> Option<&'static str> {
        let rebuilt = Self::decode(&self.encode()).expect("a snapshot decodes");
        let tables = |state: &Self| {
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
        let mut pairs = tables(self).into_iter().zip(tables(&rebuilt));
        pairs.find(|(kept, rebuilt)| kept != rebuilt).map(|((table, _), _)| table)
    }

    /// It visits every record.
    pub fn encode(&self) -> Bytes {
        self.snapshot().encode()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        let Snapshot { revisions, records, digest: expected } = Snapshot::decode(bytes)?;
        let garbled = || FormatError::Garbled { format: Snapshot::NAME };
        if digest(&(&revisions, &records)) != expected {
            return Err(garbled());
        }
        let mut state = State::default();
        for record in records {
            state.restore(record, &revisions).ok_or_else(garbled)?;
        }
        Ok(state)
    }

    fn snapshot(&self) -> Snapshot {
        let mut table = RevisionTable::default();
        let mut records = vec![Record::Head(Box::new(self.head))];
        records.extend(
            self.api_tokens.iter().map(|(&hash, it)| Record::ApiToken(hash, it.clone().into())),
        );
        for (&hash, &token) in &self.join_tokens {
            records.push(Record::JoinToken(hash, token.into()));
        }
        records.extend(self.members.records().cloned().map(Record::Member));
        for (node, &version) in self.assignment_versions.iter() {
            records.push(Record::AssignmentVersion(node, version));
        }
        for workload in self.workloads() {
            records.push(Record::Workload(workload.pack(&mut table).into()));
        }
        for (key, instance) in self.instances() {
            records.push(Record::Instance(key, instance.pack(&mut table).into()));
        }
        records.extend(self.reservations.records().cloned().map(Record::Reservation));
        records.extend(self.requests.iter().cloned().map(Record::Request));
        records.push(Record::Mix(self.mix.clone().into()));
        records.extend(self.queue.records().cloned().map(Record::Queued));
        records.extend(
            self.namespaces
                .quotas
                .clone()
                .into_iter()
                .map(|(name, quota)| Record::Quota(name, quota)),
        );
        records.extend(
            self.volumes
                .shared_pools
                .clone()
                .into_iter()
                .map(|(name, pool)| Record::SharedPool(name, pool)),
        );
        records.extend(self.volumes.by_id.values().cloned().map(Record::Volume));
        records.extend(
            self.journal.records().map(|(version, subjects)| Record::Changed(version, subjects)),
        );
        records.extend(self.errands().map(|errand| Record::Errand(errand.pack(&mut table).into())));
        records.extend(self.endings.iter().cloned().map(Record::Ending));
        records.extend(self.events.0.iter().cloned().map(Record::Event));
        records.extend(self.erasures().map(|(node, id, at)| Record::Erasure(node, id, at.clone())));
        records.push(Record::Keyring(self.keyring.clone()));
        records.extend(self.secrets.values().cloned().map(Record::Secret));
        records.extend(self.audit.iter().cloned().map(Record::Audit));
        records.push(Record::Backfill(self.backfill.clone()));
        records.push(Record::Routing(self.routing.clone()));
        let revisions = table.into_revisions();
        Snapshot { digest: digest(&(&revisions, &records)), revisions, records }
    }

    fn restore(&mut self, record: Record, revisions: &[Arc<Revision>]) -> Option<()> {
        match record {
            Record::Head(head) => self.head = *head,
            Record::ApiToken(hash, token) => drop(self.api_tokens.insert(hash, *token)),
            Record::Backfill(backfill) => self.backfill = backfill,
            Record::Routing(routing) => self.routing = routing,
            Record::Keyring(keyring) => self.keyring = keyring,
            Record::Secret(secret) => drop(self.secrets.insert(secret.name.clone(), secret)),
            Record::Audit(record) => self.audit.push_back(record),
            Record::JoinToken(hash, token) => drop(self.join_tokens.insert(hash, *token)),
            Record::Member(member) => self.members.insert(member),
            Record::AssignmentVersion(node, version) => {
                self.assignment_versions.insert(node, version);
            }
            Record::Workload(workload) => self.insert_workload(&workload.unpack(revisions)?),
            Record::Instance(key, instance) => {
                let instance = instance.unpack(revisions)?;
                self.edit_instance(key, &mut Changes::default(), |slot| *slot = instance);
            }
            Record::Reservation(reservation) => self.restore_reservation(reservation),
            Record::Request(remembered) => self.requests.insert(remembered),
            Record::Errand(errand) => self.errands.insert(errand.unpack(revisions)?),
            Record::Ending(ending) => self.endings.push_back(ending),
            Record::Event(event) => self.events.0.push_back(event),
            Record::Mix(mix) => self.mix = *mix,
            Record::Queued(queued) => self.queue.insert(queued),
            Record::Quota(name, quota) => _ = self.namespaces.quotas.insert(name, quota),
            Record::SharedPool(name, pool) => _ = self.volumes.shared_pools.insert(name, pool),
            Record::Volume(volume) => self.insert_volume(volume),
            Record::Erasure(node, id, at) => _ = self.volumes.erasures.insert((node, id), at),
            Record::Changed(version, subjects) => _ = self.journal.record(version, subjects),
        }
        Some(())
    }
}
