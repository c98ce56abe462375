//! The steps of a plan. A server drafts a step on the state that it has read, the operator signs
//! it, and it is taken only if what it was drafted on has not changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::adoption::{abort_adoption, adopt};
use super::records::{recorded, searches};
use super::roster::{current_roster, published_roster};
use super::{unclaimed, unreported};
use crate::model::refusal::{BackfillRefusal as R, Refusal};
use crate::model::{Hash, PlanPhase, Signed, hash};
use crate::state::backfill::{Action, Plan, Statement};
use crate::state::{Changes, State};

const MAX_ID_BYTES: usize = 64;

pub(super) fn take_signed(
    state: &mut State,
    step: &Signed<Statement>,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    if !step.is_by(state.root_key()) {
        return Err(R::WrongRootKey.into());
    }
    let Statement { action, incarnation, revision, basis } = &step.body;
    if has_taken(state, action) {
        return Ok(());
    }
    if (*incarnation, *revision) != (state.incarnation(), state.backfill.revision()) {
        return Err(R::PlanChanged.into());
    }
    if *basis != self::basis(state, action) {
        return Err(Refusal::from(match action {
            Action::Publish { .. } => R::RosterChanged,
            Action::Collect(_) => R::RecordsChanged,
            Action::Adopt(_) | Action::Done(_) | Action::Abort(_) => R::ReportsChanged,
        }));
    }
    take_step(state, action, changes)?;
    let entry = state.head.version;
    state.backfill_mut().record_step(step.clone(), entry);
    Ok(())
}

pub(crate) fn basis(state: &State, action: &Action) -> Hash {
    let reports = state.backfill.plan().into_iter().flat_map(|plan| plan.reports.values());
    match action {
        Action::Publish { home_region } => {
            current_roster(state, home_region).map(|it| it.digest()).unwrap_or_default()
        }
        Action::Collect(_) => hash(&unclaimed(state)),
        Action::Adopt(_) | Action::Done(_) => hash(&Vec::from_iter(reports.map(|it| it.hash()))),
        Action::Abort(_) => Hash::default(),
    }
}

pub(crate) fn has_taken(state: &State, action: &Action) -> bool {
    let plan = |id: &String| state.backfill.plan().filter(|plan| plan.id == *id);
    let standing = |id| plan(id).filter(|plan| plan.phase != PlanPhase::Aborted);
    match action {
        Action::Publish { .. } => {
            state.backfill.roster().is_some_and(|it| it.digest() == basis(state, action))
        }
        Action::Collect(id) => standing(id).is_some(),
        Action::Adopt(id) => standing(id).is_some_and(|plan| plan.owners.is_some()),
        Action::Done(id) => plan(id).is_some_and(|plan| plan.phase == PlanPhase::Done),
        Action::Abort(id) => plan(id).is_some_and(|plan| plan.phase == PlanPhase::Aborted),
    }
}

pub(crate) fn take_step(
    state: &mut State,
    action: &Action,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    match action {
        Action::Publish { home_region } => {
            let roster = current_roster(state, home_region)?;
            state.backfill_mut().publish(roster);
        }
        Action::Collect(id) => collect(state, id, changes)?,
        Action::Adopt(id) => {
            let plan = collected(state, id, true)?.clone();
            stop_collecting(state, PlanPhase::Adopting, changes);
            adopt(state, &plan, changes)?;
        }
        Action::Done(id) => {
            let plan = collected(state, id, false)?;
            if let Some((node, finding)) = plan.findings().find(|(_, one)| one.seen.found.is_some())
            {
                return Err(R::Installed {
                    workload: finding.record.clone(),
                    node: plan.node_name(node),
                }
                .into());
            }
            stop_collecting(state, PlanPhase::Done, changes);
        }
        Action::Abort(id) => match plan_named(state, id)?.phase {
            PlanPhase::Collecting => stop_collecting(state, PlanPhase::Aborted, changes),
            PlanPhase::Adopting => abort_adoption(state, changes),
            phase => return Err(R::WrongPhase { id: id.clone(), phase }.into()),
        },
    }
    Ok(())
}

