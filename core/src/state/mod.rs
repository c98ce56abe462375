//! The replicated state: one table for each subject, and a few single values.
//!
//! A table owns its records and its indexes, and keeps them behind private fields. It decides
//! nothing: the `rules` say what a command does to it.
//!
//! The maps are persistent: a clone shares their memory and takes constant time. That is how reads,
//! snapshots and the leader's look-ahead get a state of their own.

pub mod backfill;
pub mod certificates;
pub mod routing;

mod addresses;
mod api_tokens;
mod assignment_versions;
mod audit;
mod changes;
mod counts;
mod endings;
mod errands;
mod events;
mod id_map;
mod images;
mod instances;
mod join_tokens;
mod journal;
mod keyring;
mod ledger;
mod list;
mod members;
mod mix;
mod namespaces;
mod outcome;
mod queue;
mod requests;
mod reservations;
mod secrets;
#[cfg(test)]
mod tests;
mod volumes;
mod workloads;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use api_tokens::{ApiToken, ApiTokens};
pub(crate) use audit::Deed;
pub use audit::{Audit, AuditRecord};
#[cfg(test)]
pub(crate) use audit::{DENIALS_PER_MINUTE, MAX_AUDIT_RECORDS, MAX_DENIALS};
pub(crate) use changes::Changes;
pub(crate) use counts::recount;
pub use endings::{Ending, Endings, MAX_ENDED_ORCHESTRATIONS, Verdict};
pub use errands::{Errand, Errands, Purpose};
pub use events::{Event, Events, MAX_EVENTS, Object, Reason};
pub use images::Images;
pub use instances::{
    Activity, Blame, Condition, FIRST_STANDBY_SLOT, FailedAt, Failure, Hint, Instance, InstanceKey,
    Instances, Orders, Phase, Placement, ResourceCondition, ResourceState, Trouble,
};
pub(crate) use instances::{Progress, kill_margin, node_of};
pub use join_tokens::{JoinToken, JoinTokens, join_token_id};
pub use journal::{MAX_JOURNAL_SUBJECTS, Subject, VersionGone};
pub use keyring::{KeyHolder, Keyring, NewRoot, Succession};
pub use ledger::{Account, Ledger};
pub(crate) use ledger::{Claim, MAX_INSTANCES_PER_NODE, Room};
pub use list::{DEFAULT_PAGE, Filter, LabelTest, Listed, MAX_PAGE, Page, Paged, SHARDS, shard};
pub use members::{Maintenance, Member, Members, Mode, NodeKeys};
pub(crate) use mix::{DemandShape, Mix};
pub use namespaces::Namespaces;
pub use outcome::{Admitted, Move, Outcome, Revised};
pub(crate) use queue::Rank;
pub use queue::{Queue, Queued};
pub use requests::Requests;
pub(crate) use requests::{Origin, Remembered};
pub(crate) use reservations::Hold;
pub use reservations::{Lifetime, Reservation, Reservations};
pub use secrets::{MAX_SECRET_BYTES, Secret, SecretVersion, Secrets};
pub use volumes::{
    Attachment, ImageData, Location, MIRROR_DATA, MIRROR_MOUNT, Mirror, NewVolume, PoolChoice,
    Remark, Standing, Transfer, TransferPart, TransferStage, Volume, VolumeDirectory, VolumeKind,
    Volumes,
};
#[cfg(test)]
pub(crate) use workloads::MAX_REVISIONS;
pub use workloads::{
    Before, Cause, Goal, Life, Membership, Monitor, Orchestration, Revision, Run, RunResult,
    StopCause, SyncCopy, Workload, Workloads,
};
pub(crate) use workloads::{MAX_RUNS, RevisionIndex, RevisionTable};

use crate::format::Level;
use crate::model::refusal::Refusal;
use crate::model::spec::Spec;
use crate::model::{
    ClusterTime, FullName, NodeId, Overlay, Settings, Version, WallTime, WorkloadId,
};
use addresses::Addresses;
use assignment_versions::AssignmentVersions;
use backfill::{Backfill, Plan};
use certificates::Certificates;
use id_map::IdMap;
use journal::Journal;
use list::resolve;
use routing::Routing;

#[derive(Clone, Debug, Default)]
pub struct State {
    pub(crate) head: Head,
    pub api_tokens: ApiTokens,
    pub audit: Audit,
    pub(crate) backfill: Arc<Backfill>,
    pub(crate) keyring: Arc<Keyring>,
    pub secrets: Secrets,
    pub images: Images,
    pub join_tokens: JoinTokens,
    pub members: Members,
    pub workloads: Workloads,
    pub instances: Instances,
    pub errands: Errands,
    pub endings: Endings,
    pub events: Events,
    pub reservations: Reservations,
    pub routing: Arc<Routing>,
    pub certificates: Arc<Certificates>,
    pub ledger: Ledger,
    pub(crate) mix: Mix,
    pub queue: Queue,
    pub namespaces: Namespaces,
    pub volumes: Volumes,
    pub(crate) addresses: Addresses,
    pub(crate) journal: Journal,

