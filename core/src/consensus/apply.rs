//! Applying committed entries to the state. A leader has already applied its own entries to a copy,
//! its future, in order to plan the next ones. It takes that result and does not apply them twice,
//! so its applied state and its future also share their memory.

use raft::eraftpb;
use raft::eraftpb::{ConfChange, ConfChangeType};

use super::{Consensus, Write};
use super::{Machine, Output};
use crate::model::{LogEvent, NodeId, RaftRole};

/// The state and the changes that a batch of this leader's proposals leads to, once it commits.
pub(super) struct Foreseen<M: Machine> {
    /// The index of the batch's first entry.
    pub first: u64,
    pub state: M,
    pub changes: M::Changes,
}

impl<M: Machine> Consensus<M> {
    pub(super) fn apply_all(
        &mut self,
        mut entries: &[eraftpb::Entry],
        changes: &mut M::Changes,
        out: &mut impl Output<Machine = M>,
    ) {
        while let Some(next) = entries.first().filter(|_| !self.unreadable) {
            assert_eq!(next.index, self.state.index() + 1, "entries are applied in order");
            let count = self.take_foreseen(entries, changes).unwrap_or_else(|| {
                self.apply(next, changes, out);
                1
            });
            let applied = entries.split_off(..count).expect("they were counted");
            self.snapshots.log_bytes += applied.iter().map(|it| it.context.len()).sum::<usize>();
            self.digest_if_awaited(out);
        }
    }

    /// Takes the foreseen result of the first entries, if there is one, and returns how many
    /// entries it covers. Comparing the last is enough, since an index and a term identify an entry
    /// and all before it.
    fn take_foreseen(
        &mut self,
        entries: &[eraftpb::Entry],
        changes: &mut M::Changes,
    ) -> Option<usize> {
        let next = entries.first()?.index;
        self.foreseen.retain(|batch| batch.first >= next);
        let batch = self.foreseen.pop_front_if(|batch| batch.first == next)?;
        let count = (batch.state.index() - next + 1) as usize;
        entries.get(count - 1).filter(|last| last.term == batch.state.term())?;
        self.state = batch.state;
        M::append_changes(changes, batch.changes);
        Some(count)
    }

    fn apply(&mut self, entry: &eraftpb::Entry, changes: &mut M::Changes, out: &mut impl Output) {
        if let Err(error) = self.state.apply(entry.term, &entry.context, self.level, changes) {
            self.unreadable = true;
            return out.event(LogEvent::CannotApply { index: entry.index, error });
        }
        for (node, role) in M::role_changes(changes).drain(..) {
            self.set_role(node, role);
            // The commit index is stored now, because a restart applies entries only up to it, and
            // must not forget who votes.
            self.disk.enqueue(Write { hard_state: self.hard_state(), ..Write::default() });
        }
    }

    /// Tells Raft of a server's role. `None` is for one that was removed.
    pub(super) fn set_role(&mut self, node: NodeId, role: Option<RaftRole>) {
        let change_type = match role {
            Some(RaftRole::Voter) => ConfChangeType::AddNode,
            Some(RaftRole::Learner) => ConfChangeType::AddLearnerNode,
            None => ConfChangeType::RemoveNode,
        };
        let change = ConfChange { change_type, node_id: node.0, ..ConfChange::default() };
        self.raw.apply_conf_change(&change).expect("the state keeps a voter");
        if self.is_leader() && !self.raw.raft.promotable() {
            // raft-rs would lead on, and could confirm reads beside its successor.
            self.raw.raft.become_follower(self.term(), raft::INVALID_ID);
        }
    }
}
