//! A backfill's roster and plan, and the steps that advance it.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_base::identity::hex;
use berth_core::model::{Found, FullName, NodeId, PlanPhase, Signable, Signed};
use berth_core::state::backfill::{Action, Finding, Plan, Statement};
use berth_core::state::{State, backfill};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Backfill {
    /// The summary of the latest plan, whether or not that is still open.
    #[serde(flatten)]
    pub summary: Option<BackfillSummary>,
    pub roster: Option<Roster>,
    /// Every record that there is now, as `NAMESPACE/NAME`.
    pub unclaimed: Vec<String>,
    pub last_step: Option<SignedStep>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BackfillSummary {
    pub id: String,
    pub phase: String,
    pub roster_revision: u64,
    pub records: Vec<BackfillRecord>,
    /// The SHA-256 of each node's report.
    pub report_hashes: BTreeMap<String, String>,
    /// The records that were found nowhere, or have not been found so far.
    pub unowned: Vec<String>,
    pub unreported: Vec<String>,
    /// The nodes that have yet to take something over.
    pub awaited: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BackfillRecord {
    pub namespace: String,
    pub name: String,
    pub revision: u32,
    pub acquisition: Option<u64>,
    /// The record is `found`, `adopted`, `unowned`, or `returned` by an abort.
    pub state: String,
    pub installations: Vec<Installation>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Installation {
    pub node: String,
    pub region: String,
    pub pid: Option<u32>,
    pub container: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Roster {
    pub revision: u64,
    pub home_region: String,
    pub floor_digest: String,
    /// Each node's name, with its region.
    pub nodes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "step", rename_all = "snake_case", deny_unknown_fields)]
pub enum Step {
    Publish { home_region: String },
    Collect { id: String },
    Adopt { id: String },
    Done { id: String },
    Abort { id: String },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Draft {
    /// The bytes to sign, in base64. `None` if the step has been taken already.
    pub statement: Option<String>,
    /// The public half of the key that must sign them, in base64.
    pub root_key: String,
    pub after: Backfill,
}

/// A drafted statement and the root key's signature of it, both in base64.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignedStep {
    pub statement: String,
    pub signature: String,
}

impl From<Step> for Action {
    fn from(step: Step) -> Self {
        match step {
            Step::Publish { home_region } => Self::Publish { home_region },
            Step::Collect { id } => Self::Collect(id),
            Step::Adopt { id } => Self::Adopt(id),
            Step::Done { id } => Self::Done(id),
            Step::Abort { id } => Self::Abort(id),
        }
    }
}

impl SignedStep {
    pub(crate) fn new(step: &Signed<Statement>) -> Self {
        Self {
            statement: BASE64_STANDARD.encode(step.body.message()),
            signature: BASE64_STANDARD.encode(&step.signature),
        }
    }

    pub fn decode(&self) -> Option<Signed<Statement>> {
        let body = Statement::from_message(&BASE64_STANDARD.decode(&self.statement).ok()?)?;
        let signature =
            BASE64_STANDARD.decode(&self.signature).ok().filter(|bytes| bytes.len() == 64)?;
        Some(Signed { body, signature: signature.into() })
    }
}

impl Backfill {
    pub fn new(state: &State) -> Self {
        let table = state.backfill();
        Self {
            summary: table.plan().map(|plan| BackfillSummary::new(state, plan)),
            roster: table.roster().map(|roster| Roster {
                revision: roster.revision.0,
                home_region: roster.home_region.clone(),
                floor_digest: hex(&roster.floor_digest),
                nodes: roster
                    .nodes
                    .iter()
                    .map(|it| (it.name.to_string(), it.region.clone()))
                    .collect(),
            }),
            unclaimed: berth_core::rules::backfill::unclaimed(state)
                .iter()
                .map(|record| record.name.to_string())
                .collect(),
            last_step: table.last_step().map(SignedStep::new),
        }
    }
}

impl BackfillSummary {
    pub fn new(state: &State, plan: &Plan) -> Self {
        let name = |node| plan.node_name(node).to_string();
        let is_owner = |node, record| {
            plan.owners.as_ref().and_then(|all| all.get(record)).is_none_or(|it| it.contains(&node))
        };
        let findings =
            Vec::from_iter(plan.findings().filter(|&(node, one)| is_owner(node, &one.record)));
        let mut installed = BTreeMap::<&FullName, Vec<_>>::new();
        for &(node, Finding { record, seen, .. }) in &findings {
            installed
                .entry(record)
                .or_default()
                .extend(seen.found.as_ref().map(|it| Installation::new(plan, node, it)));
        }
        let records = plan.records.iter().map(|one| {
            BackfillRecord::new(plan, one, installed.remove(&one.name).unwrap_or_default())
        });
        let records = Vec::from_iter(records);
        let unowned = records.iter().filter(|record| record.state == "unowned");
        let troubles = plan.reports.iter().filter_map(|(&node, it)| {
            Some(format!("{}: {}", name(node), it.body.findings.as_ref().err()?))
        });
        let doubts = findings.iter().filter_map(|&(node, it)| {
            Some(format!("{} on {}: {}", it.record, name(node), it.seen.warning.as_ref()?))
        });
        let blind = plan.records.iter().filter(|it| {
            plan.phase == PlanPhase::Collecting
                && state.workloads.named(&it.name).is_some_and(|it| !it.spec().is_findable())
        });
        let blind = blind.map(|it| {
            format!(
                "{} has no `pidfile`, `container_name` or `status`, so it cannot be found",
                it.name
            )
        });
        Self {
            id: plan.id.clone(),
            phase: plan.phase.to_string(),
            roster_revision: plan.roster.revision.0,
            report_hashes: plan
                .reports
                .iter()
                .map(|(&node, it)| (name(node), hex(&it.hash())))
                .collect(),
            unowned: unowned.map(|it| format!("{}/{}", it.namespace, it.name)).collect(),
            unreported: berth_core::rules::backfill::unreported(state, plan)
                .into_iter()
                .map(name)
                .collect(),
            awaited: plan.awaited_nodes().into_iter().map(name).collect(),
            warnings: BTreeSet::from_iter(troubles.chain(doubts).chain(blind))
                .into_iter()
                .collect(),
            records,
        }
    }
}

impl BackfillRecord {
    fn new(
        plan: &Plan,
        record: &backfill::BackfillRecord,
        installations: Vec<Installation>,
    ) -> Self {
        let state = match plan.owners {
            _ if installations.is_empty() => "unowned",
            _ if plan.returned.contains(&record.name) => "returned",
            Some(_) => "adopted",
            None => "found",
        };
        Self {
            namespace: record.name.namespace.to_string(),
            name: record.name.name.to_string(),
            revision: record.revision,
            acquisition: record.acquisition.map(|index| index.0),
            state: state.to_owned(),
            installations,
        }
    }
}

impl Installation {
    fn new(plan: &Plan, node: NodeId, found: &Found) -> Self {
        let (pid, container) = match found {
            &Found::Process { pid, .. } => (Some(pid), None),
            Found::Container(id) => (None, Some(id.clone())),
            Found::Script => (None, None),
        };
        let region = plan.roster.node(node).map(|it| it.region.clone()).unwrap_or_default();
        Self { node: plan.node_name(node).to_string(), region, pid, container }
    }
}
