//! Whether all that can run does.

use super::mirrors::mirrors_of;
use berth_core::model::Policy;
use berth_core::model::spec::{MonitorAction, OnDisconnect, Orchestrate, Spec, Topology};
use berth_core::state::{
    Activity, Goal, Instance, InstanceKey, Placement, RunResult, State, Workload,
};

use super::expectation::reasons;
use super::placement::written_alone;
use super::room::{has_room, may_keep};
use super::{is_live, keeps_lease, require};
use crate::excuse::Excuse;
use crate::rule::Judgement;
use crate::scenario::Command;
use crate::world::World;

/// Every instance that has room runs. One that is frozen, or has failed for good, is let off until
/// an operator has `tended` it.
pub(super) fn all_runs_that_can(world: &World, tended: bool) -> Judgement {
    let state = &world.committed;
    for workload in state.workloads.iter() {
        runs_if_it_can(world, workload, tended).map_err(|stuck| {
            format!("{stuck}; its status says {:?}", reasons(state, &workload.spec().name))
        })?;
    }
    super::queue::none_waits_needlessly(world)
}

/// Whether some slot of the workload will not run, or move on, until an operator does something.
pub(crate) fn needs_tending(world: &World, workload: &Workload) -> bool {
    let mut slots = world.committed.instances.of(workload.id);
    workload.is_active()
        && workload.spec().job.is_none()
        && (workload.monitor.halted || slots.any(|(_, slot)| is_left_alone(world, workload, slot)))
}

fn is_left_alone(world: &World, workload: &Workload, instance: &Instance) -> bool {
    let grant = instance.current();
    let node = grant.and_then(|grant| world.committed.members.get(grant.node));
    let given_up = grant.and_then(Placement::condition).is_some_and(|is| match &is.activity {
        Activity::Failed(failure) => failure.action != MonitorAction::Switch,
        _ => false,
    });
    let standby = grant.and_then(|it| {
        world.committed.instances.get(InstanceKey::standby(workload.id, it.node))?.current()
    });
    let has_failed_beneath = workload.spec().monitor_action() != MonitorAction::Switch
        && standby.is_some_and(|it| it.failure().is_some())
        && grant.is_some_and(|it| !it.revision.standby);
    let by_hand = workload.spec().orchestrate != Orchestrate::Ha
        || grant.is_some_and(|grant| grant.revision.spec.orchestrate == Orchestrate::No);
    let boots = grant.is_some_and(|grant| {
        grant.revision.spec.orchestrate == Orchestrate::Start
            && grant.condition().is_some_and(|is| is.activity == Activity::Halted)
    });
    workload.monitor.frozen
        || instance.frozen
        || node.is_some_and(|node| node.frozen)
        || given_up
        || has_failed_beneath
        || (by_hand && !boots && !instance.ordered && !grant.is_some_and(Placement::is_up))
}

/// Whether the spec needs a single-writer volume, a mirror or an address that the placement has.
pub(super) fn are_rivals(state: &State, spec: &Spec, placement: &Placement) -> bool {
    let mut theirs = written_alone(state, &placement.revision.spec);
    let mut addresses = placement.template().addresses();
    theirs.any(|volume| written_alone(state, spec).any(|ours| ours == volume))
        || mirrors_of(state, spec)
            .any(|ours| mirrors_of(state, &placement.revision.spec).any(|it| it.id == ours.id))
        || addresses.any(|ip| spec.template.addresses().any(|ours| ours == ip))
}

/// A slot that serves may wait for its turn behind any other, and a standby or a resource that is to
/// be provisioned ties slots together. Otherwise a slot waits only for its rivals.
fn awaits_another(world: &World, workload: &Workload, instance: &Instance) -> bool {
    let (state, spec) = (&world.committed, &workload.revision.spec);
    let mut resources = world.written(spec).resources.values();
    let is_tied = instance.placements.iter().any(|one| runs(world, one))
        || resources.any(|one| one.standby || one.hooks.contains(&Command::Provision));
    let mut placements = state
        .instances
        .iter()
        .flat_map(|(_, slot)| slot.placements.iter().map(move |one| (slot, one)));
    placements.any(|(slot, placement)| {
        let own = placement.revision.workload == workload.id;
        let rivals = are_rivals(state, spec, placement);
        // A rival gives way only once its successor is prepared.
        let awaits_its_successor = || {
            slot.placements
                .iter()
                .any(|next| next.is_reserved() && is_delayed(world, spec, next, rivals))
        };
        (rivals || (own && is_tied)) && is_delayed(world, spec, placement, rivals)
            || !own && rivals && awaits_its_successor()
    })
}

