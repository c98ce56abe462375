//! The course of a move, a backup or a restore. A move is copied while its instances run. Those are
//! then stopped for the last difference, and the copy takes the volume's place in one entry, which
//! also orders the old data erased. Until then a failure leaves the volume as it was.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::erase::order_erasure;
use super::mirror::rouse_users;
use super::users::{placements_of, uses, workloads_of};
use super::{CopyNews, edit_volume, insert_volume, remove_volume};
use crate::model::refusal::{Refusal, VolumeRefusal};
use crate::model::{FullName, MAX_TRANSFERS, NodeId, Version, VolumeId, cut};
use crate::rules::monitor;
use crate::state::{
    Changes, Member, NewVolume, Object, Reason, State, Transfer, TransferPart, TransferStage,
    Volume,
};

/// A backup or a restore ends this long after its client was last heard of.
pub const TRANSFER_TTL: Duration = Duration::from_secs(30);
const STOP_TIME: Duration = Duration::from_secs(10 * 60);
const MAX_FAILURES: u32 = 10;

/// On a refusal the state must be thrown away.
pub(super) fn enlist(
    state: &mut State,
    id: VolumeId,
    part: TransferPart,
    changes: &mut Changes,
) -> Result<(), VolumeRefusal> {
    let volume = state.volumes.get(id).expect("the command checked the volume");
    check_idle(volume)?;
    if state.volumes.transfers().count() >= MAX_TRANSFERS {
        return Err(VolumeRefusal::TooManyTransfers);
    }
    if let Some(user) = workloads_of(state, volume).iter().find(|it| it.standby.is_some()) {
        let why = format!("{} has a standby, which would keep it open", user.spec().name);
        return Err(VolumeRefusal::Unmovable(volume.name().clone(), why));
    }
    let (entry, is_move) = (state.head.version, part.is_of_a_move());
    let transfer = Transfer {
        id: entry,
        part,
        stage: if is_move { TransferStage::Copying } else { TransferStage::Stopping },
        attempt: entry,
        is_copied: false,
        progress: Default::default(),
        failures: Default::default(),
        until: (!is_move).then_some(state.head.time + TRANSFER_TTL),
    };
    edit_volume(state, id, changes, |it| (it.due, it.transfer) = (transfer.until, Some(transfer)));
    Ok(())
}

pub(super) fn check_idle(volume: &Volume) -> Result<(), VolumeRefusal> {
    volume
        .transfer
        .as_ref()
        .map_or(Ok(()), |_| Err(VolumeRefusal::VolumeBusy(volume.name().clone())))
}

/// What its client says of a backup or a restore: that it goes on, or whether it has succeeded.
pub(super) fn hear_client(
    state: &mut State,
    name: &FullName,
    id: Version,
    ended: Option<&Result<(), String>>,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let is_own = |it: &Transfer| it.id == id && !it.part.is_of_a_move();
    let volume = state.volumes.named(name).filter(|it| it.transfer.as_ref().is_some_and(is_own));
    let volume = volume.ok_or_else(|| VolumeRefusal::NoTransfer(name.clone()))?.clone();
    let until = Some(state.head.time + TRANSFER_TTL);
    match ended {
        None => edit(state, &[volume], changes, |it| it.until = until),
        Some(Err(cause)) => abort(state, id, cause, changes),
        Some(Ok(())) => {
            edit_volume(state, volume.id, changes, |it| _ = it.made_on.insert(it.nodes[0]));
            release(state, &volume, changes);
        }
    }
    Ok(())
}

