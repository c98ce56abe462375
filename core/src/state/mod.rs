//! The replicated state. Applying an entry reads no clock and checks everything again, so every
//! replica reaches the same state, and a refused command changes nothing.
//!
//! The maps are persistent: a clone shares their memory and takes constant time. That is how reads,
//! snapshots and the leader's look-ahead get a state of their own.

mod bench;
mod changes;
mod command;
mod counts;
mod id_map;
mod requests;
mod revival;
mod snapshot;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use imbl::{OrdMap, Vector};
use serde::{Deserialize, Serialize};

pub use bench::Bench;
pub(crate) use changes::Changes;
pub(crate) use command::{Command, Entry, Origin};
pub use command::{Outcome, Refusal, RefusalKind};
pub(crate) use counts::recount;
pub(crate) use id_map::IdMap;
pub use requests::RequestRefusal;
pub use revival::{Revival, RevivalError};

use crate::access::{ApiTokens, Audit, TokenHash};
use crate::catalog::{Journal, Subject};
use crate::event::Events;
use crate::keys::Keyring;
use crate::membership::{JoinToken, Members, NodeId, Overlay, Settings};
use crate::monitor::{Ending, Errands, Instances};
use crate::namespace::Namespaces;
use crate::placement::{Ledger, Mix, Queue};
use crate::reservation::Reservations;
use crate::secret::Secrets;
use crate::time::{ClusterTime, WallTime};
use crate::volume::Volumes;
use crate::workload::{Addresses, Workloads};

crate::number! {
    /// A log index, as the version of what its entry wrote.
    Version(u64)
}

#[derive(Clone, Debug, Default)]
pub struct State {
    pub(crate) head: Head,
    pub(crate) api_tokens: ApiTokens,
    pub(crate) audit: Audit,
    pub(crate) backfill: Arc<crate::backfill::Backfill>,
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) secrets: Secrets,
    pub(crate) join_tokens: OrdMap<TokenHash, JoinToken>,
    pub(crate) members: Members,
    pub(crate) workloads: Workloads,
    pub(crate) instances: Instances,
    pub(crate) errands: Errands,
    pub(crate) endings: Vector<Arc<Ending>>,
    pub(crate) events: Events,
    pub(crate) reservations: Reservations,
    pub(crate) routing: Arc<crate::routing::Routing>,
    pub(crate) ledger: Ledger,
    pub(crate) mix: Mix,
    pub(crate) queue: Queue,
    pub(crate) namespaces: Namespaces,
    pub(crate) volumes: Volumes,
    pub(crate) addresses: Addresses,
    pub(crate) journal: Journal,
    /// The last entry that changed each node's assignments.
    pub(crate) assignment_versions: IdMap<NodeId, Version>,
    pub(crate) requests: requests::Requests,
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
    /// Until then, a lease of the incarnation before may be in force.
    pub no_lease_before: ClusterTime,
    pub rotation_asked: bool,
    pub directory_version: Version,
    pub directory_last_node: NodeId,
    /// The journal has every change after this.
    pub journal_floor: Version,
    pub last_node: u64,
    pub last_slice: Option<u32>,
    pub last_workload: u64,
    pub last_reservation: u64,
    pub last_epoch: u64,
    pub last_orchestration: u64,
}

impl State {
    /// The index of the last applied entry.
    pub fn version(&self) -> Version {
        self.head.version
    }

    pub fn time(&self) -> ClusterTime {
        self.head.time
    }

    /// A cluster time by the wall clock of the last entry's leader, for display.
    pub fn wall_time_of(&self, time: ClusterTime) -> WallTime {
        let millis = |span: std::time::Duration| span.as_millis() as i64;
        let ahead = millis(time.since(self.head.time)) - millis(self.head.time.since(time));
        WallTime(self.head.wall.0.saturating_add(ahead))
    }

    pub fn settings(&self) -> Settings {
        self.head.settings
    }

    /// Applies the next entry, which was written in `term`.
    pub(crate) fn apply(
        &mut self,
        term: u64,
        entry: &Entry,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        self.skip(term);
        self.head.time = self.head.time.max(entry.time);
        self.head.wall = entry.wall;
        if let Some(first) = entry.origin.and_then(|origin| self.requests.recall(origin)) {
            return first;
        }

        let (placements, nodes, told) =
            (changes.placements.len(), changes.nodes.len(), changes.told.len());
        let result = self.execute(&entry.command, changes);
        if result.is_ok() {
            self.follow_routing(nodes, changes);
        }
        let placed_on = changes.placements[placements..].iter().map(|(node, _)| node);
        for &node in placed_on.chain(&changes.nodes[nodes..]).chain(&changes.told[told..]) {
            self.assignment_versions.insert(node, self.head.version);
        }
        let mut subjects = std::mem::take(&mut changes.subjects);
        subjects.extend(changes.nodes[nodes..].iter().copied().map(Subject::Node));
        subjects.sort_unstable();
        subjects.dedup();
        subjects.shrink_to_fit();
        if let Some(forgotten) = self.journal.record(self.head.version, subjects) {
            self.head.journal_floor = forgotten;
        }
        entry.deed.iter().for_each(|deed| self.record_deed(deed, &result));
        if let Some(origin) = entry.origin {
            self.requests.remember(origin, &self.head, result.clone());
        }
        result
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
}
