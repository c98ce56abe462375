//! A workload on every node has a slot for each worker that suits it and for no other, and never runs
//! twice on one.

use std::collections::BTreeSet;

use berth_core::model::NodeId;
use berth_core::model::spec::{Spec, Topology};
use berth_core::state::{Member, State, Workload};

use super::ledger::Size;
use super::room::fits_beside;
use super::{new_placements, require};
use crate::rule::Judgement;
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, World};

pub(super) struct OnePerNode;

impl Checker for OnePerNode {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let (Happening::TreeStarted(label), Some(machine)) = (&record.what, record.node) else {
            return Ok(());
        };
        let trees = world.machines[machine].trees.iter();
        let own = trees.filter(|it| {
            it.is_of_instance()
                && it.label.workload == label.workload
                && it.written.table.every_node
        });
        let epochs = BTreeSet::from_iter(own.map(|it| it.label.epoch));
        require!(epochs.len() <= 1, "{label} starts beside another instance of its workload");
        Ok(())
    }

    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let revised = world
            .committed
            .workloads
            .iter()
            .filter(|it| it.revision.version > before.version() && !it.deleted);
        for workload in revised.filter(|it| it.spec().topology == Topology::EveryNode) {
            let mut due =
                world.committed.members.remaining().filter(|it| is_due_on(world, workload, it.id));
            if let Some(member) = due.find(|it| !workload.monitor.seats.contains(&Some(it.id))) {
                return Err(format!(
                    "the new revision of {} has no slot on {}",
                    workload.spec().name,
                    member.name
                ));
            }
        }
        for (old, hold) in new_placements(before, &world.committed) {
            let left = old.and_then(|it| it.current()).filter(|it| it.node != hold.node);
            let is_spread = |spec: &Spec| spec.topology == Topology::EveryNode;
            if let Some(left) =
                left.filter(|it| is_spread(&it.revision.spec) && is_spread(&hold.revision.spec))
            {
                let workload = world
                    .committed
                    .workloads
                    .get(hold.revision.workload)
                    .ok_or("a slot has no workload")?;
                require!(
                    !is_due_on(world, workload, left.node),
                    "{}[{}] moves, though its node still suits it",
                    workload.spec().name,
                    hold.slot
                );
            }
        }
        Ok(())
    }
}

pub(super) fn seated_slots(workload: &Workload) -> impl Iterator<Item = u32> {
    (0..).zip(&workload.monitor.seats).filter_map(|(slot, seat)| seat.and(Some(slot)))
}

/// Whether each of these slots runs is judged as that of any other.
pub(super) fn has_a_slot_on_each_node(world: &World, workload: &Workload) -> Judgement {
    let is_healed = |node| world.machine_of(node).is_some_and(|it| world.faults.is_healed(it));
    for member in world.committed.members.iter().filter(|it| it.removed || is_healed(it.id)) {
        let slots = workload.monitor.seats.iter().filter(|&&seat| seat == Some(member.id)).count();
        require!(
            slots == usize::from(is_due_on(world, workload, member.id)),
            "{} has {slots} slots on {}",
            workload.spec().name,
            member.name
        );
    }
    Ok(())
}

fn is_due_on(world: &World, workload: &Workload, node: NodeId) -> bool {
    let (state, written) = (&world.committed, world.written(workload.spec()));
    written.table.every_node
        && state
            .members
            .get(node)
            .is_some_and(|it| suits_every_node(world, state, &written.spec, it))
}

/// Whether the member would have a slot, if the spec were of a workload on every node.
pub(super) fn suits_every_node(world: &World, state: &State, spec: &Spec, member: &Member) -> bool {
    let machine = world.machine_of(member.id).map(|it| &world.machines[it]);
    !(member.drained || member.removed)
        && machine.is_some_and(|it| fits_beside(state, it, spec, Size::default()))
}
