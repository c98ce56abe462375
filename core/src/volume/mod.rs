//! Volumes: persistent storage that outlives instances, counted against pools and quotas.

mod attach;
mod create;
mod data;
mod pool;
mod refusal;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

pub use attach::Attachment;
pub use create::{NewVolume, PoolChoice};
pub use data::{Location, VolumeDirectory};
pub use pool::{Pool, PoolEdit, PoolKey};
pub use refusal::VolumeRefusal;

use crate::catalog::Subject;
use crate::membership::NodeId;
use crate::name::{FullName, Name};
use crate::namespace::QuotaKind;
use crate::placement::ByteCount;
use crate::state::{Changes, Outcome, Refusal, State, recount};
use crate::time::WallTime;

crate::number! {
    /// The index of the entry that created a volume.
    VolumeId(u64)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    pub id: VolumeId,
    pub request: NewVolume,
    pub pool: Name,
    pub source: String,
    /// Empty for a shared volume.
    pub nodes: Vec<NodeId>,
    pub charges: Vec<(PoolKey, ByteCount)>,
    pub created_at: WallTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum VolumeKind {
    /// On one node, to which it pins its instances.
    Local,
    /// A separate copy on each of its nodes.
    PerNode,
    /// Reached from every node.
    Shared,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum VolumeCommand {
    Create(NewVolume),
    Delete(FullName),
    PutPool(Name, Pool),
    DeletePool(Name),
    Grow(FullName, ByteCount),
    /// A node's word.
    Erased(NodeId, VolumeId),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Volumes {
    pub by_id: OrdMap<VolumeId, Arc<Volume>>,
    pub shared_pools: OrdMap<Name, Pool>,
    pub erasures: OrdMap<(NodeId, VolumeId), Location>,
    by_name: OrdMap<FullName, VolumeId>,
    by_source: OrdSet<(String, VolumeId)>,
    used: OrdMap<PoolKey, u64>,
    users: OrdMap<FullName, BTreeMap<Name, bool>>,
    attachments: OrdMap<(FullName, crate::monitor::Epoch), Attachment>,
}

impl Volume {
    pub fn name(&self) -> &FullName {
        &self.request.name
    }

    pub fn kind(&self) -> VolumeKind {
        match self.nodes.len() {
            0 => VolumeKind::Shared,
            1 => VolumeKind::Local,
            _ => VolumeKind::PerNode,
        }
    }

    pub(crate) fn reaches(&self, node: NodeId) -> bool {
        self.nodes.is_empty() || self.nodes.contains(&node)
    }

    fn usage(&self) -> impl Iterator<Item = (QuotaKind, u128)> {
        let pools = self
            .charges
            .iter()
            .map(|(key, size)| (QuotaKind::Pool(key.name.clone()), size.0.into()));
        pools.chain([(QuotaKind::Volumes, 1)])
    }
}

impl State {
    /// Newest first.
    pub fn volumes(&self) -> impl Iterator<Item = &Volume> {
        self.volumes.by_id.values().rev().map(Arc::as_ref)
    }

    pub fn volume(&self, name: &FullName) -> Option<&Volume> {
        self.volume_by_id(*self.volumes.by_name.get(name)?)
    }

    pub fn volume_by_id(&self, id: VolumeId) -> Option<&Volume> {
        self.volumes.by_id.get(&id).map(Arc::as_ref)
    }

    /// Newest first.
    pub fn volumes_of_source(&self, source: &str) -> impl Iterator<Item = &Volume> {
        let ids = self
            .volumes
            .by_source
            .range((source.to_owned(), VolumeId(0))..=(source.to_owned(), VolumeId(u64::MAX)));
        ids.rev().filter_map(|&(_, id)| self.volume_by_id(id))
    }

    pub(crate) fn execute_volume(
        &mut self,
        command: &VolumeCommand,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        match command {
            VolumeCommand::Create(request) => {
                self.atomically(changes, |state, changes| state.create_volume(request, changes))
            }
            VolumeCommand::Delete(name) => self.delete_volume(name, changes),
            VolumeCommand::Grow(name, size) => {
                self.atomically(changes, |state, changes| state.grow_volume(name, *size, changes))
            }
            &VolumeCommand::Erased(node, id) => {
                self.confirm_erasure(node, id, changes).map(|()| Outcome::Done)
            }
            VolumeCommand::PutPool(name, pool) => self.put_pool(name, pool).map(|()| Outcome::Done),
            VolumeCommand::DeletePool(name) => self.delete_pool(name).map(|()| Outcome::Done),
        }
    }

    pub(crate) fn insert_volume(&mut self, volume: Arc<Volume>) {
        self.add_usage(&volume.name().namespace, volume.usage());
        for (key, size) in &volume.charges {
            recount(&mut self.volumes.used, key.clone(), |used| *used += size.0);
        }
        self.volumes.by_name.insert(volume.name().clone(), volume.id);
        self.volumes.by_source.insert((volume.source.clone(), volume.id));
        self.volumes.by_id.insert(volume.id, volume);
    }

    /// Those of a purged workload's volumes that nothing else names or has attached.
    pub(crate) fn delete_unused_volumes(
        &mut self,
        revision: &crate::workload::Revision,
        changes: &mut Changes,
    ) {
        for used in &revision.spec.template.volumes {
            // A refusal says that it is in use.
            let _ = self.delete_volume(&revision.full_name().sibling(&used.name), changes);
        }
    }

    fn delete_volume(
        &mut self,
        name: &FullName,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        let volume =
            self.volume(name).ok_or_else(|| VolumeRefusal::VolumeNotFound(name.clone()))?.clone();
        if let count @ 1.. = self.attachments(name).count() {
            return Err(VolumeRefusal::VolumeAttached { volume: name.clone(), count }.into());
        }
        if let Some((workload, _)) = self.users(name).next() {
            return Err(VolumeRefusal::VolumeInUse {
                volume: name.clone(),
                workload: workload.clone(),
            }
            .into());
        }
        self.remove_volume(&volume, changes);
        let erased = self.order_erasure(&volume, changes);
        Ok(Outcome::VolumeDeleted { reclaimable: erased.then_some(volume.source) })
    }

    fn remove_volume(&mut self, volume: &Volume, changes: &mut Changes) {
        self.remove_usage(&volume.name().namespace, volume.usage());
        for (key, size) in &volume.charges {
            recount(&mut self.volumes.used, key.clone(), |used| *used -= size.0);
        }
        self.volumes.by_name.remove(volume.name());
        self.volumes.by_source.remove(&(volume.source.clone(), volume.id));
        self.volumes.by_id.remove(&volume.id);
        changes.touch(Subject::Volume(volume.id, volume.name().clone()));
    }
}
