//! The nodes' reports. A node looks again for as long as a plan collects, and reports each change, so
//! what is adopted was seen a moment before.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BackfillRefusal, Method, Phase, Plan, Search, Signable, Signed};
use crate::agent::cut;
use crate::format::{Format, digest};
use crate::lease::LeaseId;
use crate::membership::NodeId;
use crate::name::FullName;
use crate::state::{Changes, Refusal, State, Version};

/// What tells one running thing from any other, now or later.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Found {
    /// `started` is in clock ticks since the boot with the id `boot`.
    Process { pid: u32, started: u64, boot: u128 },
    /// By its id.
    Container(String),
    /// Only its status command can tell.
    Script,
}

/// By the index of the resource.
pub type Founds = BTreeMap<u8, Found>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    /// `None` if something runs that may or may not be it.
    pub found: Option<Found>,
    pub warning: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub record: FullName,
    pub resource: u8,
    pub seen: Seen,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Census {
    /// The entry that opened the plan.
    pub plan: Version,
    /// It holds only as long as this lease.
    pub lease: LeaseId,
    /// From 1, for each node and plan.
    pub serial: u32,
    /// In the order of the searches, or why the node could not look.
    pub findings: Result<Vec<Finding>, String>,
}

impl Format for Census {
    const NAME: &'static str = "berth census";
    const VERSION: u8 = 1;
}

impl Signable for Census {}

/// What a node is told while a plan collects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Summons {
    pub plan: Version,
    searches: Arc<[Search]>,
    /// The serial and the gist of its last report.
    reported: Option<(u32, u64)>,
}

/// One census, for a shell to take.
#[derive(Clone, Debug)]
pub struct Inquiry {
    pub searches: Arc<[Search]>,
    form: Census,
}

impl Census {
    fn gist(&self) -> u64 {
        digest(&(self.lease, &self.findings))
    }
}

impl Summons {
    pub fn inquiry(&self, lease: LeaseId) -> Inquiry {
        let serial = self.reported.map_or(1, |(serial, _)| serial.saturating_add(1));
        Inquiry {
            searches: self.searches.clone(),
            form: Census { plan: self.plan, lease, serial, findings: Ok(Vec::new()) },
        }
    }

    pub fn is_news(&self, census: &Census) -> bool {
        census.plan == self.plan && self.reported.is_none_or(|(_, gist)| gist != census.gist())
    }
}

impl Inquiry {
    /// From what each search saw, in their order.
    pub fn answer(&self, seen: Result<Vec<Option<Seen>>, String>) -> Census {
        let finding = |(search, seen): (&Search, Option<Seen>)| {
            let Seen { found, warning } = seen?;
            let seen = Seen { found, warning: warning.as_deref().map(cut) };
            Some(Finding { record: search.record.clone(), resource: search.resource, seen })
        };
        let findings =
            seen.map(|seen| self.searches.iter().zip(seen).filter_map(finding).collect());
        Census { findings: findings.map_err(|cause| cut(&cause)), ..self.form.clone() }
    }
}

impl Plan {
    /// Of every node's latest report, in the order of the nodes.
    pub fn findings(&self) -> impl Iterator<Item = (NodeId, &Finding)> {
        self.reports.iter().flat_map(|(&node, report)| {
            report.body.findings.iter().flatten().map(move |one| (node, one))
        })
    }

    fn asked_for(&self, findings: &[Finding]) -> bool {
        let mut searches = self.searches.iter();
        findings.iter().all(|Finding { record, resource, seen }| {
            let search =
                searches.find(|search| (&search.record, search.resource) == (record, *resource));
            search.is_some_and(|search| match (&search.method, &seen.found) {
                (Method::ContainerName(_), Some(Found::Container(id))) => {
                    id.len() == 64 && id.bytes().all(|b| b.is_ascii_hexdigit())
                }
                (Method::Pidfile { .. }, Some(Found::Process { .. }))
                | (Method::Status { .. }, Some(Found::Script))
                | (_, None) => true,
                _ => false,
            }) && seen.warning.as_ref().is_none_or(|text| cut(text) == *text)
        })
    }
}

impl State {
    /// The roster's nodes that have not reported, could not look, or have been lost since.
    pub fn unreported(&self, plan: &Plan) -> Vec<NodeId> {
        if plan.phase != Phase::Collecting {
            return plan.missed.to_vec();
        }
        let has_reported = |node: &NodeId| {
            let lease = self.member(*node).and_then(|member| member.live_lease()).map(|it| it.id);
            plan.reports
                .get(node)
                .is_some_and(|it| it.body.findings.is_ok() && Some(it.body.lease) == lease)
        };
        plan.roster.nodes.iter().map(|node| node.id).filter(|node| !has_reported(node)).collect()
    }

    pub(crate) fn summons(&self, node: NodeId) -> Option<Summons> {
        let plan = self.collecting().filter(|plan| plan.roster.node(node).is_some())?;
        let reported = plan.reports.get(&node).map(|last| (last.body.serial, last.body.gist()));
        Some(Summons { plan: plan.opened, searches: plan.searches.clone(), reported })
    }

    pub(crate) fn take_report(
        &mut self,
        node: NodeId,
        report: &Arc<Signed<Census>>,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let census = &report.body;
        let plan = self.collecting().filter(|plan| plan.opened == census.plan);
        let plan = plan.ok_or(BackfillRefusal::ReportOfOtherPlan)?;
        let last = plan.reports.get(&node).map_or(0, |last| last.body.serial);
        Refusal::unless(last.checked_add(1) == Some(census.serial))?;
        if !plan.roster.node(node).is_some_and(|it| report.is_by(it.census_key)) {
            return Err(BackfillRefusal::ReportForged.into());
        }
        if !census
            .findings
            .as_ref()
            .map_or_else(|cause| cut(cause) == *cause, |all| plan.asked_for(all))
        {
            return Err(BackfillRefusal::ReportOfOtherRecord.into());
        }
        self.plan_mut().reports.insert(node, report.clone());
        changes.nodes.extend(self.member(node).map(|member| member.id));
        Ok(())
    }

    fn collecting(&self) -> Option<&Plan> {
        self.open_plan().filter(|plan| plan.phase == Phase::Collecting)
    }
}
