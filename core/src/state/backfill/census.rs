//! A node's signed report of what it found running.

use serde::{Deserialize, Serialize};

use super::Plan;
use crate::format::{Format, digest};
use crate::model::spec::Method;
use crate::model::{Found, FullName, LeaseId, NodeId, Seen, Signable, Version, cut};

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
    /// The report counts only as long as this lease lasts.
    pub lease: LeaseId,
    /// A node numbers its reports for each plan from 1, so that a late one changes nothing.
    pub serial: u32,
    /// What was found, in the order of the searches, or why the node could not look.
    pub findings: Result<Vec<Finding>, String>,
}

impl Format for Census {
    const NAME: &'static str = "berth census";
}

impl Signable for Census {}

impl Census {
    pub(crate) fn gist(&self) -> u64 {
        digest(&(self.lease, &self.findings))
    }
}

impl Plan {
    /// The findings of every node's latest report, in the order of the nodes.
    pub fn findings(&self) -> impl Iterator<Item = (NodeId, &Finding)> {
        self.reports.iter().flat_map(|(&node, report)| {
            report.body.findings.iter().flatten().map(move |one| (node, one))
        })
    }

    pub(crate) fn asked_for(&self, findings: &[Finding]) -> bool {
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
