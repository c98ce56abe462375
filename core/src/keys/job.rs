//! All that is done with the cluster key. A job holds only sealed bytes, and so does its result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::{Cipher, Generation, Keyring, Plain, PublicKey, Sealed, SecretKey};
use crate::format::digest;
use crate::membership::{Certification, FOUNDER, NodeId};
use crate::monitor::Epoch;
use crate::name::FullName;
use crate::name::Name;
use crate::secret::SecretVersion;
use crate::state::State;

#[derive(Clone, Debug)]
pub struct KeyJob {
    keyring: Arc<Keyring>,
    work: Work,
}

#[derive(Clone, Debug)]
pub struct KeyResult(pub(crate) Result<Done, Locked>);

/// Whose key opens the keyring.
#[derive(Clone, Copy)]
pub enum Holder<'a> {
    Server(NodeId, &'a SecretKey),
    Recovery(&'a SecretKey),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Locked {
    #[error("this key does not open the cluster key")]
    WrongKey,
    #[error("what is sealed under the cluster key is damaged")]
    Damaged,
    #[error("cannot make a certificate: {0}")]
    Certificate(String),
}

#[derive(Clone, Debug)]
pub(crate) enum Work {
    Rotate { servers: BTreeMap<NodeId, PublicKey>, in_use: BTreeSet<Generation> },
    Deliver { node: NodeId, to: PublicKey, epoch: Epoch, secrets: Vec<(Name, SecretVersion)> },
    DeliverForRoute { node: NodeId, to: PublicKey, secret: FullName, version: SecretVersion },
    Certify(Certification),
}

#[derive(Clone, Debug)]
pub(crate) enum Done {
    Rotated(Arc<Keyring>),
    Delivered { node: NodeId, epoch: Epoch, secrets: BTreeMap<Name, Sealed> },
    DeliveredForRoute { node: NodeId, secret: FullName, stamp: u64, sealed: Sealed },
    Certified(NodeId, Bytes),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Vault {
    authority: Plain,
    /// Its own generation's too.
    keys: BTreeMap<Generation, SecretKey>,
}

impl KeyJob {
    pub(crate) fn new(state: &State, work: Work) -> Self {
        Self { keyring: state.keyring.clone(), work }
    }

    /// The keyring to follow the state's. Until it commits, secrets may be set under the current key.
    pub(crate) fn rotation(state: &State) -> Self {
        let servers = state.servers().map(|server| (server.id, server.keys.sealing)).collect();
        let versions = state.secrets().flat_map(|secret| &secret.versions);
        let in_use = versions.map(|one| one.generation).chain([state.keyring.generation]).collect();
        Self::new(state, Work::Rotate { servers, in_use })
    }

    pub fn run(self, cipher: &mut impl Cipher, holder: Holder) -> KeyResult {
        let Self { keyring, work } = self;
        KeyResult(keyring.open(cipher, holder).and_then(|mut vault| match work {
            Work::Rotate { servers, in_use } => {
                vault.keys.retain(|generation, _| in_use.contains(generation));
                let next = Generation(keyring.generation.0 + 1);
                let keyring = vault.close(cipher, next, &servers, keyring.recovery_key);
                Ok(Done::Rotated(Arc::new(keyring)))
            }
            Work::Deliver { node, to, epoch, secrets } => {
                let reseal = |(name, version): (Name, SecretVersion)| {
                    let value = vault.value(cipher, &version)?;
                    Ok((name, cipher.seal(to, &value)))
                };
                let secrets = secrets.into_iter().map(reseal).collect::<Result<_, _>>()?;
                Ok(Done::Delivered { node, epoch, secrets })
            }
            Work::DeliverForRoute { node, to, secret, version } => {
                let value = vault.value(cipher, &version)?;
                Ok(Done::DeliveredForRoute {
                    node,
                    secret,
                    stamp: digest(&version.sealed),
                    sealed: cipher.seal(to, &value),
                })
            }
            Work::Certify(what) => {
                let certificate = cipher.certify(&vault.authority, &what);
                Ok(Done::Certified(what.peer.id, certificate.map_err(Locked::Certificate)?))
            }
        }))
    }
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

    pub fn authority(&self, cipher: &impl Cipher, holder: Holder) -> Result<Plain, Locked> {
        Ok(self.open(cipher, holder)?.authority)
    }

    pub fn value(
        &self,
        cipher: &impl Cipher,
        holder: Holder,
        version: &SecretVersion,
    ) -> Result<Plain, Locked> {
        self.open(cipher, holder)?.value(cipher, version)
    }

    fn open(&self, cipher: &impl Cipher, holder: Holder) -> Result<Vault, Locked> {
        let key = match holder {
            Holder::Server(node, key) => {
                self.holders.get(&node).and_then(|it| cipher.open(key, it))
            }
            Holder::Recovery(key) => cipher.open(key, &self.recovery),
        };
        let key = key.ok_or(Locked::WrongKey)?;
        let key = SecretKey(Zeroizing::new(key[..].try_into().map_err(|_| Locked::Damaged)?));
        let vault = cipher.open(&key, &self.vault).ok_or(Locked::Damaged)?;
        postcard::from_bytes(&vault).map_err(|_| Locked::Damaged)
    }
}

impl Vault {
    fn value(&self, cipher: &impl Cipher, version: &SecretVersion) -> Result<Plain, Locked> {
        let key = self.keys.get(&version.generation);
        key.and_then(|key| cipher.open(key, &version.sealed)).ok_or(Locked::Damaged)
    }

    /// Under a new key.
    fn close(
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
        // At its full size, since a vector that grows leaves copies behind.
        let mut plain = Zeroizing::new(vec![0; crate::format::encoded_bytes(&self)]);
        postcard::to_slice(&self, &mut plain).expect("it was measured");
        let vault = cipher.seal(public, &plain);
        Keyring { generation, public, recovery_key, holders, recovery, vault }
    }
}
