//! Volumes: persistent storage that outlives instances, counted against pools and quotas.

mod attach;
mod copies;
mod create;
mod declared;
mod erase;
mod image;
mod mirror;
mod moving;
mod pool;
mod requests;
mod spare;
#[cfg(test)]
mod tests;
mod transfer;
mod users;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use attach::check_volumes;
pub(crate) use copies::{leave_copies, note_made, return_copies};
pub(crate) use create::grow_volume;
pub(crate) use declared::make_declared;
pub(crate) use erase::{hand_out_erasures, pass_erasures_on};
pub(crate) use image::keep_image_data;
pub use mirror::can_fail_over;
pub(crate) use mirror::{lead_on, open_elsewhere};
pub(crate) use pool::edited_pool;
pub use pool::pools;
pub use requests::{CopyNews, MirrorNews, VolumeChange, VolumeNews};
pub use transfer::{TRANSFER_TTL, source_of_move};
pub(crate) use users::hindrance;

use crate::model::refusal::{Refusal, VolumeRefusal};
use crate::model::{ByteCount, FullName, MAX_NAME_BYTES, Name, NodeId, Pool, VolumeId, first_free};
use crate::state::{Changes, NewVolume, Outcome, Revision, Standing, State, Subject, Volume};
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
    Change(FullName, VolumeChange),
    Report(NodeId, VolumeId, VolumeNews),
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
        VolumeCommand::Change(name, change) => state.atomically(changes, |state, changes| {
            requests::carry_out(state, name, change, changes)
        }),
        VolumeCommand::Report(node, id, news) => {
            requests::hear(state, *node, *id, news, changes).map(|()| Outcome::Done)
        }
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

/// Does what follows for transfers and mirrors from the entry that has just been executed, which has
/// touched the nodes from `first_node` on.
pub(super) fn follow(state: &mut State, first_node: usize, changes: &mut Changes) {
    transfer::follow(state, changes);
    if state.volumes.mirrors().next().is_none() {
        return;
    }
    let touched = changes.subjects.iter().filter_map(|it| match it {
        Subject::Volume(id, _) => Some(*id),
        _ => None,
    });
    let due = state.volumes.due().take_while(|&(at, _)| at <= state.head.time).map(|(_, id)| id);
    // Any node may be the spare that a mirror has lacked.
    let all =
        state.volumes.mirrors().take_while(|_| changes.nodes.len() > first_node).map(|it| it.id);
    for id in BTreeSet::from_iter(touched.chain(due).chain(all)) {
        if let Some(volume) = state.volumes.get(id).filter(|it| it.mirror.is_some()) {
            if volume.nodes.iter().any(|node| changes.nodes[first_node..].contains(node)) {
                changes.told.extend(&volume.nodes);
                changes.touch(Subject::Volume(id, volume.name().clone()));
            }
            spare::tend(state, id, changes);
        }
    }
}

/// The old cluster may have gone on past this state. A move may have been committed and its source
/// erased, so every target stays, as a volume of its own.
pub(super) fn doubt_all(state: &mut State, changes: &mut Changes) {
    for volume in Vec::from_iter(state.volumes.transfers().map(|(it, _)| it.clone())) {
        transfer::release(state, &volume, changes);
    }
    for (id, nodes) in
        Vec::from_iter(state.volumes.mirrors().map(|it| (it.id, [it.nodes[0], it.nodes[1]])))
    {
        mirror::stand(state, id, nodes, Standing::Doubted, changes);
    }
}

fn edit_volume(
    state: &mut State,
    id: VolumeId,
    changes: &mut Changes,
    edit: impl FnOnce(&mut Volume),
) {
    let mut volume = state.volumes.get(id).expect("the command checked the volume").clone();
    remove_volume(state, &volume, changes);
    edit(&mut volume);
    changes.told.extend(&volume.nodes);
    insert_volume(state, Arc::new(volume));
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

/// Deletes the image volume of a workload that is gone, if it has nothing but a sandbox's files.
pub(super) fn delete_disk_of_sandbox(
    state: &mut State,
    workload: &FullName,
    changes: &mut Changes,
) {
    let disk = state.volumes.of_images(workload).filter(|volume| {
        let mut paths = volume.image_data.iter().flat_map(|data| &data.paths);
        paths.all(|(_, path)| path == crate::model::spec::Sandbox::KEPT)
    });
    let disk = disk.filter(|_| state.workloads.live(workload).is_err());
    if let Some(name) = disk.map(|volume| volume.name().clone()) {
        // A refusal only means that an operator has found a use for the volume.
        let _ = delete_volume(state, &name, changes);
    }
}

fn delete_volume(
    state: &mut State,
    name: &FullName,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    let volume = state.volumes.found(name)?.clone();
    transfer::check_idle(&volume)?;
    if let count @ 1.. = state.volumes.attachments(name).count() {
        return Err(VolumeRefusal::VolumeAttached { volume: name.clone(), count }.into());
    }
    let declared = state.volumes.users(name).map(|(workload, _)| workload);
    if let Some(workload) = declared.chain(users::queued(state, name)).next() {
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
    changes.told.extend(
        volume.nodes.iter().filter(|_| volume.mirror.is_some() || volume.transfer.is_some()),
    );
    changes.touch(Subject::Volume(volume.id, volume.name().clone()));
}

/// A name for a volume that Berth makes for `owner`.
fn own_name(state: &State, owner: &FullName, purpose: &str) -> FullName {
    let stem = format!("{:.*}-{purpose}", MAX_NAME_BYTES - 16, owner.name.as_str());
    owner.sibling(&first_free(&stem, |name| state.volumes.named(&owner.sibling(name)).is_none()))
}
