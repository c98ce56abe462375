//! The backfill's table: its roster, its latest plan, and the last signed step.

mod census;
mod records;
mod roster;
mod statement;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

pub use census::{Census, Finding};
pub use records::{BackfillRecord, Unclaimed};
pub(crate) use roster::REGION_LABEL;
pub use roster::{Roster, RosterNode};
pub use statement::{Action, Statement};

use crate::model::spec::Search;
use crate::model::{Epoch, FullName, NodeId, NodeName, PlanPhase, Signed, Version};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Backfill {
    revision: Version,
    last_step: Option<Signed<Statement>>,
    roster: Option<Arc<Roster>>,

    plan: Option<Plan>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub id: String,
    /// The entry that opened the plan, which tells it from any other of the same id.
    pub opened: Version,
    pub phase: PlanPhase,
    pub roster: Arc<Roster>,
    /// The records that the plan has frozen, in the order of their names.
    pub records: Arc<[BackfillRecord]>,
    pub(crate) searches: Arc<[Search]>,
    /// Each node's latest report.
    #[serde(deserialize_with = "crate::format::collect")]
    pub reports: OrdMap<NodeId, Arc<Signed<Census>>>,
    /// The nodes that had no valid report when collecting ended.
    pub(crate) missed: Arc<[NodeId]>,
    /// The nodes of each adopted record, by slot. This is `None` until `adopt`.
    pub owners: Option<Arc<BTreeMap<FullName, Vec<NodeId>>>>,
    /// The grants that their nodes have yet to take over.
    #[serde(deserialize_with = "crate::format::collect")]
    pub(crate) awaited: OrdSet<(NodeId, Epoch)>,
    /// The adopted records that an abort left unclaimed.
    pub returned: Arc<BTreeSet<FullName>>,
}

impl Plan {
    pub fn is_open(&self) -> bool {
        self.phase < PlanPhase::Done
    }

    pub fn has(&self, name: &FullName) -> bool {
        self.records.binary_search_by_key(&name, |record| &record.name).is_ok()
    }

    /// The nodes that have yet to take something over.
    pub fn awaited_nodes(&self) -> BTreeSet<NodeId> {
        self.awaited.iter().map(|&(node, _)| node).collect()
    }

    /// The node's name as the roster has it. Panics for a node that is not on the roster.
    pub fn node_name(&self, node: NodeId) -> NodeName {
        self.roster.node(node).expect("only the roster's nodes report").name.clone()
    }
}

impl Backfill {
    /// The entry of the last step. The next step must name it, so that a signature cannot be used
    /// twice.
    pub fn revision(&self) -> Version {
        self.revision
    }

    pub fn last_step(&self) -> Option<&Signed<Statement>> {
        self.last_step.as_ref()
    }

    pub fn roster(&self) -> Option<&Arc<Roster>> {
        self.roster.as_ref()
    }

    /// The latest plan, open or not.
    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref()
    }

    pub(super) fn plan_mut(&mut self) -> Option<&mut Plan> {
        self.plan.as_mut()
    }

    pub(crate) fn record_step(&mut self, step: Signed<Statement>, entry: Version) {
        (self.revision, self.last_step) = (entry, Some(step));
    }

    pub(crate) fn publish(&mut self, roster: Roster) {
        self.roster = Some(Arc::new(roster));
    }

    pub(crate) fn open(&mut self, plan: Plan) {
        self.plan = Some(plan);
    }
}