/// Whether an old revision of another workload has what this one needs, and gives it up only when an
/// operator names a node for its successor.
fn awaits_a_manual_rival(state: &State, workload: &Workload) -> bool {
    let mut placements = state.instances.iter().flat_map(|(_, slot)| &slot.placements);
    placements.any(|placement| {
        let rival = state.workloads.get(placement.revision.workload).map(Workload::spec);
        placement.revision.workload != workload.id
            && rival.is_some_and(|it| it.policy == Some(Policy::None))
            && rival.is_some_and(|it| it.template != *placement.template())
            && are_rivals(state, workload.spec(), placement)
    })
}

fn runs_if_it_can(world: &World, workload: &Workload, tended: bool) -> Judgement {
    let (state, spec) = (&world.committed, &workload.revision.spec);
    if !workload.is_active() {
        return Ok(());
    }
    // A workload with an orchestration under way may have refused the operator as busy, so it does
    // not count as tended.
    let tended = tended && workload.monitor.orchestration.is_none();
    let let_off = |instance: &Instance| !tended && is_left_alone(world, workload, instance);
    let excuse = |excuse, applies| world.excuses.grant(excuse, applies);
    let waits = |instance: &Instance| {
        let mut copies = instance.placements.iter();
        let is_held_up = |copy| is_delayed(world, spec, copy, are_rivals(state, spec, copy));
        excuse(Excuse::SlotAwaitsParent, awaits_a_parent(world, workload))
            || excuse(Excuse::SlotAwaitsCopyOnFaultyMachine, copies.any(is_held_up))
            || excuse(
                Excuse::SlotAwaitsOtherOnFaultyMachine,
                awaits_another(world, workload, instance),
            )
            || excuse(Excuse::SlotAwaitsOperator, awaits_a_manual_rival(state, workload))
    };
    let slots: Vec<_> = state.instances.of(workload.id).collect();
    let serving = |instance: &Instance| instance.placements.iter().any(|one| runs(world, one));
    let up =
        slots.iter().filter(|(key, slot)| key.standby_node().is_none() && serving(slot)).count();
    let at_minimum = matches!(spec.topology, Topology::Flex { min, target, .. } if min < target && up <= min as usize);
    let no_turn = at_minimum || slots.iter().any(|(_, slot)| let_off(slot));
    super::everywhere::has_a_slot_on_each_node(world, workload)?;
    for slot in (0..spec.topology.target()).chain(super::everywhere::seated_slots(workload)) {
        let instance = state.instances.get(InstanceKey { workload: workload.id, slot });
        let instance = instance.ok_or_else(|| format!("{} has no slot {slot}", spec.name))?;
        let is_latest = |one: &Placement| {
            let machine = world.machine_of(one.node).expect("it runs there");
            workload.monitor.halted
                || (*one.template() == spec.template && may_keep(world, machine, spec))
        };
        let runs = instance.placements.iter().any(|one| {
            runs(world, one) && is_latest(one) || runs_in_spite_of_faults(world, one, spec)
        });
        let idle = spec.job.is_some() && (!instance.ordered || instance.current().is_some());
        let stands = |node| {
            let standby = state.instances.get(InstanceKey::standby(workload.id, node));
            (workload.standby.is_none() || standby.is_some_and(serving))
                && workload.own_node(slot).is_none_or(|own| own == node)
        };
        require!(
            runs || idle
                || excuse(
                    Excuse::SlotAwaitsOperator,
                    let_off(instance) || spec.policy == Some(Policy::None)
                )
                || excuse(Excuse::SlotAwaitsRoom, !has_room(world, spec, instance, stands))
                || excuse(Excuse::SlotAwaitsTurn, no_turn && serving(instance))
                || waits(instance),
            "{}[{slot}] does not run its latest spec, though there is room; {}",
            spec.name,
            describe(instance)
        );
    }
    for (node, instance) in
        slots.iter().filter_map(|&(key, slot)| Some((key.standby_node()?, slot)))
    {
        let standby = workload.standby.as_ref().filter(|_| !workload.monitor.dismantled);
        let room = standby.is_some_and(|it| has_room(world, &it.spec, instance, |one| one == node));
        // Replacing this standby would stop the instance on its node, which waits for an operator.
        let bears_one_let_off = slots
            .iter()
            .any(|(_, slot)| let_off(slot) && slot.current().is_some_and(|one| one.node == node));
        require!(
            serving(instance)
                || excuse(Excuse::SlotAwaitsOperator, let_off(instance) || bears_one_let_off)
                || excuse(Excuse::SlotAwaitsRoom, !room)
                || waits(instance),
            "{} has no standby on node {node}, though there is room; {}",
            spec.name,
            describe(instance)
        );
    }
    Ok(())
}

fn describe(instance: &Instance) -> String {
    let placements = instance.placements.iter().map(|one| (one.epoch, one.node, &one.phase));
    format!("its placements are {:?}", placements.collect::<Vec<_>>())
}

pub(super) fn is_parent(parent: &Workload, child: &Workload) -> bool {
    let (theirs, ours) = (parent.spec(), child.spec());
    !parent.deleted && (ours.parents.contains(&theirs.name) || theirs.children.contains(&ours.name))
}

