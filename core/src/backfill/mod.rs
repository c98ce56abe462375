//! Backfill: taking over services that already run, without restarting them.
//!
//! An unclaimed *record* is a workload that nothing starts. A *plan* freezes the records, every node
//! takes a *census* of them, and adoption turns each finding into a grant that names what was found.
//! The operator's root key signs each step, and a node's own key its report.

mod adoption;
mod census;
mod finders;
mod records;
mod refusal;
mod roster;
mod signed;
mod steps;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

pub(crate) use census::Summons;
pub use census::{Census, Finding, Found, Founds, Inquiry, Seen};
pub use finders::{Adoption, Finder, Method, Search};
use records::MAX_RECORDS;
pub use records::{Record, Unclaimed};
pub use refusal::{BackfillRefusal, Unadoptable};
pub use roster::{Roster, RosterNode};
pub use signed::{Hash, Signable, Signed, verifying_key};
pub use steps::{Action, Statement};

use crate::membership::NodeId;
use crate::monitor::Epoch;
use crate::name::FullName;
use crate::state::{Changes, Outcome, Refusal, State, Version};
use crate::workload::Group;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BackfillChange {
    /// Writes the group as unclaimed records.
    Record(Group),
    Step(Box<Signed<Statement>>),
    /// Makes an adopted workload a record again, and leaves it running.
    Release(FullName),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Backfill {
    /// The entry of the last step. The next must name it.
    pub revision: Version,
    pub last_step: Option<Signed<Statement>>,
    pub roster: Option<Arc<Roster>>,
    /// The latest, open or not.
    pub plan: Option<Plan>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub id: String,
    /// The entry that opened it, which tells it from any other of the same id.
    pub opened: Version,
    pub phase: Phase,
    pub roster: Arc<Roster>,
    /// In the order of their names.
    pub records: Arc<[Record]>,
    searches: Arc<[Search]>,
    /// Each node's latest.
    #[serde(deserialize_with = "crate::format::collect")]
    pub reports: OrdMap<NodeId, Arc<Signed<Census>>>,
    /// Who had no valid report when collecting ended.
    missed: Arc<[NodeId]>,
    /// The nodes of each adopted record, by slot. `None` until `adopt`.
    pub owners: Option<Arc<BTreeMap<FullName, Vec<NodeId>>>>,
    /// The grants that their nodes have yet to take over.
    #[serde(deserialize_with = "crate::format::collect")]
    awaited: OrdSet<(NodeId, Epoch)>,
    /// The adopted records that an abort left unclaimed.
    pub returned: Arc<BTreeSet<FullName>>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    Collecting,
    Adopting,
    Done,
    Aborted,
}

impl Plan {
    pub fn is_open(&self) -> bool {
        self.phase < Phase::Done
    }

    pub fn has(&self, name: &FullName) -> bool {
        self.records.binary_search_by_key(&name, |record| &record.name).is_ok()
    }

    /// The nodes that have yet to take something over.
    pub fn awaited_nodes(&self) -> BTreeSet<NodeId> {
        self.awaited.iter().map(|&(node, _)| node).collect()
    }
}

impl State {
    pub fn backfill(&self) -> &Backfill {
        &self.backfill
    }

    pub(crate) fn execute_backfill(
        &mut self,
        change: &BackfillChange,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        self.atomically(changes, |state, changes| match change {
            BackfillChange::Record(group) => state.record_unclaimed(group, changes),
            BackfillChange::Step(step) => state.take_signed(step, changes).map(|()| Outcome::Done),
            BackfillChange::Release(name) => {
                state.release(&state.workload_name(name), changes).map(|()| Outcome::Done)
            }
        })
    }

    fn open_plan(&self) -> Option<&Plan> {
        self.backfill.plan.as_ref().filter(|plan| plan.is_open())
    }

    fn plan_mut(&mut self) -> &mut Plan {
        Arc::make_mut(&mut self.backfill).plan.as_mut().expect("the command checked the plan")
    }
}
