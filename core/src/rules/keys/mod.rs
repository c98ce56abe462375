//! Rotating the cluster key. A rotation is one entry, whose keyring carries the earlier keys that
//! secrets still need. So there is no step at which a crash could leave a secret unreadable.
//!
//! The core asks for a [`KeyJob`], which the shell runs with its cipher and the node's own key.

mod job;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(crate) use job::{KeyDone, KeyWork};
pub use job::{KeyJob, KeyResult};

use crate::model::refusal::Refusal;
use crate::state::{Keyring, State};

/// A rotation is due when a server has joined or been removed, or an operator has asked for one.
pub(crate) fn is_rotation_due(state: &State) -> bool {
    state.head.rotation_asked
        || !state.keyring.holders().eq(state.members.servers().map(|one| one.id))
}

/// Whether the current key may be known outside the cluster: a removed server has it, or an
/// operator has asked for a rotation.
pub(super) fn is_key_exposed(state: &State) -> bool {
    state.head.rotation_asked || state.keyring.holders().any(|node| state.is_removed(node))
}

pub(super) fn install_keyring(state: &mut State, keyring: &Arc<Keyring>) -> Result<(), Refusal> {
    Refusal::unless(keyring.generation.0 == state.keyring.generation.0 + 1)?;
    Refusal::unless(keyring.holders().eq(state.members.servers().map(|server| server.id)))?;
    (state.keyring, state.head.rotation_asked) = (keyring.clone(), false);
    Ok(())
}
