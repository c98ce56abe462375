//! The steps of a plan. A server drafts one on the state that it has read, the operator signs it, and
//! it is taken only if what it was drafted on still holds.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::signed::hash;
use super::{BackfillRefusal as R, Hash, Phase, Plan, Signable, Signed};
use crate::format::Format;
use crate::name::NodeName;
use crate::state::{Changes, Refusal, State, Version};

const MAX_ID_BYTES: usize = 64;

/// With a plan's id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Publish { home_region: String },
    Collect(String),
    Adopt(String),
    Done(String),
    Abort(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    pub action: Action,
    /// With `revision`, this keeps a signature from being used twice.
    incarnation: Version,
    revision: Version,
    /// Of the roster, the records or the reports that the action rests on.
    basis: Hash,
}

impl Format for Statement {
    const NAME: &'static str = "berth backfill step";
    const VERSION: u8 = 1;
}

impl Signable for Statement {}

impl Action {
    pub(crate) fn describe(&self) -> (&'static str, &str) {
        match self {
            Self::Publish { home_region } => ("backfill_publish", home_region),
            Self::Collect(id) => ("backfill_collect", id),
            Self::Adopt(id) => ("backfill_adopt", id),
            Self::Done(id) => ("backfill_done", id),
            Self::Abort(id) => ("backfill_abort", id),
        }
    }
}

impl State {
    /// What to sign for the action, on this state.
    pub fn statement(&self, action: Action) -> Statement {
        Statement {
            basis: self.basis(&action),
            action,
            incarnation: self.incarnation(),
            revision: self.backfill.revision,
        }
    }

    /// The state after the action, or `None` if it has been taken already.
    pub fn preview_step(&self, action: &Action) -> Result<Option<State>, Refusal> {
        if self.has_taken(action) {
            return Ok(None);
        }
        let mut after = self.clone();
        after.skip(after.head.term);
        after.take_step(action, &mut Changes::default()).map(|()| Some(after))
    }

    pub(super) fn take_signed(
        &mut self,
        step: &Signed<Statement>,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        if !step.is_by(self.root_key()) {
            return Err(R::WrongRootKey.into());
        }
        let Statement { action, incarnation, revision, basis } = &step.body;
        if self.has_taken(action) {
            return Ok(());
        }
        if (*incarnation, *revision) != (self.incarnation(), self.backfill.revision) {
            return Err(R::PlanChanged.into());
        }
        if *basis != self.basis(action) {
            return Err(Refusal::from(match action {
                Action::Publish { .. } => R::RosterChanged,
                Action::Collect(_) => R::RecordsChanged,
                Action::Adopt(_) | Action::Done(_) | Action::Abort(_) => R::ReportsChanged,
            }));
        }
        self.take_step(action, changes)?;
        let backfill = Arc::make_mut(&mut self.backfill);
        (backfill.revision, backfill.last_step) = (self.head.version, Some(step.clone()));
        Ok(())
    }

    fn basis(&self, action: &Action) -> Hash {
        let reports = self.backfill.plan.iter().flat_map(|plan| plan.reports.values());
        match action {
            Action::Publish { home_region } => {
                self.current_roster(home_region).map(|it| it.digest()).unwrap_or_default()
            }
            Action::Collect(_) => hash(&self.unclaimed()),
            Action::Adopt(_) | Action::Done(_) => {
                hash(&Vec::from_iter(reports.map(|it| it.hash())))
            }
            Action::Abort(_) => Hash::default(),
        }
    }

    fn has_taken(&self, action: &Action) -> bool {
        let plan = |id: &String| self.backfill.plan.as_ref().filter(|plan| plan.id == *id);
        let standing = |id| plan(id).filter(|plan| plan.phase != Phase::Aborted);
        match action {
            Action::Publish { .. } => {
                self.backfill.roster.as_ref().is_some_and(|it| it.digest() == self.basis(action))
            }
            Action::Collect(id) => standing(id).is_some(),
            Action::Adopt(id) => standing(id).is_some_and(|plan| plan.owners.is_some()),
            Action::Done(id) => plan(id).is_some_and(|plan| plan.phase == Phase::Done),
            Action::Abort(id) => plan(id).is_some_and(|plan| plan.phase == Phase::Aborted),
        }
    }

