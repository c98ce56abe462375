//! Drafting the steps of a backfill for the operator to sign, and telling each node what to look
//! for.

use crate::model::NodeId;
use crate::model::refusal::Refusal;
use crate::rules::backfill;
use crate::state::backfill::{Action, Statement};
use crate::state::{Changes, State};
use crate::wire::Summons;

/// What to sign for the action, on this state.
pub fn statement(state: &State, action: Action) -> Statement {
    Statement {
        basis: backfill::basis(state, &action),
        action,
        incarnation: state.incarnation(),
        revision: state.backfill.revision(),
    }
}

/// The state after the action, or `None` if it has been taken already.
pub fn preview_step(state: &State, action: &Action) -> Result<Option<State>, Refusal> {
    if backfill::has_taken(state, action) {
        return Ok(None);
    }
    let mut after = state.clone();
    after.skip(after.head.term);
    backfill::take_step(&mut after, action, &mut Changes::default()).map(|()| Some(after))
}

pub(crate) fn summons(state: &State, node: NodeId) -> Option<Summons> {
    let plan = backfill::collecting(state).filter(|plan| plan.roster.node(node).is_some())?;
    let reported = plan.reports.get(&node).map(|last| (last.body.serial, last.body.gist()));
    Some(Summons { plan: plan.opened, searches: plan.searches.clone(), reported })
}
