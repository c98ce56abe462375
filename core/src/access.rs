//! Who may call the API. Only hashes of tokens reach the core; the shell makes and hashes them.

use serde::{Deserialize, Serialize};

use crate::request::{Change, Request};
use crate::state::State;

/// The SHA-256 of a bearer token or of a join token's secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TokenHash(pub [u8; 32]);

impl State {
    /// A join token allows its own join and nothing else.
    pub(crate) fn allows(&self, credential: TokenHash, request: &Request) -> bool {
        match request {
            Request::Change { change: Change::Join(join), .. } => {
                join.token == credential && self.join_tokens.contains_key(&credential)
            }
            _ => self.admin_tokens.contains(&credential),
        }
    }
}
