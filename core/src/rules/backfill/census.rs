//! The nodes' reports. A node looks again for as long as a plan collects, and reports each change, so
//! what is adopted was seen a moment before.

use std::sync::Arc;

use crate::model::refusal::{BackfillRefusal, Refusal};
use crate::model::{NodeId, PlanPhase, Signed, cut};
use crate::state::backfill::{Census, Plan};
use crate::state::{Changes, State};

/// The roster's nodes that have not reported, could not look, or have been lost since.
pub fn unreported(state: &State, plan: &Plan) -> Vec<NodeId> {
    if plan.phase != PlanPhase::Collecting {
        return plan.missed.to_vec();
    }
    let has_reported = |node: &NodeId| {
        let lease = state.members.get(*node).and_then(|member| member.live_lease()).map(|it| it.id);
        plan.reports
            .get(node)
            .is_some_and(|it| it.body.findings.is_ok() && Some(it.body.lease) == lease)
    };
    plan.roster.nodes.iter().map(|node| node.id).filter(|node| !has_reported(node)).collect()
}

pub(crate) fn take_report(
    state: &mut State,
    node: NodeId,
    report: &Arc<Signed<Census>>,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let census = &report.body;
    let plan = collecting(state).filter(|plan| plan.opened == census.plan);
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
    state.plan_mut().reports.insert(node, report.clone());
    changes.nodes.extend(state.members.get(node).map(|member| member.id));
    Ok(())
}

pub(crate) fn collecting(state: &State) -> Option<&Plan> {
    state.open_plan().filter(|plan| plan.phase == PlanPhase::Collecting)
}
