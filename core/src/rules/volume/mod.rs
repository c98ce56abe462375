//! Volumes: persistent storage that outlives instances, counted against pools and quotas.

mod attach;
mod copies;
mod create;
mod erase;
mod image;
mod pool;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use attach::check_volumes;
pub(crate) use copies::{leave_copies, note_made, return_copies};
pub(crate) use create::grow_volume;
pub(crate) use erase::{hand_out_erasures, pass_erasures_on};
pub(crate) use image::keep_image_data;
pub(crate) use pool::edited_pool;
pub use pool::pools;

use crate::model::refusal::{Refusal, VolumeRefusal};
use crate::model::{ByteCount, FullName, Name, NodeId, Pool, VolumeId};
use crate::state::{Changes, NewVolume, Outcome, Revision, State, Subject, Volume};
use create::create_volume;
use erase::{confirm_erasure, order_erasure};
use pool::{delete_pool, put_pool};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum VolumeCommand {
    Create(NewVolume),
    Delete(FullName),
    PutPool(Name, Pool),
    DeletePool(Name),
    Grow(FullName, ByteCount),
    /// This node reports that it has erased the volume's data.
    Erased(NodeId, VolumeId),
}

pub(super) fn execute(
    state: &mut State,
    command: &VolumeCommand,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    match command {
        VolumeCommand::Create(request) => {
            state.atomically(changes, |state, changes| create_volume(state, request, changes))
        }
        VolumeCommand::Delete(name) => delete_volume(state, name, changes),
        VolumeCommand::Grow(name, size) => {
            state.atomically(changes, |state, changes| grow_volume(state, name, *size, changes))
        }
        &VolumeCommand::Erased(node, id) => {
            confirm_erasure(state, node, id, changes).map(|()| Outcome::Done)
        }
        VolumeCommand::PutPool(name, pool) => put_pool(state, name, pool).map(|()| Outcome::Done),
        VolumeCommand::DeletePool(name) => delete_pool(state, name).map(|()| Outcome::Done),
    }
}

pub(super) fn insert_volume(state: &mut State, volume: Arc<Volume>) {
    state.namespaces.add_usage(&volume.name().namespace, volume.usage());
    state.volumes.insert(volume);
}

/// Deletes those of a purged workload's volumes that nothing else names or has attached.
pub(super) fn delete_unused_volumes(state: &mut State, revision: &Revision, changes: &mut Changes) {
    for name in Vec::from_iter(state.volumes.used_by(revision).map(|it| it.name().clone())) {
        // A refusal only means that the volume is in use, and so stays.
        let _ = delete_volume(state, &name, changes);
    }
}

fn delete_volume(
    state: &mut State,
    name: &FullName,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    let volume = state
        .volumes
        .named(name)
        .ok_or_else(|| VolumeRefusal::VolumeNotFound(name.clone()))?
        .clone();
    if let count @ 1.. = state.volumes.attachments(name).count() {
        return Err(VolumeRefusal::VolumeAttached { volume: name.clone(), count }.into());
    }
    if let Some((workload, _)) = state.volumes.users(name).next() {
        return Err(VolumeRefusal::VolumeInUse {
            volume: name.clone(),
            workload: workload.clone(),
        }
        .into());
    }
    if let Some(workload) = volume.workload().and_then(|name| state.workloads.named(&name)) {
        let placed = state.instances.of(workload.id).map(|(_, it)| it.placements.len());
        if let count @ 1.. = placed.sum() {
            return Err(VolumeRefusal::VolumeAttached { volume: name.clone(), count }.into());
        }
        changes.room_freed = true;
    }
    remove_volume(state, &volume, changes);
    let erased = order_erasure(state, &volume, changes);
    Ok(Outcome::VolumeDeleted { reclaimable: erased.then_some(volume.source) })
}

fn remove_volume(state: &mut State, volume: &Volume, changes: &mut Changes) {
    state.namespaces.remove_usage(&volume.name().namespace, volume.usage());
    state.volumes.remove(volume);
    changes.touch(Subject::Volume(volume.id, volume.name().clone()));
}