    pub(crate) assignment_versions: AssignmentVersions,
    pub requests: Requests,
}

/// The state's single values.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Head {
    pub version: Version,
    pub term: u64,
    pub time: ClusterTime,
    pub wall: WallTime,
    pub settings: Settings,
    pub overlay: Overlay,
    pub root_key: [u8; 32],
    pub floor: u32,
    pub incarnation: Version,
    /// No lease is granted before this time, since one of the previous incarnation may be in force
    /// until then.
    pub no_lease_before: ClusterTime,
    pub rotation_asked: bool,
    pub directory_version: Version,
    pub directory_last_node: NodeId,
    /// The journal has every change after this version.
    pub journal_begins_after: Version,
    pub last_node: u64,
    pub last_slice: Option<u32>,
    pub last_workload: u64,
    pub last_reservation: u64,
    pub last_epoch: u64,
    pub last_orchestration: u64,
    /// The last entry that changed which addresses the members have.
    pub addresses_version: Version,
}

impl State {
    /// The index of the last applied entry.
    pub fn version(&self) -> Version {
        self.head.version
    }

    pub fn time(&self) -> ClusterTime {
        self.head.time
    }

    /// Converts a cluster time for display, by the wall clock of the last entry's leader.
    pub fn wall_time_of(&self, time: ClusterTime) -> WallTime {
        let millis = |span: std::time::Duration| span.as_millis() as i64;
        let ahead = millis(time.since(self.head.time)) - millis(self.head.time.since(time));
        WallTime(self.head.wall.0.saturating_add(ahead))
    }

    pub fn settings(&self) -> Settings {
        self.head.settings
    }

    /// Passes an entry that has no command, such as a new leader's first.
    pub(crate) fn skip(&mut self, term: u64) {
        self.head.version.0 += 1;
        self.head.term = term;
    }

    /// Runs a command of several steps, and keeps none of them if one is refused.
    pub(crate) fn atomically<T>(
        &mut self,
        changes: &mut Changes,
        steps: impl FnOnce(&mut State, &mut Changes) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let (mut trial, mut made) = (self.clone(), Changes::default());
        let value = steps(&mut trial, &mut made)?;
        *self = trial;
        changes.append(made);
        Ok(value)
    }

    pub fn backfill(&self) -> &Backfill {
        &self.backfill
    }

    pub(crate) fn backfill_mut(&mut self) -> &mut Backfill {
        Arc::make_mut(&mut self.backfill)
    }

    pub(crate) fn open_plan(&self) -> Option<&Plan> {
        self.backfill.plan().filter(|plan| plan.is_open())
    }

    pub(crate) fn plan_mut(&mut self) -> &mut Plan {
        self.backfill_mut().plan_mut().expect("the command checked the plan")
    }

    /// The workload that a user means, who may have given its id in the place of its name.
    pub fn workload_name(&self, given: &FullName) -> FullName {
        let taken = self.workloads.named(given).is_some()
            || self.queue.of_workload(given).is_some()
            || self.reservations.of_workload(given).is_some();
        resolve(given, taken, |id| Some(self.workloads.get(WorkloadId(id))?.revision.full_name()))
    }

    pub fn keyring(&self) -> &Keyring {
        &self.keyring
    }

    /// The public half of the operator's signing key.
    pub fn root_key(&self) -> [u8; 32] {
        self.keyring.succession.as_ref().map_or(self.head.root_key, |it| it.root_key)
    }

    /// The root key that the cluster was founded with, which tells it from another.
    pub fn first_root_key(&self) -> [u8; 32] {
        self.head.root_key
    }

    pub fn overlay(&self) -> Overlay {
        self.head.overlay
    }

    pub fn floor(&self) -> u32 {
        self.head.floor
    }

    /// The newest level that the floor allows anything to be written at.
    pub fn level(&self) -> Level {
        Level::at_most(self.head.floor)
    }

    /// Whether the node has been removed. This is false for an id that the state has yet to hear
    /// of.
    pub fn is_removed(&self, node: NodeId) -> bool {
        self.members.get(node).map_or(node.0 <= self.head.last_node, |member| member.removed)
    }

    pub(crate) fn lifetime(&self, ttl: Duration) -> Lifetime {
        Lifetime { version: self.head.version, expires_at: self.head.time + ttl }
    }

    pub(crate) fn routing_mut(&mut self) -> &mut Routing {
        Arc::make_mut(&mut self.routing)
    }

    pub(crate) fn certificates_mut(&mut self) -> &mut Certificates {
        Arc::make_mut(&mut self.certificates)
    }

    /// The first version of this incarnation, and 0 for a cluster that was never revived.
    pub fn incarnation(&self) -> Version {
        self.head.incarnation
    }

    /// The spec of a workload that exists or is reserved.
    pub(crate) fn declared_spec(&self, name: &FullName) -> Option<&Spec> {
        let reserved = || {
            self.reservations
                .of_workload(name)?
                .group
                .specs
                .iter()
                .find(|spec| spec.name == name.name)
        };
        self.workloads.live(name).ok().map(Workload::spec).or_else(reserved)
    }
}
