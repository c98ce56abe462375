//! Whether all that can run does. It works out for itself where an instance would have room.

use berth_core::membership::{Member, NodeId};
use berth_core::monitor::{Condition, Instance, Phase, Placement};
use berth_core::name::Name;
use berth_core::placement::Policy;
use berth_core::workload::{OnDisconnect, Orchestrate, Spec, Workload};

use super::ledger::{Count, Size, recount};
use super::placement::{gpu_suits, must_stay_apart, suits, written_alone};
use super::{Verdict, require};
use crate::scenario::namespace;
use crate::world::World;

pub(super) fn all_runs_that_can(world: &World) -> Verdict {
    let state = &world.committed;
    state.workloads().try_for_each(|workload| runs_if_it_can(world, workload))?;
    // Only a lone new instance, for which nothing but room can stand in the way.
    for queued in state.queue().filter(|_| state.quota(&namespace()).is_none()) {
        if let [spec] = &queued.group.specs[..]
            && spec.topology.target() == 1
            && spec.template.volumes.is_empty()
            && spec.template.affinity.is_empty()
            && state.workloads().all(|workload| workload.revision.spec.name != spec.name)
        {
            require!(
                !has_room(world, spec, &Instance::default()),
                "{} is queued, though there is room",
                spec.name
            );
        }
    }
    Ok(())
}

fn runs_if_it_can(world: &World, workload: &Workload) -> Verdict {
    let (state, spec) = (&world.committed, &workload.revision.spec);
    let mut placements = state.instances().flat_map(|(_, slot)| &slot.placements);
    let awaits = |placement: &Placement| {
        let own = placement.revision.workload == workload.id;
        let mut theirs = written_alone(state, &placement.revision.spec);
        let same_volume =
            theirs.any(|volume| written_alone(state, spec).any(|ours| ours == volume));
        (own || same_volume) && is_held_up(world, spec, placement, same_volume)
    };
    if workload.deleted || workload.life.stopped.is_some() || placements.any(awaits) {
        return Ok(());
    }
    for slot in 0..spec.topology.target() {
        let instance = state.instances_of(workload.id).find(|(key, _)| key.slot == slot);
        let (_, instance) = instance.ok_or_else(|| format!("{} has no slot {slot}", spec.name))?;
        let runs = instance.placements.iter().any(|placement| runs(world, spec, placement));
        require!(
            runs || spec.policy == Some(Policy::None) || !has_room(world, spec, instance),
            "{}[{slot}] does not run its latest spec, though there is room; its placements are {:?}",
            spec.name,
            instance.placements.iter().map(|p| (p.epoch, p.node, &p.phase)).collect::<Vec<_>>()
        );
    }
    Ok(())
}

/// Whether the workload may rightly wait for this placement, on a machine that is still faulty.
fn is_held_up(world: &World, spec: &Spec, placement: &Placement, same_volume: bool) -> bool {
    let Some(machine) = world.machine_of(placement.node).filter(|&m| !world.faults.is_healed(m))
    else {
        return false;
    };
    let may_still_run = match placement.revision.spec.template.on_disconnect {
        OnDisconnect::Stop => world.machines[machine].profile.weakly_fenced,
        OnDisconnect::Keep => same_volume || spec.template.on_disconnect == OnDisconnect::Stop,
    };
    let is_orphan =
        spec.orchestrate != Orchestrate::Ha && !matches!(placement.phase, Phase::Reserved { .. });
    let lease = member(world, machine).and_then(|member| member.lease);
    may_still_run || is_orphan || lease.is_some_and(|lease| lease.expired_at.is_none())
}

fn runs(world: &World, spec: &Spec, placement: &Placement) -> bool {
    matches!(placement.phase, Phase::Granted(Condition::Running { .. }))
        && world.trees().any(|(machine, tree)| {
            tree.label.epoch == placement.epoch
                && tree.revision.spec.template == spec.template
                && may_host(world, machine, spec)
        })
}

fn has_room(world: &World, spec: &Spec, instance: &Instance) -> bool {
    recount(&world.committed).into_iter().any(|(node, count)| {
        let Some(index) = world.machine_of(node).filter(|&index| may_host(world, index, spec))
        else {
            return false;
        };
        let machine = &world.machines[index];
        let free = Size::of_machine(&machine.profile)
            .less(count.total.less(Count::of_slot(instance, node).total));
        let thousandths = spec.template.gpu.as_ref().map_or(0, |gpu| gpu.thousandths);
        let usable = (0..machine.profile.gpus.len()).filter(|&device| {
            gpu_suits(machine, device, spec)
                && Size::of_instance(&spec.template, [device]).fits_in(free)
        });
        Size::of_instance(&spec.template, []).fits_in(free)
            && usable.count() >= thousandths.div_ceil(1000) as usize
            && likes_neighbours(world, node, spec, instance)
    })
}

fn likes_neighbours(world: &World, node: NodeId, spec: &Spec, instance: &Instance) -> bool {
    let state = &world.committed;
    let placed = state.instances().flat_map(|(_, slot)| &slot.placements);
    let placed = placed
        .filter(|p| p.node == node && instance.placements.iter().all(|own| own.epoch != p.epoch));
    let held = state.reservations().flat_map(|held| {
        let here = held.places.iter().filter(|place| place.seat.node == node);
        here.map(|place| (&held.group.specs[place.spec as usize], true))
    });
    let neighbours: Vec<_> =
        placed.map(|p| (&p.revision.spec, p.phase != Phase::Revoked)).chain(held).collect();
    let has =
        |name: &Name| neighbours.iter().any(|&(other, staying)| staying && other.name == *name);
    spec.template.affinity.iter().all(has)
        && !neighbours.iter().any(|(other, _)| must_stay_apart(spec, other))
}

fn may_host(world: &World, index: usize, spec: &Spec) -> bool {
    world.faults.is_healed(index)
        && member(world, index).is_some_and(|member| !member.drained)
        && suits(world, &world.machines[index], spec)
}

fn member(world: &World, machine: usize) -> Option<&Member> {
    world.committed.member(world.machines[machine].id?)
}