/// Whether the child has yet to have its first start or that of its new revision, and some parent is
/// not ready for that.
pub(super) fn awaits_a_parent(world: &World, child: &Workload) -> bool {
    let state = &world.committed;
    let mut parents = state.workloads.iter().filter(|one| is_parent(one, child));
    let is_down = |parent: &Workload| match parent.spec().job {
        Some(_) => {
            let last = parent
                .monitor
                .runs
                .iter()
                .rfind(|it| !parent.monitor.failed.contains(&it.revision));
            let ordered = state.instances.of(parent.id).any(|(_, slot)| slot.ordered);
            ordered || !last.is_some_and(|run| run.result() == Some(&RunResult::Succeeded))
        }
        None => (state.instances.of(parent.id)).any(|(_, slot)| {
            !slot.placements.iter().any(|one| one.is_up() && keeps_lease(world, state, one.node))
        }),
    };
    let is_ahead = |parent: &Workload| {
        parent.goal() == Some(&Goal::RolledOut) && parent.revision.version == child.revision.version
    };
    let has_unrun_code = |job: &Workload| {
        let mut earlier = job.revisions().filter(|it| it.spec.template != job.spec().template);
        let last = job.monitor.runs.iter().rfind(|it| !job.monitor.failed.contains(&it.revision));
        job.spec().job.is_some()
            && last.is_some_and(|run| earlier.any(|it| it.number == run.revision))
    };
    let (is_first, is_released) = (child.monitor.awaits_parents, child.monitor.awaits_release);
    parents.any(|parent| {
        let has_job = parent.spec().job.is_some() || child.spec().runs_once();
        ((is_first || (is_released && has_job)) && is_down(parent))
            || (is_released && (is_ahead(parent) || has_unrun_code(parent)))
    })
}

/// Whether the workload may rightly wait for this placement, on a machine that is still faulty.
fn is_delayed(world: &World, spec: &Spec, placement: &Placement, rivals: bool) -> bool {
    let Some(machine) = world.machine_of(placement.node).filter(|&m| !world.faults.is_healed(m))
    else {
        return false;
    };
    let written = world.written(&placement.revision.spec);
    let may_still_run = match written.spec.template.on_disconnect {
        _ if placement.revision.standby => false,
        // A revived cluster takes no lease for proof that what its forerunner granted has stopped.
        OnDisconnect::Stop if placement.epoch.0 < world.committed.incarnation().0 => true,
        OnDisconnect::Stop if placement.anchored && !written.table.stonith => true,
        OnDisconnect::Stop if written.table.stonith => !world.can_be_fenced(machine),
        OnDisconnect::Stop => {
            let scripts =
                written.resources.values().any(|one| one.is_started() && one.outlives_its_keeper());
            scripts || placement.found.is_some() || world.machines[machine].profile.weakly_fenced
        }
        OnDisconnect::Keep => {
            rivals
                || spec.template.on_disconnect == OnDisconnect::Stop
                || placement.stop_failure().is_some()
        }
    };
    let is_orphan = spec.orchestrate != Orchestrate::Ha && !placement.is_reserved();
    let lease = world.member(&world.machines[machine]).and_then(|member| member.lease);
    may_still_run || is_orphan || lease.is_some_and(|lease| lease.expired_at.is_none())
}

/// Whether the placement is said to be up on a healed machine, and all that it needs is really
/// there.
fn runs(world: &World, placement: &Placement) -> bool {
    let machine = world.machine_of(placement.node);
    machine.is_some_and(|at| world.faults.is_healed(at) && is_whole(world, at, placement))
}

/// Whether the spec's own template runs on a machine that is faulty, and has its lease all the same.
fn runs_in_spite_of_faults(world: &World, placement: &Placement, spec: &Spec) -> bool {
    let machine = world.machine_of(placement.node).filter(|&at| !world.faults.is_healed(at));
    *placement.template() == spec.template
        && is_live(&world.committed, placement.node)
        && machine.is_some_and(|at| is_whole(world, at, placement))
}

fn is_whole(world: &World, machine: usize, placement: &Placement) -> bool {
    let trees = &world.machines[machine].trees;
    let resources = world.written(&placement.revision.spec).resources.iter();
    let mut required = resources.filter(|(_, one)| {
        one.is_started() && !one.optional && (one.standby || !placement.revision.standby)
    });
    placement.is_up()
        && required.all(|(id, resource)| {
            let promotes = resource.hooks.contains(&Command::Promote);
            let mut trees = trees.iter().filter(|tree| {
                (tree.label.resource.as_ref(), tree.label.command) == (Some(id), None)
                    && tree.revision.workload == placement.revision.workload
            });
            trees.any(|tree| match resource.standby && !placement.revision.standby {
                true => tree.label.slot.is_none() && tree.promoted == promotes,
                false => {
                    tree.label.epoch == placement.epoch
                        && tree.launch.limits.cpu_weight == placement.template().demand.cpu
                }
            })
        })
}
