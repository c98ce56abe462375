//! Where a volume that is mirrored or in a transfer can be had, and how such volumes must stand in the end.

use berth_core::model::spec::Spec;
use berth_core::model::{Name, NodeId, NodeName};
use berth_core::state::{Instance, Standing, State, TransferStage, Volume};

use super::require;
use crate::rule::Judgement;
use crate::scenario::full_name;
use crate::world::World;

fn named_by<'a>(state: &'a State, spec: &'a Spec) -> impl Iterator<Item = &'a Volume> {
    spec.template.volumes.iter().filter_map(|used| state.volumes.named(&full_name(&used.name)))
}

pub(super) fn mirrors_of<'a>(state: &'a State, spec: &'a Spec) -> impl Iterator<Item = &'a Volume> {
    named_by(state, spec).filter(|it| it.mirror.is_some())
}

/// Whether the slot could have its volumes on the node now.
pub(super) fn are_at_hand(
    world: &World,
    state: &State,
    spec: &Spec,
    slot: &Instance,
    node: NodeId,
) -> bool {
    let is_open_elsewhere = |volume: &Volume| {
        let others = state.instances.iter().flat_map(|(_, it)| &it.placements);
        let mut others = others.filter(|it| it.node != node && slot.placement(it.epoch).is_none());
        others.any(|it| mirrors_of(state, &it.revision.spec).any(|it| it.id == volume.id))
    };
    named_by(state, spec)
        .all(|it| it.transfer.as_ref().is_none_or(|it| it.stage == TransferStage::Copying))
        && mirrors_of(state, spec).all(|it| can_open(world, it, node) && !is_open_elsewhere(it))
}

/// Whether one of the spec's mirrors has no copy that may be opened.
pub(super) fn lacks_a_copy(world: &World, spec: &Spec) -> bool {
    mirrors_of(&world.committed, spec)
        .any(|volume| !volume.nodes.iter().any(|&node| can_open(world, volume, node)))
}

/// Each mirror that needs an operator's word to go on, and a node whose copy would do.
pub(crate) fn stranded_mirrors(world: &World) -> Vec<(Name, NodeName)> {
    let stranded = world
        .committed
        .volumes
        .mirrors()
        .filter(|volume| !volume.nodes.iter().any(|&node| can_open(world, volume, node)));
    let choice = |volume: &Volume| {
        let node = volume
            .nodes
            .iter()
            .find(|&&node| world.mirror_on(volume, node).is_some_and(|it| it.is_whole()))?;
        Some((volume.name().name.clone(), world.committed.members.get(*node)?.name.clone()))
    };
    stranded.filter_map(choice).collect()
}

/// Once all is healed, no transfer is left, and each mirror that has a good copy and two nodes is in step.
pub(super) fn have_settled(world: &World) -> Judgement {
    let state = &world.committed;
    require!(world.data.archivists == 0, "a client is still at its archive");
    if let Some((volume, transfer)) = state.volumes.transfers().next() {
        return Err(format!("{} is still in {transfer:?}", volume.name()));
    }
    for volume in state.volumes.mirrors() {
        let (standing, name) = (volume.mirror.as_ref().map(|it| it.standing), volume.name());
        let [first, second] = [0, 1].map(|at| world.mirror_on(volume, volume.nodes[at]));
        let is_due = match (standing, first, second) {
            _ if volume.nodes.iter().any(|&node| state.is_removed(node)) => false,
            (Some(Standing::Doubted), Some(first), Some(second)) => {
                first.is_good() && second.is_whole() && !first.has_split_from(second)
            }
            (Some(Standing::Doubted), ..) => false,
            _ => can_open(world, volume, volume.nodes[0]),
        };
        require!(
            !is_due || standing == Some(Standing::InStep),
            "the copies of {name} are not in step: {:?}",
            volume.mirror
        );
        if standing == Some(Standing::InStep) && is_due {
            let are_alike = first
                .zip(second)
                .is_some_and(|(a, b)| a.is_good() && b.is_good() && a.writes == b.writes);
            require!(are_alike, "the copies of {name} are said to be in step, and differ");
        }
    }
    Ok(())
}

fn can_open(world: &World, volume: &Volume, node: NodeId) -> bool {
    let is_forced = volume.mirror.as_ref().is_some_and(|it| it.is_forced);
    let is_fit = world
        .mirror_on(volume, node)
        .map_or(!volume.made_on.contains(&node), |it| it.is_good() || (is_forced && it.is_whole()));
    volume.current_on().contains(&node) && !world.committed.is_removed(node) && is_fit
}
