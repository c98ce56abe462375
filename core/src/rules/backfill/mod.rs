//! Backfill: taking over services that already run, without restarting them.
//!
//! An unclaimed *record* is a workload that nothing starts. A *plan* freezes the records, every node
//! takes a *census* of them, and adoption turns each finding into a grant that names what was found.
//! The operator's root key signs each step, and a node's own key its report.

mod adoption;
mod census;
mod records;
mod roster;
mod steps;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub(crate) use adoption::as_adopted;
pub(crate) use adoption::follow_adoption;
pub use census::unreported;
pub(crate) use census::{collecting, take_report};
pub use records::unclaimed;
pub(crate) use records::{check_claimed, check_not_frozen, claim};
pub(crate) use steps::{basis, has_taken, take_step};

use crate::model::refusal::Refusal;
use crate::model::spec::Group;
use crate::model::{FullName, Signed};
use crate::state::backfill::Statement;
use crate::state::{Changes, Outcome, State};
use adoption::release;
use records::record_unclaimed;
use steps::take_signed;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BackfillChange {
    /// Writes the group as unclaimed records.
    Record(Group),
    Step(Box<Signed<Statement>>),
    /// Makes an adopted workload a record again, and leaves it running.
    Release(FullName),
}

pub(super) fn execute(
    state: &mut State,
    change: &BackfillChange,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    state.atomically(changes, |state, changes| match change {
        BackfillChange::Record(group) => record_unclaimed(state, group, changes),
        BackfillChange::Step(step) => take_signed(state, step, changes).map(|()| Outcome::Done),
        BackfillChange::Release(name) => {
            release(state, &state.workload_name(name), changes).map(|()| Outcome::Done)
        }
    })
}
