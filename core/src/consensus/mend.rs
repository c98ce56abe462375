//! Replacing the state of a server that was outvoted with a snapshot from the leader.
//!
//! Raft installs a snapshot only past the end of what is committed, and this server's log is not
//! behind. So the log is kept, and the entries after the snapshot are applied again.

use bytes::Bytes;
use raft::{GetEntriesContext, Storage};

use super::comparison::Soundness;
use super::{Consensus, Machine, Output};
use crate::model::{Mark, RaftRole};

impl<M: Machine> Consensus<M> {
    pub(super) fn is_outvoted(&self) -> bool {
        self.comparer.soundness == Soundness::Outvoted
    }

    /// Returns true if it has replaced the state.
    pub(super) fn mend(&mut self, out: &mut impl Output) -> bool {
        // A snapshot of the old state that is being encoded would be stored over this one.
        let is_due = |(state, _): &mut (M, Bytes)| {
            state.index() <= self.state.index() && !self.snapshots.is_encoding()
        };
        let Some((state, bytes)) = self.remedy.take_if(is_due) else { return false };
        let index = state.index();
        // One that is too old is dropped, and the server asks for another.
        let usable = self.is_outvoted() && self.snapshots.stored_index() <= index;
        let Some(state) = usable.then(|| self.catch_up(state)).flatten() else { return false };

        let before = self.servers();
        self.state = state;
        self.foreseen.clear();
        self.store_snapshot(index, bytes);
        // The entries that led to the old state may be what was damaged.
        self.raw.mut_store().compact_through(index);
        for role in [RaftRole::Voter, RaftRole::Learner] {
            for server in Vec::from_iter(self.state.servers(role)) {
                self.set_role(server, Some(role));
            }
        }
        let after = self.servers();
        for gone in before.into_iter().filter(|server| !after.contains(server)) {
            self.set_role(gone, None);
        }
        out.mark(Mark::StateMended);
        self.trust_new_state(out);
        true
    }

    /// Brings another server's state to the index that this one has applied.
    fn catch_up(&self, mut state: M) -> Option<M> {
        let (from, to) = (state.index() + 1, self.state.index() + 1);
        for entry in
            self.raw.store().entries(from, to, None, GetEntriesContext::empty(false)).ok()?
        {
            state.apply(entry.term, &entry.context, self.level, &mut M::Changes::default()).ok()?;
        }
        Some(state)
    }
}
