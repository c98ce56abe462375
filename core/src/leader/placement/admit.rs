//! Choosing the places that a group or a new revision needs.

use crate::leader::Planner;
use crate::model::refusal::Refusal;
use crate::model::spec::Group;
use crate::model::{Place, Policy};
use crate::rules::workload;
use crate::rules::workload::Terms;
use crate::state::{Cause, State};

/// Where the group's new instances would go, if it were the next entry.
pub(crate) fn plan_group(
    state: &State,
    planner: &mut Planner,
    group: &Group,
) -> Result<Vec<Place>, Refusal> {
    plan_revision(state, planner, group, Default::default())
}

pub(crate) fn plan_revision(
    state: &State,
    planner: &mut Planner,
    group: &Group,
    how: (Cause, Terms),
) -> Result<Vec<Place>, Refusal> {
    let mut trial = planner.trial(state);
    let mut slots =
        trial.edit(|state, changes| workload::declare_on(state, group, how, changes))?.unplaced;
    slots.retain(|slot| group.specs[slot.spec as usize].policy() != Policy::None);
    Ok(trial.place_group(group, slots)?)
}
