//! Pools of persistent storage. A node declares its own; an operator declares those that every
//! node can reach.

use serde::{Deserialize, Serialize};

use super::refusal::VolumeRefusal;
use super::spec::is_plain_path;
use super::{ByteCount, Name, NodeId};

/// Every node has a pool of this name, unless it cannot keep one apart from its others.
pub const LOCAL_POOL: &str = "local";
pub(crate) const MAX_SHARED_POOLS: usize = 1000;
pub(super) const MAX_PATH_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    /// A kind of storage, such as `ssd`, that a volume can ask for in place of a pool's name.
    pub class: Name,
    pub size: ByteCount,
    /// The directory that the pool's volumes are in.
    pub path: String,
}

/// A change to a shared pool. A field that is `None` stays as it is, or for a new pool follows from
/// its name. The leader merges the edit, so that two edits at once both take effect.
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

    /// Refuses a pool that lies within another or around it, since erasing a volume of one pool
    /// must never reach into another.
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

/// Identifies one pool. The name is not enough, since nodes may each have a pool of the same name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PoolKey {
    pub name: Name,
    /// `None` for a shared pool.
    pub node: Option<NodeId>,
}
