//! Whether a file that has left the queue was admitted, or was replaced or withdrawn by another
//! command. The state keeps no record of that, so a client works it out from what the API shows.

use crate::model::OrchestrationId;

/// The goals with which an applied revision begins, as the API spells them.
const GOALS: [&str; 4] = ["started", "rolled_out", "scaled", "capped"];

/// What a client remembers from before it applied its file.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueuedApply {
    /// No orchestration up to this one is the file's.
    last: Option<OrchestrationId>,
}

/// Which of a workload's revisions has the spec that the file gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    /// The current one, with its number if that is known.
    Current(Option<u32>),
    /// The one just before the current one.
    Previous(u32),
    /// Neither of those, or there is no such workload.
    Neither,
}

/// An orchestration of one workload, which may be running or may have ended.
#[derive(Clone, Copy, Debug)]
pub struct Begun<'a> {
    pub id: OrchestrationId,
    pub goal: &'a str,
    pub revision: u32,
    /// Whether its failure began a rollback.
    pub rolled_back: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Admission {
    pub revision: Option<u32>,
    /// Its verdict is that of the `apply`. It is `None` if there is nothing to wait for.
    pub orchestration: Option<OrchestrationId>,
}

impl QueuedApply {
    /// Call it before the file is applied, with the orchestrations of the file's namespace.
    pub fn new(earlier: impl IntoIterator<Item = OrchestrationId>) -> Self {
        Self { last: earlier.into_iter().max() }
    }

    /// Judges one workload of the file. It was admitted if it now has the file's spec, or if it had
    /// that until its rollout failed and was rolled back. The rollback of another file's revision
    /// does not count, though it too takes this file out of the queue.
    pub fn admission<'a>(
        self,
        likeness: Likeness,
        orchestrations: impl IntoIterator<Item = Begun<'a>>,
    ) -> Option<Admission> {
        let revision = match likeness {
            Likeness::Current(number) => number,
            Likeness::Previous(number) => Some(number),
            Likeness::Neither => return None,
        };
        let own = orchestrations.into_iter().filter(|one| {
            Some(one.id) > self.last
                && GOALS.contains(&one.goal)
                && revision.is_none_or(|number| number == one.revision)
        });
        let own = own.max_by_key(|one| one.id);
        (matches!(likeness, Likeness::Current(_)) || own.is_some_and(|one| one.rolled_back))
            .then_some(Admission { revision, orchestration: own.map(|one| one.id) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begun(id: u64, goal: &str, revision: u32, rolled_back: bool) -> Begun<'_> {
        Begun { id: OrchestrationId(id), goal, revision, rolled_back }
    }

    /// Orchestrations up to 5 began before the file was applied.
    fn followed(likeness: Likeness, orchestrations: &[Begun]) -> Option<Option<u64>> {
        let apply = QueuedApply::new([5, 3].map(OrchestrationId));
        let admission = apply.admission(likeness, orchestrations.iter().copied())?;
        Some(admission.orchestration.map(|id| id.0))
    }

    #[test]
    fn a_workload_with_the_files_spec_was_admitted_and_its_own_orchestration_is_followed() {
        let all = [
            begun(5, "rolled_out", 2, false),
            begun(6, "rolled_out", 3, false),
            begun(7, "rolled_out", 4, false),
            begun(8, "stopped", 4, false),
        ];
        assert_eq!(followed(Likeness::Current(Some(4)), &all), Some(Some(7)));
        assert_eq!(followed(Likeness::Current(None), &all), Some(Some(7)));
        for began_none in [2, 5] {
            assert_eq!(followed(Likeness::Current(Some(began_none)), &all), Some(None));
        }
    }

    #[test]
    fn a_revision_that_was_rolled_back_was_admitted_and_one_that_was_replaced_was_superseded() {
        let rollout = |id, rolled_back| [begun(id, "rolled_out", 2, rolled_back)];
        assert_eq!(followed(Likeness::Previous(2), &rollout(6, true)), Some(Some(6)));
        assert_eq!(followed(Likeness::Previous(2), &rollout(6, false)), None);
        assert_eq!(followed(Likeness::Previous(2), &rollout(5, true)), None);
    }

    #[test]
    fn the_rollback_of_another_files_revision_is_no_admission() {
        assert_eq!(followed(Likeness::Neither, &[begun(6, "rolled_out", 2, true)]), None);
    }
}
