//! API tokens. One has no right that its maker lacks, and does not outlive it.

use std::time::Duration;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{AccessRefusal, Rights, TokenHash};
use crate::name::Name;
use crate::state::{Outcome, State};
use crate::time::WallTime;

/// That have not expired.
pub(super) const MAX_API_TOKENS: usize = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApiToken {
    pub name: Name,
    pub rights: Rights,
    pub created_at: WallTime,
    pub expires_at: Option<WallTime>,
}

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

pub(crate) type ApiTokens = OrdMap<TokenHash, ApiToken>;

impl ApiToken {
    fn is_valid(&self, now: WallTime) -> bool {
        self.expires_at.is_none_or(|end| now < end)
    }

    fn is_root(&self) -> bool {
        self.rights == Rights::ALL && self.expires_at.is_none()
    }
}

impl State {
    pub fn api_token(&self, hash: TokenHash, now: WallTime) -> Option<&ApiToken> {
        self.api_tokens.get(&hash).filter(|token| token.is_valid(now))
    }

    pub fn api_tokens(&self, now: WallTime) -> impl Iterator<Item = &ApiToken> {
        self.api_tokens.values().filter(move |token| token.is_valid(now))
    }

    pub(super) fn api_token_named(&self, name: &Name) -> Option<(TokenHash, &ApiToken)> {
        self.api_tokens.iter().find(|(_, token)| token.name == *name).map(|(&hash, it)| (hash, it))
    }

    /// For `admin.toml`.
    pub(crate) fn add_admin_token(&mut self, hash: TokenHash, name: &str) {
        let (name, created_at) = (name.parse().expect("it is a valid name"), self.head.wall);
        self.api_tokens
            .insert(hash, ApiToken { name, rights: Rights::ALL, created_at, expires_at: None });
    }

    pub(crate) fn execute_access(
        &mut self,
        command: &AccessCommand,
    ) -> Result<Outcome, AccessRefusal> {
        match command {
            AccessCommand::Create(new) => self.create_api_token(new),
            AccessCommand::Revoke(name) => self.revoke_api_token(name),
        }
        .map(|()| Outcome::Done)
    }

    fn create_api_token(&mut self, new: &NewApiToken) -> Result<(), AccessRefusal> {
        let now = self.head.wall;
        let maker = self.api_token(new.maker, now).ok_or(AccessRefusal::Unauthorized)?;
        let expires_at = crate::time::earliest([maker.expires_at, new.ttl.map(|ttl| now + ttl)]);
        if self.api_tokens(now).any(|token| token.name == new.name) {
            return Err(AccessRefusal::ApiTokenExists(new.name.clone()));
        }
        if self.api_tokens(now).count() >= MAX_API_TOKENS {
            return Err(AccessRefusal::TooManyApiTokens);
        }
        let expired = self.api_tokens.iter().filter(|(_, token)| !token.is_valid(now));
        for hash in expired.map(|(&hash, _)| hash).collect::<Vec<_>>() {
            self.api_tokens.remove(&hash);
        }
        let (name, rights) = (new.name.clone(), new.rights.clone());
        self.api_tokens.insert(new.hash, ApiToken { name, rights, created_at: now, expires_at });
        Ok(())
    }

    fn revoke_api_token(&mut self, name: &Name) -> Result<(), AccessRefusal> {
        let found = self.api_token_named(name);
        let (hash, token) = found.ok_or_else(|| AccessRefusal::ApiTokenNotFound(name.clone()))?;
        if token.is_root() && self.api_tokens.values().filter(|one| one.is_root()).count() == 1 {
            return Err(AccessRefusal::LastAdminToken(name.clone()));
        }
        self.api_tokens.remove(&hash);
        Ok(())
    }
}
