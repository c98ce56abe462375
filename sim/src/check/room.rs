//! Where an instance would have room, worked out without the planner.

use berth_core::model::spec::Spec;
use berth_core::model::{Name, NodeId};
use berth_core::state::{Instance, State};

use super::ledger::{Count, Size, recount};
use super::placement::{gpu_suits, must_stay_apart, suits};
use crate::world::World;

/// Whether the instance has room on some healed node that `wanted` lets through.
pub(super) fn has_room(
    world: &World,
    spec: &Spec,
    instance: &Instance,
    wanted: impl Fn(NodeId) -> bool,
) -> bool {
    let is_healed = |node| world.machine_of(node).is_some_and(|it| world.faults.is_healed(it));
    has_room_in(world, &world.committed, spec, instance, |node| is_healed(node) && wanted(node))
}

/// The same in any state, and whatever is wrong with the machines.
pub(super) fn has_room_in(
    world: &World,
    state: &State,
    spec: &Spec,
    instance: &Instance,
    wanted: impl Fn(NodeId) -> bool,
) -> bool {
    recount(state).into_iter().any(|(node, count)| {
        let machine = world.machine_of(node).map(|index| &world.machines[index]);
        let is_open = state.members.get(node).is_some_and(|member| {
            let is_closed = member.frozen || member.drained || member.maintenance.is_some();
            !is_closed && !spec.drp_nodes.contains(&member.name)
        });
        let Some(machine) = machine.filter(|it| is_open && wanted(node) && suits(world, it, spec))
        else {
            return false;
        };
        let free = Size::of_machine(&machine.profile)
            .less(count.total.less(Count::of_slot(instance, node).total));
        let thousandths = spec.template.gpu.as_ref().map_or(0, |gpu| gpu.thousandths);
        let usable = (0..machine.profile.gpus.len()).filter(|&device| {
            gpu_suits(machine, device, spec)
                && Size::of_instance(&spec.template, [device]).fits_in(free)
        });
        Size::of_instance(&spec.template, []).fits_in(free)
            && usable.count() >= thousandths.div_ceil(1000) as usize
            && likes_neighbours(state, node, spec, instance)
    })
}

fn likes_neighbours(state: &State, node: NodeId, spec: &Spec, instance: &Instance) -> bool {
    let placed = state.instances.iter().flat_map(|(_, slot)| &slot.placements);
    let placed = placed.filter(|p| {
        p.node == node
            && !p.revision.standby
            && instance.placements.iter().all(|own| own.epoch != p.epoch)
    });
    let held = state.reservations.iter().flat_map(|held| {
        let here = held.places.iter().filter(|place| place.seat.node == node);
        here.map(|place| (&held.group.specs[place.spec as usize], true))
    });
    let neighbours: Vec<_> =
        placed.map(|p| (&p.revision.spec, !p.is_revoked())).chain(held).collect();
    let has =
        |name: &Name| neighbours.iter().any(|&(other, staying)| staying && other.name == *name);
    spec.template.affinity.iter().all(has)
        && !neighbours.iter().any(|(other, _)| must_stay_apart(spec, other))
}

/// Whether an instance that is on this machine may stay.
pub(super) fn may_keep(world: &World, index: usize, spec: &Spec) -> bool {
    let machine = &world.machines[index];
    world.faults.is_healed(index)
        && world.member(machine).is_some_and(|member| !member.drained)
        && suits(world, machine, spec)
}
