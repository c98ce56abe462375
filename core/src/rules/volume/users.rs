//! The instances that use a volume, whether they name it or their images keep data in it.

use std::collections::BTreeSet;

use crate::format::Level;
use crate::model::refusal::Objection;
use crate::model::spec::Spec;
use crate::model::{FullName, Name, NodeId, WorkloadId};
use crate::state::{Instance, Placement, Revision, State, TransferStage, Volume, Workload};

/// The workloads whose specs name the volume, or of which an earlier revision still has it.
pub(super) fn workloads_of<'a>(state: &'a State, volume: &Volume) -> Vec<&'a Workload> {
    let named = state.volumes.users(volume.name()).map(|(name, _)| volume.name().sibling(name));
    let named =
        named.chain(volume.workload()).filter_map(|name| Some(state.workloads.named(&name)?.id));
    let attached = state.volumes.attachments(volume.name()).map(|it| it.instance.workload);
    let ids = BTreeSet::<WorkloadId>::from_iter(named.chain(attached));
    ids.into_iter().filter_map(|id| state.workloads.get(id)).collect()
}

/// The queued workloads that name the volume. Level 1 does not keep a volume for those.
pub(super) fn queued<'a>(state: &'a State, volume: &'a FullName) -> impl Iterator<Item = &'a Name> {
    let groups = state.queue.iter().map(|queued| &queued.group);
    let groups = groups.filter(|it| it.namespace == volume.namespace && state.level() > Level::One);
    let names_it = |spec: &&Spec| spec.template.volumes.iter().any(|it| it.name == volume.name);
    groups.flat_map(|group| &group.specs).filter(names_it).map(|spec| &spec.name)
}

pub(super) fn uses(state: &State, revision: &Revision, volume: &Volume) -> bool {
    state.volumes.used_by(revision).any(|it| it.id == volume.id)
}

pub(super) fn placements_of<'a>(
    state: &'a State,
    volume: &'a Volume,
) -> impl Iterator<Item = &'a Placement> {
    let slots = workloads_of(state, volume).into_iter().flat_map(|it| state.instances.of(it.id));
    slots.flat_map(|(_, slot)| &slot.placements).filter(|it| uses(state, &it.revision, volume))
}

/// What keeps the slot from having one of its volumes on the node just now.
pub(crate) fn hindrance(
    state: &State,
    (name, spec): (&FullName, &Spec),
    slot: &Instance,
    node: NodeId,
) -> Option<Objection> {
    state.volumes.tended_on(node).next()?;
    let named =
        spec.template.volumes.iter().filter_map(|it| state.volumes.named(&name.sibling(&it.name)));
    named.chain(state.volumes.of_images(name)).filter(|it| it.nodes.contains(&node)).find_map(
        |volume| {
            let own: Name = volume.name().name.clone();
            if volume.transfer.as_ref().is_some_and(|it| it.stage != TransferStage::Copying) {
                return Some(Objection::VolumeBusy(own));
            }
            volume.mirror.as_ref()?;
            if !volume.current_on().contains(&node) {
                let current = volume.current_on().first().map(|&it| last_name(state, volume, it));
                return Some(Objection::OldCopy { volume: own, current: current.flatten() });
            }
            // What is on a node that is lost or is to be empty is about to come here too.
            let stays = |it: &Placement| {
                let host = state.members.get(it.node).filter(|it| it.live_lease().is_some());
                !it.is_revoked() && host.is_some_and(|it| !it.is_emptying())
            };
            let mut others =
                placements_of(state, volume).filter(|it| slot.placement(it.epoch).is_none());
            others.any(|it| it.node != node && stays(it)).then_some(Objection::OpenElsewhere(own))
        },
    )
}

fn last_name(state: &State, volume: &Volume, node: NodeId) -> Option<crate::model::NodeName> {
    let left = volume.left_on.iter().find(|(_, id)| **id == node).map(|(name, _)| name);
    left.or(state.members.get(node).map(|it| &it.name)).cloned()
}
