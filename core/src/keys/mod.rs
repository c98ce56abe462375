//! The cluster key: a key pair that protects every secret and the certificate authority. Its private
//! half is replicated only sealed, to each server and to the operator's recovery key.
//!
//! A rotation is one entry, whose keyring carries the earlier keys that secrets still need. So there
//! is no step at which a crash could leave a secret unreadable.
//!
//! The core makes no key and encrypts nothing. It asks for a [`KeyJob`], which the shell runs with
//! its [`Cipher`] and the node's own key.

mod custodian;
mod job;
mod pretend;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

pub(crate) use custodian::Custodian;
pub(crate) use job::{Done, Work};
pub use job::{Holder, KeyJob, KeyResult, Locked};
pub use pretend::Pretend;

use crate::membership::{Certification, NodeId};
use crate::state::{Refusal, State};

crate::number! {
    /// Of the cluster key, from 1.
    Generation(u32)
}

/// X25519.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublicKey(pub [u8; 32]);

/// X25519, or an Ed25519 seed.
#[derive(Clone, Serialize, Deserialize)]
pub struct SecretKey(pub Zeroizing<[u8; 32]>);

/// Bytes that only one private key opens.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed(pub Bytes);

pub type Plain = Zeroizing<Vec<u8>>;

pub trait Cipher {
    fn new_key(&mut self) -> SecretKey;
    fn public_key(&self, key: &SecretKey) -> PublicKey;
    fn seal(&mut self, to: PublicKey, plain: &[u8]) -> Sealed;
    /// `None` if it is damaged, or sealed to another key.
    fn open(&self, key: &SecretKey, sealed: &Sealed) -> Option<Plain>;
    /// `authority` is what the cluster was founded with.
    fn certify(&mut self, authority: &[u8], what: &Certification) -> Result<Bytes, String>;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Keyring {
    pub generation: Generation,
    /// New secrets are sealed to it.
    pub public: PublicKey,
    pub recovery_key: PublicKey,
    holders: BTreeMap<NodeId, Sealed>,
    recovery: Sealed,
    /// A [`job::Vault`], sealed to `public`.
    vault: Sealed,
}

impl fmt::Debug for Sealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Sealed({} bytes)", self.0.len())
    }
}

impl Keyring {
    pub fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.holders.keys().copied()
    }

    pub fn is_held_by(&self, node: NodeId) -> bool {
        self.holders.contains_key(&node)
    }
}

impl State {
    pub fn keyring(&self) -> &Keyring {
        &self.keyring
    }

    /// A server has joined or been removed, or an operator has asked.
    pub(crate) fn is_rotation_due(&self) -> bool {
        self.head.rotation_asked || !self.keyring.holders().eq(self.servers().map(|one| one.id))
    }

    /// Whether a server that has been removed could open what is sealed now.
    pub(crate) fn is_key_exposed(&self) -> bool {
        self.head.rotation_asked || self.keyring.holders().any(|node| self.is_removed(node))
    }

    pub(crate) fn install_keyring(&mut self, keyring: &Arc<Keyring>) -> Result<(), Refusal> {
        Refusal::unless(keyring.generation.0 == self.keyring.generation.0 + 1)?;
        Refusal::unless(keyring.holders().eq(self.servers().map(|server| server.id)))?;
        (self.keyring, self.head.rotation_asked) = (keyring.clone(), false);
        Ok(())
    }
}