pub(super) fn take_news(
    state: &mut State,
    target: &Volume,
    node: NodeId,
    attempt: Version,
    news: &CopyNews,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let is_open = |it: &&Transfer| {
        it.attempt == attempt && !it.is_copied && it.stage != TransferStage::Stopping
    };
    let transfer = target.transfer.as_ref().filter(is_open).filter(|_| target.nodes[0] == node);
    let Some(transfer @ &Transfer { part: TransferPart::FilledFrom(source), .. }) = transfer else {
        return Err(Refusal::Overtaken);
    };
    let both = Vec::from_iter([target].into_iter().chain(state.volumes.get(source)).cloned());
    match news {
        &CopyNews::Progress(done, of) => {
            Refusal::unless(done > transfer.progress.0)?;
            edit(state, &both, changes, |it| {
                (it.progress, it.failures) = ((done, of), Default::default())
            });
        }
        CopyNews::Copied => edit(state, &both, changes, |it| it.is_copied = true),
        CopyNews::Failed(cause) => {
            // A node that is away is waited for.
            let counts = both.iter().all(|it| state.members.is_live(it.nodes[0]));
            let failures = (transfer.failures.0 + u32::from(counts), cut(cause));
            if failures.0 >= MAX_FAILURES {
                abort(state, transfer.id, cause, changes);
            } else {
                edit(state, &both, changes, |it| it.failures = failures.clone());
                enter(state, &members(state, transfer.id), TransferStage::Copying, changes);
            }
        }
    }
    Ok(())
}

/// Takes each transfer as far as it can go.
pub(super) fn follow(state: &mut State, changes: &mut Changes) {
    for id in BTreeSet::from_iter(state.volumes.transfers().map(|(_, it)| it.id)) {
        while advance(state, id, changes) {}
    }
}

/// Returns whether it has come to another stage.
fn advance(state: &mut State, id: Version, changes: &mut Changes) -> bool {
    let all = members(state, id);
    let parts = || all.iter().filter_map(|it| it.transfer.as_ref());
    let first = parts().next().expect("a transfer has a volume");
    let is_move = first.part.is_of_a_move();
    let (is_copied, are_live) =
        (parts().all(|it| it.is_copied), all.iter().all(|it| state.members.is_live(it.nodes[0])));
    let failure = if all.iter().any(|it| state.is_removed(it.nodes[0])) {
        Some("one of its nodes was removed")
    } else if first.until.is_some_and(|until| until <= state.head.time) {
        Some(if is_move { "its instances did not stop" } else { "its client went away" })
    } else {
        (!is_move && !are_live).then_some("its node was lost")
    };
    let next = match first.stage {
        _ if let Some(cause) = failure => {
            abort(state, id, cause, changes);
            None
        }
        TransferStage::Still if is_move && is_copied => {
            commit(state, &all, changes);
            None
        }
        TransferStage::Copying => (is_copied && are_live).then_some(TransferStage::Stopping),
        // Its instances need not wait for a node that is away.
        _ if !are_live => Some(TransferStage::Copying),
        TransferStage::Stopping => {
            all.iter().for_each(|volume| stop_users(state, volume, changes));
            all.iter().all(|it| is_unused(state, it)).then_some(TransferStage::Still)
        }
        TransferStage::Still => None,
    };
    next.inspect(|&stage| enter(state, &all, stage, changes)).is_some()
}

fn enter(state: &mut State, all: &[Volume], stage: TransferStage, changes: &mut Changes) {
    let (attempt, now) = (state.head.version, state.head.time);
    edit(state, all, changes, |it| {
        (it.stage, it.attempt, it.is_copied) = (stage, attempt, false);
        if it.part.is_of_a_move() {
            it.until = (stage == TransferStage::Stopping).then_some(now + STOP_TIME);
        }
    });
    all.iter().for_each(|volume| rouse_users(state, volume, changes));
}

/// A job's run is left to end.
fn stop_users(state: &mut State, volume: &Volume, changes: &mut Changes) {
    let stops = |it: &&crate::state::Placement| {
        it.is_reserved() || (it.is_granted() && it.revision.spec.job.is_none())
    };
    let running = placements_of(state, volume).filter(stops).map(|it| (it.key(), it.epoch));
    let running = Vec::from_iter(running);
    if !running.is_empty() {
        let note = "its instances stop for a backup, or for the last difference of a move";
        state.tell(
            Object::Volume(volume.name().clone()),
            None,
            Reason::VolumeStilled,
            note.to_owned(),
        );
    }
    for (key, epoch) in running {
        monitor::edit_instance(state, key, changes, |slot| slot.displace(epoch));
    }
}

