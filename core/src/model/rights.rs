//! What a caller of the API may do. Only hashes of tokens reach the core; the shell makes and
//! hashes them.

use serde::{Deserialize, Serialize};

use super::Name;
use super::refusal::AccessRefusal;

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
    /// The one namespace that the rights reach, or `None` for the whole cluster.
    pub namespace: Option<Name>,
    /// The right to run on a node itself, which amounts to owning the node.
    pub host: bool,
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
