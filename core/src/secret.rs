//! Secrets. The state has each only sealed to the cluster key. An instance keeps the version that was
//! the latest when it was placed, so a new value reaches it with its next restart or move.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::keys::{Generation, Keyring, Sealed};
use crate::membership::NodeId;
use crate::monitor::Epoch;
use crate::name::{FullName, Name};
use crate::state::Changes;
use crate::state::{Outcome, Refusal, RefusalKind, State};
use crate::time::WallTime;
use crate::workload::{Revision, Spec};

pub const MAX_SECRET_BYTES: usize = 64 * 1024;
const MAX_SECRETS: usize = 10_000;
/// In one workload's `secrets`.
pub(crate) const MAX_SECRET_VARIABLES: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Secret {
    pub name: FullName,
    /// Oldest first: the latest, and each that an instance had when the latest was set.
    pub versions: Vec<SecretVersion>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretVersion {
    pub number: u32,
    pub set_at: WallTime,
    pub generation: Generation,
    pub(crate) sealed: Sealed,
    /// It is for the epochs after this one.
    after: Epoch,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewSecret {
    pub name: FullName,
    pub generation: Generation,
    pub sealed: Sealed,
    /// Sealing is random, so this tells a retry from another value. It must not give the value away.
    pub fingerprint: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum SecretCommand {
    Set(NewSecret),
    Delete(FullName),
    AskRotation,
    Rotate(Arc<Keyring>),
}

#[derive(
    Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
pub enum SecretRefusal {
    #[error("there is no secret {0}: `berth secret set` makes one")]
    SecretNotFound(FullName),
    #[error("{workload} needs the secret {secret}: make it first, with `berth secret set`")]
    SecretMissing { workload: FullName, secret: Name },
    #[error("the secret {secret} is in use by {workload}")]
    SecretInUse { secret: FullName, workload: Name },
    #[error("the cluster already has {MAX_SECRETS} secrets")]
    TooManySecrets,
    #[error("the cluster key is being rotated: try again")]
    KeyRotating,
}

pub(crate) type Secrets = OrdMap<FullName, Arc<Secret>>;

impl SecretRefusal {
    pub(crate) fn kind(&self) -> RefusalKind {
        match self {
            Self::SecretNotFound(_) => RefusalKind::NotFound,
            Self::SecretMissing { .. }
            | Self::SecretInUse { .. }
            | Self::TooManySecrets
            | Self::KeyRotating => RefusalKind::Conflict,
        }
    }
}

impl Secret {
    pub fn latest(&self) -> &SecretVersion {
        self.versions.last().expect("a secret has a version")
    }

    pub fn version_for(&self, epoch: Epoch) -> &SecretVersion {
        self.versions.iter().rfind(|version| version.after < epoch).unwrap_or(&self.versions[0])
    }
}

impl State {
    /// In the order of their names.
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.secrets.values().map(Arc::as_ref)
    }

    pub fn secret(&self, name: &FullName) -> Option<&Secret> {
        self.secrets.get(name).map(Arc::as_ref)
    }

    /// Each spec that names it: declared, still running, reserved or queued. One may come twice.
    pub fn users_of_secret<'a>(&'a self, name: &'a FullName) -> impl Iterator<Item = &'a Spec> {
        let declared = self.workloads_in(&name.namespace).filter(|workload| !workload.deleted);
        let groups = self.reservations().map(|held| &held.group);
        let groups = groups.chain(self.queue().map(|queued| &queued.group));
        let promised = groups.filter(|group| group.namespace == name.namespace);
        (declared.map(|workload| workload.spec()).chain(promised.flat_map(|group| &group.specs)))
            .filter(|spec| spec.secret_names().any(|used| *used == name.name))
            .chain(self.holders_of_secret(name).map(|(_, revision)| &revision.spec))
    }

    /// The placements and errands that have it.
    pub fn holders_of_secret<'a>(
        &'a self,
        name: &'a FullName,
    ) -> impl Iterator<Item = (Epoch, &'a Revision)> {
        let each = self.workloads_in(&name.namespace).flat_map(|workload| {
            let placements = self.instances_of(workload.id).flat_map(|(_, slot)| &slot.placements);
            let errands = self.errands_of(workload.id).map(|one| (one.epoch, &*one.revision));
            placements.map(|one| (one.epoch, &*one.revision)).chain(errands)
        });
        each.filter(|(_, of)| of.spec.template.secret_names().any(|used| *used == name.name))
    }

    /// Those that exist, of what the placement or errand names. `None` unless it is on this node.
    pub(crate) fn secrets_of(
        &self,
        node: NodeId,
        epoch: Epoch,
    ) -> Option<Vec<(Name, SecretVersion)>> {
        let placed = self.placement(node, epoch).map(|(_, placement)| &placement.revision);
        let revision = placed.or_else(|| Some(&self.errand(node, epoch)?.revision))?;
        let names: BTreeSet<_> = revision.spec.template.secret_names().collect();
        let found = names.into_iter().filter_map(|name| {
            let secret = self.secret(&revision.full_name().sibling(name))?;
            Some((name.clone(), secret.version_for(epoch).clone()))
        });
        Some(found.collect())
    }

    pub(crate) fn check_secrets(&self, workload: &FullName, spec: &Spec) -> Result<(), Refusal> {
        let missing = |name: &&Name| self.secret(&workload.sibling(name)).is_none();
        spec.secret_names().find(missing).map_or(Ok(()), |secret| {
            let (workload, secret) = (workload.clone(), secret.clone());
            Err(SecretRefusal::SecretMissing { workload, secret }.into())
        })
    }

    pub(crate) fn execute_secret(
        &mut self,
        command: &SecretCommand,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        match command {
            SecretCommand::Set(new) => {
                let number = self.set_secret(new)?;
                self.touch_users_of_certificate(&new.name, changes);
                return Ok(Outcome::SecretSet(number));
            }
            SecretCommand::Delete(name) => self.delete_secret(name)?,
            SecretCommand::AskRotation => {
                self.head.rotation_asked = true;
                return Ok(Outcome::Rotating(Generation(self.keyring.generation.0 + 1)));
            }
            SecretCommand::Rotate(keyring) => self.install_keyring(keyring)?,
        }
        Ok(Outcome::Done)
    }

    fn set_secret(&mut self, new: &NewSecret) -> Result<u32, SecretRefusal> {
        if new.generation != self.keyring.generation || self.is_key_exposed() {
            return Err(SecretRefusal::KeyRotating);
        }
        let (mut versions, mut number) = (Vec::new(), 1);
        if let Some(old) = self.secret(&new.name) {
            let held = self.holders_of_secret(&new.name);
            let held: BTreeSet<_> = held.map(|(epoch, _)| old.version_for(epoch).number).collect();
            versions.extend(old.versions.iter().filter(|one| held.contains(&one.number)).cloned());
            number = old.latest().number + 1;
        } else if self.secrets.len() >= MAX_SECRETS {
            return Err(SecretRefusal::TooManySecrets);
        }
        let NewSecret { name, generation, sealed, .. } = new.clone();
        let (set_at, after) = (self.head.wall, Epoch(self.head.last_epoch));
        versions.push(SecretVersion { number, set_at, generation, sealed, after });
        self.secrets.insert(name.clone(), Arc::new(Secret { name, versions }));
        Ok(number)
    }

    fn delete_secret(&mut self, name: &FullName) -> Result<(), SecretRefusal> {
        if let Some(user) = self.users_of_secret(name).next() {
            let (secret, workload) = (name.clone(), user.name.clone());
            return Err(SecretRefusal::SecretInUse { secret, workload });
        }
        self.secrets
            .remove(name)
            .map(drop)
            .ok_or_else(|| SecretRefusal::SecretNotFound(name.clone()))
    }
}