    fn take_step(&mut self, action: &Action, changes: &mut Changes) -> Result<(), Refusal> {
        match action {
            Action::Publish { home_region } => {
                let roster = self.current_roster(home_region)?;
                Arc::make_mut(&mut self.backfill).roster = Some(Arc::new(roster));
            }
            Action::Collect(id) => self.collect(id, changes)?,
            Action::Adopt(id) => {
                let plan = self.collected(id, true)?.clone();
                self.stop_collecting(Phase::Adopting, changes);
                self.adopt(&plan, changes)?;
            }
            Action::Done(id) => {
                let plan = self.collected(id, false)?;
                if let Some((node, finding)) =
                    plan.findings().find(|(_, one)| one.seen.found.is_some())
                {
                    return Err(R::Installed {
                        workload: finding.record.clone(),
                        node: plan.node_name(node),
                    }
                    .into());
                }
                self.stop_collecting(Phase::Done, changes);
            }
            Action::Abort(id) => match self.plan_named(id)?.phase {
                Phase::Collecting => self.stop_collecting(Phase::Aborted, changes),
                Phase::Adopting => self.abort_adoption(changes),
                phase => return Err(R::WrongPhase { id: id.clone(), phase }.into()),
            },
        }
        Ok(())
    }

    fn collect(&mut self, id: &str, changes: &mut Changes) -> Result<(), R> {
        check_id(id)?;
        let (roster, is_current) = self.published_roster()?;
        let records = self.unclaimed();
        match (&self.backfill.plan, records.iter().find(|record| record.acquisition.is_none())) {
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
            opened: self.version(),
            phase: Phase::Collecting,
            roster: roster.clone(),
            searches: self.searches(&records).into(),
            records: records.into(),
            reports: Default::default(),
            missed: Arc::default(),
            owners: None,
            awaited: Default::default(),
            returned: Arc::default(),
        };
        Arc::make_mut(&mut self.backfill).plan = Some(plan);
        Ok(())
    }

    /// The plan, if its census is complete and can be acted on.
    fn collected(&self, id: &str, adopts: bool) -> Result<&Plan, R> {
        check_id(id)?;
        let ((roster, is_current), plan) = (self.published_roster()?, self.plan_named(id)?);
        let unreported: Vec<_> =
            self.unreported(plan).into_iter().map(|it| plan.node_name(it)).collect();
        let is_claimed = |name| {
            self.instances_of(self.recorded(name).id).any(|(_, it)| !it.placements.is_empty())
        };
        Err(match plan.phase {
            Phase::Adopting | Phase::Done | Phase::Aborted => {
                R::WrongPhase { id: plan.id.clone(), phase: plan.phase }
            }
            _ if self.unclaimed() != *plan.records => R::RecordsChanged,
            _ if !adopts && !unreported.is_empty() => R::Unreported(unreported),
            _ if !is_current || roster.revision != plan.roster.revision => R::RosterChanged,
            _ if !unreported.is_empty() => R::Unreported(unreported),
            Phase::Collecting => {
                match plan.records.iter().find(|record| is_claimed(&record.name)) {
                    Some(record) => R::RecordClaimed(record.name.clone()),
                    None => return Ok(plan),
                }
            }
        })
    }

    fn plan_named(&self, id: &str) -> Result<&Plan, R> {
        check_id(id)?;
        self.backfill
            .plan
            .as_ref()
            .filter(|plan| plan.id == id)
            .ok_or_else(|| R::PlanNotFound(id.to_owned()))
    }

    /// Notes which records are known to run nowhere, and ends the census.
    fn stop_collecting(&mut self, next: Phase, changes: &mut Changes) {
        let plan = self.plan_mut().clone();
        let missed = self.unreported(&plan);
        let everyone = self.remaining_members().all(|it| plan.roster.node(it.id).is_some());
        let seen: BTreeSet<_> = plan.findings().map(|(_, finding)| &finding.record).collect();
        for record in plan.records.iter() {
            let absent = everyone && missed.is_empty() && !seen.contains(&record.name);
            self.edit_monitor(self.recorded(&record.name).id, changes, |monitor| {
                monitor.unclaimed.iter_mut().for_each(|it| it.absent = absent)
            });
        }
        changes
            .nodes
            .extend(plan.roster.nodes.iter().filter_map(|it| Some(self.member(it.id)?.id)));
        (self.plan_mut().phase, self.plan_mut().missed) = (next, missed.into());
    }
}

impl Plan {
    /// Only for a node of its roster.
    pub fn node_name(&self, node: crate::membership::NodeId) -> NodeName {
        self.roster.node(node).expect("only the roster's nodes report").name.clone()
    }
}

fn check_id(id: &str) -> Result<(), R> {
    let plain =
        id.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"._-".contains(&b));
    let valid = plain && id.len() <= MAX_ID_BYTES && !["", ".", ".."].contains(&id);
    valid.then_some(()).ok_or(R::InvalidPlanId)
}
