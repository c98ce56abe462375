//! Where an instance would have room, worked out without the planner.

use berth_core::model::spec::Spec;
use berth_core::model::{Name, NodeId};
use berth_core::state::{Instance, State};

use super::ledger::{Count, Size, recount};
use super::placement::{gpu_suits, must_stay_apart, suits, suits_without_data};
use crate::world::{Machine, World};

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
            let is_closed = member.frozen || member.is_emptying() || member.maintenance.is_some();
            !is_closed && !spec.drp_nodes.contains(&member.name)
        });
        let taken = count.total.less(Count::of_slot(instance, node).total);
        is_open
            && wanted(node)
            && machine.is_some_and(|machine| fits_beside(state, machine, spec, taken))
            && likes_neighbours(state, node, spec, instance)
            && super::mirrors::are_at_hand(world, state, spec, instance, node)
    })
}

/// Whether the machine suits the spec, and is large enough once this much of it is taken.
pub(super) fn fits_beside(state: &State, machine: &Machine, spec: &Spec, taken: Size) -> bool {
    let free = Size::of_machine(&machine.profile).less(taken);
    let thousandths = spec.template.gpu.as_ref().map_or(0, |gpu| gpu.thousandths);
    let usable = (0..machine.profile.gpus.len()).filter(|&device| {
        gpu_suits(machine, device, spec)
            && Size::of_instance(&spec.template, [device]).fits_in(free)
    });
    suits(state, machine, spec)
        && Size::of_instance(&spec.template, []).fits_in(free)
        && usable.count() >= thousandths.div_ceil(1000) as usize
}

/// Whether each instance of the specs can have a member to itself that `takes` it.
pub(super) fn each_has_a_node(
    state: &State,
    specs: &[Spec],
    takes: impl Fn(&Spec, NodeId) -> bool,
) -> bool {
    let mut free = Vec::from_iter(state.members.remaining().map(|it| it.id));
    let mut instances = specs.iter().flat_map(|it| (0..it.topology.target()).map(move |_| it));
    instances.all(|spec| {
        free.iter().position(|&node| takes(spec, node)).map(|at| free.remove(at)).is_some()
    })
}

/// Whether the node has room for one more instance of the spec, whatever is wrong with its machine.
pub(super) fn has_room_on(world: &World, state: &State, spec: &Spec, node: NodeId) -> bool {
    has_room_in(world, state, spec, &Instance::default(), |other| other == node)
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

/// Whether an instance that is on this machine may stay. One that keeps no data of an image need not
/// follow that of another revision.
pub(super) fn may_keep(world: &World, index: usize, spec: &Spec) -> bool {
    let machine = &world.machines[index];
    let rule = if world.written(spec).keeps_image_data() { suits } else { suits_without_data };
    world.faults.is_healed(index)
        && world.member(machine).is_some_and(|member| !member.drained)
        && rule(&world.committed, machine, spec)
}
