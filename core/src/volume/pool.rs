//! Pools of persistent storage. A node declares its own; an operator declares those that every
//! node can reach.

use serde::{Deserialize, Serialize};

use super::VolumeRefusal;
use crate::membership::NodeId;
use crate::name::Name;
use crate::placement::ByteCount;
use crate::state::{Refusal, State};
use crate::workload::is_plain_path;

pub(super) const MAX_SHARED_POOLS: usize = 1000;
pub(super) const MAX_PATH_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    /// A kind of storage, such as `ssd`, that a volume can ask for in place of a pool's name.
    pub class: Name,
    pub size: ByteCount,
    /// The directory that holds its volumes.
    pub path: String,
}

/// What is `None` stays as it is, or for a new pool follows from its name. The leader merges it, so
/// two edits at once both hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PoolEdit {
    pub class: Option<Name>,
    pub size: ByteCount,
    pub path: Option<String>,
}

impl From<Pool> for PoolEdit {
    fn from(Pool { class, size, path }: Pool) -> Self {
        Self { class: Some(class), size, path: Some(path) }
    }
}

impl Pool {
    pub fn check(&self) -> Result<(), VolumeRefusal> {
        self.size.check_storage().map_err(VolumeRefusal::InvalidSize)?;
        let below_root = self.path.strip_prefix('/').map(|path| path.trim_end_matches('/'));
        let valid = below_root.is_some_and(is_plain_path) && self.path.len() <= MAX_PATH_BYTES;
        valid.then_some(()).ok_or(VolumeRefusal::InvalidPoolPath)
    }

    /// Erasing a volume of one pool must never reach into another.
    pub(crate) fn check_apart<'a>(
        &self,
        name: &Name,
        mut others: impl Iterator<Item = (&'a Name, &'a Pool)>,
    ) -> Result<(), VolumeRefusal> {
        let directory = |pool: &Pool| format!("{}/", pool.path.trim_end_matches('/'));
        let within = |a: &Pool, b: &Pool| directory(a).starts_with(&directory(b));
        let found =
            others.find(|(other, its)| *other != name && (within(self, its) || within(its, self)));
        found.map_or(Ok(()), |(other, _)| {
            Err(VolumeRefusal::PoolsOverlap(name.clone(), other.clone()))
        })
    }
}

/// Nodes may each have a pool of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PoolKey {
    pub name: Name,
    /// `None` for a shared pool.
    pub node: Option<NodeId>,
}

impl State {
    /// The shared pools, and then each node's.
    pub fn pools(&self) -> impl Iterator<Item = (PoolKey, &Pool)> {
        let shared = self.volumes.shared_pools.iter().map(|(name, pool)| (name, None, pool));
        let local = self.members().flat_map(|member| {
            member.profile.pools.iter().map(|(name, pool)| (name, Some(member.id), pool))
        });
        shared.chain(local).map(|(name, node, pool)| (PoolKey { name: name.clone(), node }, pool))
    }

    pub fn shared_pool(&self, name: &Name) -> Option<&Pool> {
        self.volumes.shared_pools.get(name)
    }

    pub(crate) fn edited_pool(&self, name: &Name, edit: PoolEdit) -> Pool {
        let new = || (name.clone(), format!("/mnt/{name}"));
        let (class, path) =
            self.shared_pool(name).map_or_else(new, |old| (old.class.clone(), old.path.clone()));
        Pool {
            class: edit.class.unwrap_or(class),
            size: edit.size,
            path: edit.path.unwrap_or(path),
        }
    }

    /// What volumes take of the pool.
    pub fn pool_used(&self, key: &PoolKey) -> ByteCount {
        ByteCount(self.volumes.used.get(key).copied().unwrap_or(0))
    }

    /// `None` if there is no such pool.
    pub(super) fn pool_free(&self, key: &PoolKey) -> Option<ByteCount> {
        let pool = match key.node {
            None => self.shared_pool(&key.name),
            Some(node) => self.member(node)?.profile.pools.get(&key.name),
        };
        Some(ByteCount(pool?.size.0.saturating_sub(self.pool_used(key).0)))
    }

    pub(super) fn put_pool(&mut self, name: &Name, pool: &Pool) -> Result<(), Refusal> {
        pool.check()?;
        let pools = &self.volumes.shared_pools;
        pool.check_apart(
            name,
            pools.iter().chain(self.members().flat_map(|one| &one.profile.pools)),
        )?;
        if pools.get(name).is_some_and(|old| old.path != pool.path)
            && self.check_pool_holds(name, ByteCount(0)).is_err()
        {
            return Err(VolumeRefusal::PoolCannotMove(name.clone()).into());
        }
        if !pools.contains_key(name) {
            self.check_not_local(name)?;
            if pools.len() >= MAX_SHARED_POOLS {
                return Err(VolumeRefusal::TooManyPools.into());
            }
        }
        self.check_pool_holds(name, pool.size)?;
        self.volumes.shared_pools.insert(name.clone(), pool.clone());
        Ok(())
    }

    pub(super) fn delete_pool(&mut self, name: &Name) -> Result<(), Refusal> {
        self.check_pool_holds(name, ByteCount(0))?;
        if self.volumes.shared_pools.remove(name).is_none() {
            self.check_not_local(name)?;
            return Err(VolumeRefusal::UnknownPool(name.clone()).into());
        }
        Ok(())
    }

    fn check_not_local(&self, name: &Name) -> Result<(), VolumeRefusal> {
        let owner = self.members().find(|member| member.profile.pools.contains_key(name));
        owner.map_or(Ok(()), |owner| {
            Err(VolumeRefusal::PoolIsLocal { pool: name.clone(), node: owner.name.clone() })
        })
    }

    fn check_pool_holds(&self, name: &Name, size: ByteCount) -> Result<(), VolumeRefusal> {
        match self.pool_used(&PoolKey { name: name.clone(), node: None }) {
            used if used > size => Err(VolumeRefusal::PoolInUse { pool: name.clone(), used }),
            _ => Ok(()),
        }
    }
}
