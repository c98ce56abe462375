//! Who may call the API, and what each may do. Only hashes of tokens reach the core; the shell makes
//! and hashes them.

mod audit;
mod needs;
#[cfg(test)]
mod tests;
mod tokens;

use serde::{Deserialize, Serialize};

pub use audit::AuditRecord;
pub(crate) use audit::{Audit, Deed};
pub use needs::Use;
use tokens::MAX_API_TOKENS;
pub(crate) use tokens::{AccessCommand, ApiTokens};
pub use tokens::{ApiToken, NewApiToken};

use crate::name::Name;
use crate::request::{Change, Request};
use crate::state::{RefusalKind, State};
use crate::time::WallTime;

/// The SHA-256 of a bearer token or of a join token's secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TokenHash(pub [u8; 32]);

/// Each may do all that the one before may.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Reader,
    Operator,
    Admin,
}

/// What a token has, or what a call needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rights {
    pub role: Role,
    /// `None` for the whole cluster.
    pub namespace: Option<Name>,
    /// To run on a node itself, which amounts to owning it.
    pub host: bool,
}

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum AccessRefusal {
    #[error("the bearer token is missing, has expired, or is not one of this cluster's")]
    Unauthorized,
    #[error("this needs a token with the role {needed}, and this token's is {has}")]
    RoleNeeded { needed: Role, has: Role },
    #[error("this token is only for the namespace {0}")]
    OutsideNamespace(Name),
    #[error(
        "this gives control of a node itself, as a process, a script or a host mount does: it \
         needs a token made with --host"
    )]
    HostNeeded,
    #[error("an API token named {0} exists: revoke it, or choose another --name")]
    ApiTokenExists(Name),
    #[error("there is no API token {0}: `berth api-token list` lists them")]
    ApiTokenNotFound(Name),
    #[error("the cluster already has {MAX_API_TOKENS} API tokens: revoke some")]
    TooManyApiTokens,
    #[error(
        "{0} is the last token that can do everything and never expires: first make another, with \
         `berth api-token create --role admin --host --ttl never`"
    )]
    LastAdminToken(Name),
}

impl AccessRefusal {
    pub(crate) fn kind(&self) -> RefusalKind {
        match self {
            Self::Unauthorized => RefusalKind::Unauthorized,
            Self::RoleNeeded { .. } | Self::OutsideNamespace(_) | Self::HostNeeded => {
                RefusalKind::Forbidden
            }
            Self::ApiTokenNotFound(_) => RefusalKind::NotFound,
            Self::ApiTokenExists(_) | Self::TooManyApiTokens | Self::LastAdminToken(_) => {
                RefusalKind::Conflict
            }
        }
    }
}

impl Rights {
    pub const ALL: Self = Self { role: Role::Admin, namespace: None, host: true };

    pub fn cover(&self, needed: &Rights) -> Result<(), AccessRefusal> {
        match &self.namespace {
            _ if self.role < needed.role => {
                Err(AccessRefusal::RoleNeeded { needed: needed.role, has: self.role })
            }
            Some(own) if needed.namespace.as_ref() != Some(own) => {
                Err(AccessRefusal::OutsideNamespace(own.clone()))
            }
            _ if needed.host && !self.host => Err(AccessRefusal::HostNeeded),
            _ => Ok(()),
        }
    }
}

impl State {
    /// A read gives the whole state to any API token: the shell shows each only its own part.
    pub(crate) fn authorise(
        &self,
        credential: TokenHash,
        request: &Request,
        now: WallTime,
    ) -> Result<(), AccessRefusal> {
        match request {
            Request::Change { change, .. } => self.authorise_change(credential, change, now),
            _ => self.api_token(credential, now).map(drop).ok_or(AccessRefusal::Unauthorized),
        }
    }

    /// A join token allows its own join and nothing else.
    pub(crate) fn authorise_change(
        &self,
        credential: TokenHash,
        change: &Change,
        now: WallTime,
    ) -> Result<(), AccessRefusal> {
        if let Change::Join(join) = change {
            let known = join.token == credential && self.join_tokens.contains_key(&credential);
            return known.then_some(()).ok_or(AccessRefusal::Unauthorized);
        }
        let rights = &self.api_token(credential, now).ok_or(AccessRefusal::Unauthorized)?.rights;
        if *rights == Rights::ALL { Ok(()) } else { rights.cover(&change.needs(self)) }
    }
}
