//! Ed25519 signatures. Making and checking one needs no randomness, so every replica agrees.

use bytes::Bytes;
use ring::digest::{SHA256, digest};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use super::SecretKey;
use crate::format::{Format, canonical};

/// A SHA-256 hash.
pub type Hash = [u8; 32];

pub trait Signable: Format {
    /// The bytes that are signed. The kind's name comes first, so that a signature of one kind
    /// never fits another.
    fn message(&self) -> Vec<u8> {
        [Self::NAME.as_bytes(), b"\0", &self.encode()].concat()
    }

    fn from_message(message: &[u8]) -> Option<Self> {
        Self::decode(message.strip_prefix(Self::NAME.as_bytes())?.strip_prefix(b"\0")?).ok()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed<T> {
    pub body: T,
    pub signature: Bytes,
}

impl<T: Signable> Signed<T> {
    pub fn new(body: T, seed: &SecretKey) -> Self {
        let signature = Bytes::copy_from_slice(signer(seed).sign(&body.message()).as_ref());
        Self { body, signature }
    }

    pub fn is_by(&self, key: [u8; 32]) -> bool {
        UnparsedPublicKey::new(&ED25519, key).verify(&self.body.message(), &self.signature).is_ok()
    }

    pub fn hash(&self) -> Hash {
        hash(self)
    }
}

pub fn verifying_key(seed: &SecretKey) -> [u8; 32] {
    signer(seed).public_key().as_ref().try_into().expect("an Ed25519 key has 32 bytes")
}

pub(crate) fn hash(value: &impl Serialize) -> Hash {
    digest(&SHA256, &canonical(value)).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

fn signer(seed: &SecretKey) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(&*seed.0).expect("any 32 bytes are a seed")
}