fn is_unused(state: &State, volume: &Volume) -> bool {
    let mut errands = volume.nodes.iter().flat_map(|&node| state.errands.on(node));
    placements_of(state, volume).next().is_none()
        && !errands.any(|it| uses(state, &it.revision, volume))
}

fn commit(state: &mut State, all: &[Volume], changes: &mut Changes) {
    for target in all {
        let Some(Transfer { part: TransferPart::FilledFrom(source), .. }) = target.transfer else {
            continue;
        };
        let old = state.volumes.get(source).expect("it is not deleted while it moves").clone();
        remove_volume(state, &old, changes);
        remove_volume(state, target, changes);
        let mut new = Volume {
            request: NewVolume { mirror: target.request.mirror, ..old.request.clone() },
            created_at: old.created_at,
            image_data: old.image_data.clone(),
            transfer: None,
            due: None,
            ..target.clone()
        };
        new.made_on.insert(new.nodes[0]);
        let places = Vec::from_iter(new.nodes.iter().map(|&node| state.members.name_of(node)));
        state.tell(
            Object::Volume(old.name().clone()),
            None,
            Reason::VolumeMoved,
            format!("it is on {} now", places.join(" and ")),
        );
        changes.touch(crate::state::Subject::Volume(new.id, new.name().clone()));
        insert_volume(state, Arc::new(new.clone()));
        order_erasure(state, &old, changes);
        rouse_users(state, &new, changes);
        // An instance of an earlier revision may have run on without the volume, anchored by it.
        for id in Vec::from_iter(workloads_of(state, &new).into_iter().map(|it| it.id)) {
            monitor::edit_slots(state, id, changes, |_, _| {});
        }
    }
}

/// Erases what was being filled, and leaves the rest as it was.
pub(super) fn abort(state: &mut State, id: Version, cause: &str, changes: &mut Changes) {
    for volume in members(state, id) {
        let part = volume.transfer.as_ref().expect("it is of the transfer").part;
        if matches!(part, TransferPart::FilledFrom(_) | TransferPart::Loaded) {
            remove_volume(state, &volume, changes);
            order_erasure(state, &volume, changes);
        } else {
            release(state, &volume, changes);
        }
        if !matches!(part, TransferPart::FilledFrom(_)) {
            state.tell(
                Object::Volume(volume.name().clone()),
                None,
                Reason::TransferFailed,
                cut(cause),
            );
        }
    }
}

pub(super) fn release(state: &mut State, volume: &Volume, changes: &mut Changes) {
    edit_volume(state, volume.id, changes, |it| (it.transfer, it.due) = (None, None));
    rouse_users(state, volume, changes);
}

fn members(state: &State, id: Version) -> Vec<Volume> {
    state
        .volumes
        .transfers()
        .filter(|(_, it)| it.id == id)
        .map(|(volume, _)| volume.clone())
        .collect()
}

fn edit(
    state: &mut State,
    volumes: &[Volume],
    changes: &mut Changes,
    edit: impl Fn(&mut Transfer),
) {
    for volume in volumes {
        edit_volume(state, volume.id, changes, |volume| {
            volume.transfer.iter_mut().for_each(&edit);
            volume.due = volume.transfer.as_ref().and_then(|it| it.until);
        });
    }
}

/// The node that has the volume's files, if this transfer moves them to `target`.
pub fn source_of_move(
    state: &State,
    volume: VolumeId,
    transfer: Version,
    target: NodeId,
) -> Option<&Member> {
    let source = state.volumes.get(volume)?;
    let TransferPart::MovesTo(to) = source.transfer.as_ref().filter(|it| it.id == transfer)?.part
    else {
        return None;
    };
    state
        .members
        .get(source.nodes[0])
        .filter(|_| state.volumes.get(to).is_some_and(|it| it.nodes[0] == target))
}
