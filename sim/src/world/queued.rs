//! Clients of `apply --queue`. Each waits until its file has left the queue, and then has the core
//! work out whether it was admitted, from no more than the API shows.

use berth_core::model::spec::Group;
use berth_core::model::{FullName, QueueId, spec};
use berth_core::rules::placement::{Admission, Begun, Likeness, QueuedApply};
use berth_core::state::State;

use super::{World, WorldMark, orchestrations};

pub(crate) struct QueuedFile {
    pub id: QueueId,
    pub group: Group,
    /// The state that its client read before it applied the file.
    pub before: State,
}

impl World {
    /// While replies are being lost, the clients learn nothing, and so they may look late.
    pub(super) fn follow_queued_files(&mut self) {
        if self.faults.reply_loss_percent() > 0 {
            return;
        }
        let state = &self.committed;
        let has_left = |file: &mut QueuedFile| {
            state.version().0 >= file.id.0 && state.queue.iter().all(|queued| queued.id != file.id)
        };
        for file in Vec::from_iter(self.queued_files.extract_if(.., has_left)) {
            let apply = QueuedApply::new(orchestrations(&file.before).map(|(_, one, _)| one.id));
            for (name, spec) in file.group.names().zip(&file.group.specs) {
                let admission = admission(&self.committed, apply, &name, spec);
                self.trace.mark(match admission {
                    Some(_) => WorldMark::QueuedFileAdmitted,
                    None => WorldMark::QueuedFileSuperseded,
                });
                self.check(|checker, world| checker.left_queue(world, &file, spec, admission));
            }
        }
    }
}

fn admission(
    state: &State,
    apply: QueuedApply,
    name: &FullName,
    spec: &spec::Spec,
) -> Option<Admission> {
    let workload = state.workloads.named(name).filter(|workload| !workload.deleted);
    let newest_first = workload.into_iter().flat_map(|workload| workload.revisions().rev());
    let likeness = match newest_first.enumerate().find(|(_, revision)| revision.spec == *spec) {
        Some((0, current)) => Likeness::Current(Some(current.number)),
        Some((1, previous)) => Likeness::Previous(previous.number),
        _ => Likeness::Neither,
    };
    let begun = orchestrations(state).filter(|(of, ..)| of == name).map(|(_, one, ending)| Begun {
        id: one.id,
        goal: one.goal.name(),
        revision: one.revision,
        rolled_back: ending.is_some_and(|ending| ending.followed_by.is_some()),
    });
    apply.admission(likeness, begun)
}