fn collect(state: &mut State, id: &str, changes: &mut Changes) -> Result<(), R> {
    check_id(id)?;
    let (roster, is_current) = published_roster(state)?;
    let records = unclaimed(state);
    match (state.backfill.plan(), records.iter().find(|record| record.acquisition.is_none())) {
        (Some(plan), _) if plan.is_open() => return Err(R::PlanOpen(plan.id.clone())),
        (Some(plan), _) if plan.id == id => {
            return Err(R::WrongPhase { id: plan.id.clone(), phase: plan.phase });
        }
        _ if !is_current => return Err(R::RosterChanged),
        (_, Some(record)) => return Err(R::NoAcquisition(record.name.clone())),
        (_, None) => {}
    }
    changes.nodes.extend(roster.nodes.iter().map(|node| node.id));
    let plan = Plan {
        id: id.to_owned(),
        opened: state.version(),
        phase: PlanPhase::Collecting,
        roster: roster.clone(),
        searches: searches(state, &records).into(),
        records: records.into(),
        reports: Default::default(),
        missed: Arc::default(),
        owners: None,
        awaited: Default::default(),
        returned: Arc::default(),
    };
    state.backfill_mut().open(plan);
    Ok(())
}

/// The plan, if its census is complete and can be acted on.
fn collected<'a>(state: &'a State, id: &str, adopts: bool) -> Result<&'a Plan, R> {
    check_id(id)?;
    let ((roster, is_current), plan) = (published_roster(state)?, plan_named(state, id)?);
    let unreported: Vec<_> =
        super::unreported(state, plan).into_iter().map(|it| plan.node_name(it)).collect();
    let is_claimed = |name| {
        state.instances.of(recorded(state, name).id).any(|(_, it)| !it.placements.is_empty())
    };
    Err(match plan.phase {
        PlanPhase::Adopting | PlanPhase::Done | PlanPhase::Aborted => {
            R::WrongPhase { id: plan.id.clone(), phase: plan.phase }
        }
        _ if unclaimed(state) != *plan.records => R::RecordsChanged,
        _ if !adopts && !unreported.is_empty() => R::Unreported(unreported),
        _ if !is_current || roster.revision != plan.roster.revision => R::RosterChanged,
        _ if !unreported.is_empty() => R::Unreported(unreported),
        PlanPhase::Collecting => {
            match plan.records.iter().find(|record| is_claimed(&record.name)) {
                Some(record) => R::RecordClaimed(record.name.clone()),
                None => return Ok(plan),
            }
        }
    })
}

fn plan_named<'a>(state: &'a State, id: &str) -> Result<&'a Plan, R> {
    check_id(id)?;
    state.backfill.plan().filter(|plan| plan.id == id).ok_or_else(|| R::PlanNotFound(id.to_owned()))
}

/// Notes which records are known to run nowhere, and ends the census.
fn stop_collecting(state: &mut State, next: PlanPhase, changes: &mut Changes) {
    let plan = state.plan_mut().clone();
    let missed = unreported(state, &plan);
    let everyone = state.members.remaining().all(|it| plan.roster.node(it.id).is_some());
    let seen: BTreeSet<_> = plan.findings().map(|(_, finding)| &finding.record).collect();
    for record in plan.records.iter() {
        let absent = everyone && missed.is_empty() && !seen.contains(&record.name);
        state.workloads.edit_monitor(recorded(state, &record.name).id, changes, |monitor| {
            monitor.unclaimed.iter_mut().for_each(|it| it.absent = absent)
        });
    }
    changes
        .nodes
        .extend(plan.roster.nodes.iter().filter_map(|it| Some(state.members.get(it.id)?.id)));
    (state.plan_mut().phase, state.plan_mut().missed) = (next, missed.into());
}

fn check_id(id: &str) -> Result<(), R> {
    let plain =
        id.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"._-".contains(&b));
    let valid = plain && id.len() <= MAX_ID_BYTES && !["", ".", ".."].contains(&id);
    valid.then_some(()).ok_or(R::InvalidPlanId)
}
