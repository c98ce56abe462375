//! Secrets, each sealed to the cluster key, with the versions that instances still use.

use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::model::{Epoch, FullName, Generation, Sealed, WallTime};

pub const MAX_SECRET_BYTES: usize = 64 * 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Secret {
    pub name: FullName,
    /// The versions that are kept, oldest first: the latest, and each that an instance had when the
    /// latest was set.
    pub versions: Vec<SecretVersion>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretVersion {
    pub number: u32,
    pub set_at: WallTime,
    pub generation: Generation,
    pub(crate) sealed: Sealed,
    /// This version is for the placements whose epochs come after this one.
    pub(crate) after: Epoch,
}

#[derive(Clone, Debug, Default)]
pub struct Secrets(OrdMap<FullName, Arc<Secret>>);

impl Secret {
    pub fn latest(&self) -> &SecretVersion {
        self.versions.last().expect("a secret has a version")
    }

    pub fn version_for(&self, epoch: Epoch) -> &SecretVersion {
        self.versions.iter().rfind(|version| version.after < epoch).unwrap_or(&self.versions[0])
    }
}

impl Secrets {
    /// The secrets, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &Secret> {
        self.0.values().map(Arc::as_ref)
    }

    pub fn named(&self, name: &FullName) -> Option<&Secret> {
        self.0.get(name).map(Arc::as_ref)
    }

    pub(crate) fn records(&self) -> impl ExactSizeIterator<Item = &Arc<Secret>> {
        self.0.values()
    }

    pub(crate) fn insert(&mut self, secret: Arc<Secret>) {
        self.0.insert(secret.name.clone(), secret);
    }

    pub(crate) fn remove(&mut self, name: &FullName) -> Option<Arc<Secret>> {
        self.0.remove(name)
    }
}
