//! Creating and revoking API tokens. A token has no right that its maker lacks, and expires no
//! later than its maker.

mod reading;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use reading::{Access, Reach, Scope, SeenOrchestration};

use crate::format::Level;
use crate::model::refusal::AccessRefusal;
use crate::model::{FOUNDER, MAX_API_TOKENS, Name, NodeId, Rights, TokenHash, earliest};
use crate::state::{ApiToken, Outcome, State};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewApiToken {
    pub hash: TokenHash,
    pub name: Name,
    pub rights: Rights,
    pub ttl: Option<Duration>,
    pub maker: TokenHash,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum AccessCommand {
    Create(NewApiToken),
    Revoke(Name),
}

/// The name of the token in the founder's `admin.toml`.
const FIRST_ADMIN: &str = "admin";

/// Adds the token of a server's `admin.toml`, which has every right and never expires.
pub(super) fn add_admin_token(state: &mut State, hash: TokenHash, server: NodeId) {
    let (name, written_on) = match state.incarnation().0 {
        0 => (FIRST_ADMIN.to_owned(), None),
        first => (format!("{FIRST_ADMIN}-{first}"), (state.level() > Level::One).then_some(server)),
    };
    let (name, created_at) = (name.parse().expect("it is a valid name"), state.head.wall);
    let token = ApiToken { name, rights: Rights::ALL, created_at, expires_at: None, written_on };
    state.api_tokens.insert(hash, token);
}

/// The tokens that Berth itself has written to the disk of a server that is now removed.
pub fn exposed_tokens(state: &State) -> impl Iterator<Item = (TokenHash, &ApiToken)> {
    state.api_tokens.records().filter(|(_, token)| {
        let is_first = token.name.as_str() == FIRST_ADMIN && token.is_root();
        token.written_on.or(is_first.then_some(FOUNDER)).is_some_and(|it| state.is_removed(it))
    })
}

pub(super) fn execute(
    state: &mut State,
    command: &AccessCommand,
) -> Result<Outcome, AccessRefusal> {
    match command {
        AccessCommand::Create(new) => create_api_token(state, new),
        AccessCommand::Revoke(name) => revoke_api_token(state, name),
    }
    .map(|()| Outcome::Done)
}

fn create_api_token(state: &mut State, new: &NewApiToken) -> Result<(), AccessRefusal> {
    let now = state.head.wall;
    let maker = state.api_tokens.valid(new.maker, now).ok_or(AccessRefusal::Unauthorized)?;
    let expires_at = earliest([maker.expires_at, new.ttl.map(|ttl| now + ttl)]);
    if state.api_tokens.all_valid(now).any(|token| token.name == new.name) {
        return Err(AccessRefusal::ApiTokenExists(new.name.clone()));
    }
    if state.api_tokens.all_valid(now).count() >= MAX_API_TOKENS {
        return Err(AccessRefusal::TooManyApiTokens);
    }
    state.api_tokens.forget_expired(now);
    let (name, rights) = (new.name.clone(), new.rights.clone());
    let token = ApiToken { name, rights, created_at: now, expires_at, written_on: None };
    state.api_tokens.insert(new.hash, token);
    Ok(())
}

fn revoke_api_token(state: &mut State, name: &Name) -> Result<(), AccessRefusal> {
    let found = state.api_tokens.named(name);
    let (hash, token) = found.ok_or_else(|| AccessRefusal::ApiTokenNotFound(name.clone()))?;
    if token.is_root() && state.api_tokens.records().filter(|(_, one)| one.is_root()).count() == 1 {
        return Err(AccessRefusal::LastAdminToken(name.clone()));
    }
    state.api_tokens.remove(hash);
    Ok(())
}
