//! The cluster key: a key pair that protects every secret and the certificate authority. Its
//! private half is replicated only sealed, to each server and to the operator's recovery key.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::SecretVersion;
use crate::model::{
    Cipher, FOUNDER, Generation, Locked, NodeId, Plain, PublicKey, Sealed, SecretKey,
};

/// Whose key opens the keyring.
#[derive(Clone, Copy)]
pub enum KeyHolder<'a> {
    Server(NodeId, &'a SecretKey),
    Recovery(&'a SecretKey),
}

/// It is sealed as plain postcard, with no version, so it cannot take another field.
#[derive(Serialize, Deserialize)]
pub(crate) struct Vault {
    pub(crate) authority: Plain,
    /// The private key of each generation that is still needed, the current one included.
    pub(crate) keys: BTreeMap<Generation, SecretKey>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Keyring {
    pub generation: Generation,
    /// New secrets are sealed to this key.
    pub public: PublicKey,
    pub recovery_key: PublicKey,
    holders: BTreeMap<NodeId, Sealed>,
    recovery: Sealed,
    /// A [`Vault`], sealed to `public`.
    vault: Sealed,
}

impl Keyring {
    pub fn found(
        cipher: &mut impl Cipher,
        authority: Plain,
        founder: PublicKey,
        recovery_key: PublicKey,
    ) -> Self {
        let vault = Vault { authority, keys: BTreeMap::new() };
        vault.close(cipher, Generation(1), &[(FOUNDER, founder)].into(), recovery_key)
    }

    pub fn authority(&self, cipher: &impl Cipher, holder: KeyHolder) -> Result<Plain, Locked> {
        Ok(self.open(cipher, holder)?.authority)
    }

    pub fn value(
        &self,
        cipher: &impl Cipher,
        holder: KeyHolder,
        version: &SecretVersion,
    ) -> Result<Plain, Locked> {
        self.open(cipher, holder)?.value(cipher, version)
    }

    pub(crate) fn open(&self, cipher: &impl Cipher, holder: KeyHolder) -> Result<Vault, Locked> {
        let key = match holder {
            KeyHolder::Server(node, key) => {
                self.holders.get(&node).and_then(|it| cipher.open(key, it))
            }
            KeyHolder::Recovery(key) => cipher.open(key, &self.recovery),
        };
        let key = key.ok_or(Locked::WrongKey)?;
        let key = SecretKey(Zeroizing::new(key[..].try_into().map_err(|_| Locked::Damaged)?));
        let vault = cipher.open(&key, &self.vault).ok_or(Locked::Damaged)?;
        postcard::from_bytes(&vault).map_err(|_| Locked::Damaged)
    }

    pub fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.holders.keys().copied()
    }

    pub fn is_sealed_to(&self, node: NodeId) -> bool {
        self.holders.contains_key(&node)
    }
}

impl Vault {
    pub(crate) fn value(
        &self,
        cipher: &impl Cipher,
        version: &SecretVersion,
    ) -> Result<Plain, Locked> {
        let key = self.keys.get(&version.generation);
        key.and_then(|key| cipher.open(key, &version.sealed)).ok_or(Locked::Damaged)
    }

    /// Seals the vault under a new cluster key, and that key to each server and to the recovery
    /// key.
    pub(crate) fn close(
        mut self,
        cipher: &mut impl Cipher,
        generation: Generation,
        servers: &BTreeMap<NodeId, PublicKey>,
        recovery_key: PublicKey,
    ) -> Keyring {
        let key = cipher.new_key();
        let public = cipher.public_key(&key);
        let holders = servers.iter().map(|(&node, &to)| (node, cipher.seal(to, &*key.0))).collect();
        let recovery = cipher.seal(recovery_key, &*key.0);
        self.keys.insert(generation, key);
        // The buffer is made at its full size, since a vector that grows leaves copies of the keys
        // behind.
        let size = postcard::serialize_with_flavor(&self, postcard::ser_flavors::Size::default());
        let mut plain = Zeroizing::new(vec![0; size.expect("a counter takes any record")]);
        postcard::to_slice(&self, &mut plain).expect("it was measured");
        let vault = cipher.seal(public, &plain);
        Keyring { generation, public, recovery_key, holders, recovery, vault }
    }
}

#[test]
fn a_released_vault_opens_and_is_sealed_as_the_same_bytes() {
    for bytes in crate::format::fixtures::values("vault") {
        let vault: Vault = postcard::from_bytes(&bytes).unwrap();
        assert_eq!(postcard::to_stdvec(&vault).unwrap(), bytes);
    }
}
