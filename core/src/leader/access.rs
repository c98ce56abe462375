//! Whether a caller may do what it asks.

use crate::model::refusal::AccessRefusal;
use crate::model::{Rights, TokenHash, WallTime};
use crate::state::State;
use crate::wire::{Change, Request};

/// Any valid API token may read. It gets the whole state, of which the shell shows each caller only
/// what is in its `Reach`.
pub(crate) fn authorise(
    state: &State,
    credential: TokenHash,
    request: &Request,
    now: WallTime,
) -> Result<(), AccessRefusal> {
    match request {
        Request::Change { change, .. } => authorise_change(state, credential, change, now),
        _ => state.api_tokens.valid(credential, now).map(drop).ok_or(AccessRefusal::Unauthorized),
    }
}

/// A join token allows its own join and nothing else.
pub(crate) fn authorise_change(
    state: &State,
    credential: TokenHash,
    change: &Change,
    now: WallTime,
) -> Result<(), AccessRefusal> {
    if let Change::Join(join) = change {
        let known = join.token == credential && state.join_tokens.get(credential).is_some();
        return known.then_some(()).ok_or(AccessRefusal::Unauthorized);
    }
    let rights =
        &state.api_tokens.valid(credential, now).ok_or(AccessRefusal::Unauthorized)?.rights;
    if *rights == Rights::ALL { Ok(()) } else { rights.cover(&change.needs(state)) }
}
