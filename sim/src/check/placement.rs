//! Where instances may run, and beside what. The rules come from the scenario, as clients wrote them.

use berth_core::model::spec::{MonitorAction, Spec};
use berth_core::model::{FullName, Name};
use berth_core::rules::membership;
use berth_core::state::{Phase, State};
use berth_core::wire::Change;

use super::require;
use crate::excuse::Excuse;
use crate::rule::Judgement;
use crate::scenario::{IMAGE_VOLUME, ZONE, full_name};
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, Machine, World};

pub(super) struct Constraints;

pub(super) struct AntiAffinity;

pub(super) struct Writers;

/// The rules that lie in the spec and the machine alone.
pub(super) fn suits(state: &State, machine: &Machine, spec: &Spec) -> bool {
    let home = state.volumes.home_of(&full_name(&spec.name), spec);
    home.is_none_or(|(_, node)| machine.id == Some(node))
        && suits_without_data(state, machine, spec)
}

pub(super) fn suits_without_data(state: &State, machine: &Machine, spec: &Spec) -> bool {
    let mut volumes =
        spec.template.volumes.iter().map(|used| state.volumes.named(&full_name(&used.name)));
    machine.roles.worker
        && (spec.nodes.is_empty()
            || spec.nodes.iter().chain(&spec.drp_nodes).any(|node| *node == machine.name))
        && (!turns_off(spec) || !machine.profile.machine_actions.is_empty())
        && spec
            .node_labels
            .get(ZONE)
            .is_none_or(|zone| machine.profile.labels.get(ZONE) == Some(zone))
        && (spec.sandbox().is_none() || !machine.profile.weakly_fenced)
        && spec.arch.as_ref().is_none_or(|arch| *arch == machine.profile.arch)
        && volumes.all(|volume| {
            volume.is_some_and(|v| {
                v.nodes.is_empty() || machine.id.is_some_and(|id| v.nodes.contains(&id))
            })
        })
}

fn turns_off(Spec { recovery, .. }: &Spec) -> bool {
    let mut actions = recovery.monitor_action.into_iter().chain(recovery.fallback);
    recovery.stonith
        || actions.any(|action| matches!(action, MonitorAction::Reboot | MonitorAction::Crash))
}

/// Whether an operator has sent the workload there, or some version of it may go there unasked.
fn was_named(world: &World, workload: &FullName, machine: &Machine) -> bool {
    let mut changes = world.clients.iter().filter_map(|client| client.change());
    let mut versions = world.scenario.workloads.iter().map(|(name, table)| table.spec(name));
    changes.any(|change| {
        matches!(change, Change::Switch(it) if it.workload == *workload && it.to.contains(&machine.name))
    }) || versions.any(|spec| spec.name == workload.name && !spec.drp_nodes.contains(&machine.name))
}

pub(super) fn gpu_suits(machine: &Machine, device: usize, spec: &Spec) -> bool {
    let wanted = spec.template.gpu.as_ref().zip(machine.profile.gpus.get(device));
    wanted
        .is_some_and(|(wanted, gpu)| wanted.models.is_empty() || wanted.models.contains(&gpu.model))
}

pub(super) fn must_stay_apart(one: &Spec, other: &Spec) -> bool {
    one.template.anti_affinity.contains(&other.name)
        || other.template.anti_affinity.contains(&one.name)
}

/// The single-writer volumes that the spec writes to.
pub(super) fn written_alone<'a>(
    state: &'a State,
    spec: &'a Spec,
) -> impl Iterator<Item = &'a Name> {
    let written =
        spec.template.volumes.iter().filter(|used| !used.read_only).map(|used| &used.name);
    written.filter(|name| {
        state.volumes.named(&full_name(name)).is_some_and(|volume| volume.request.single_writer)
    })
}

impl Checker for Constraints {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let (Happening::TreeStarted(label), Some(machine)) = (&record.what, record.node) else {
            return Ok(());
        };
        let machine = &world.machines[machine];
        for tree in
            machine.trees.iter().filter(|tree| tree.label == *label && tree.is_of_instance())
        {
            let (spec, gpus) = (&tree.written.spec, tree.gpus());
            let unasked = spec.drp_nodes.contains(&machine.name)
                && !was_named(world, &label.workload, machine);
            // A later revision's data is nothing to an instance that keeps none, and restarts in place.
            let latest = world.committed.workloads.get(tree.revision.workload).map(|it| it.spec());
            let is_outdated = latest.is_some_and(|it| it.template != spec.template);
            let follows_data = !is_outdated || tree.written.keeps_image_data();
            let rule = if follows_data { suits } else { suits_without_data };
            // Nor is its successor's data anything to one that began at level 1, and has no volume.
            let is_of_level_one = || {
                let was_level_1 = world.scenario.nodes.values().any(|node| node.level == 1);
                let mut own = machine.trees.iter().filter(|it| it.label.epoch == label.epoch);
                let has_none =
                    own.all(|it| it.launch.binds.iter().all(|it| it.path != IMAGE_VOLUME));
                world.excuses.grant(
                    Excuse::DataOfLevelOne,
                    was_level_1 && has_none && suits_without_data(&world.committed, machine, spec),
                )
            };
            require!(
                (rule(&world.committed, machine, spec) || is_of_level_one()) && !unasked,
                "{label} may not run on {}",
                machine.name
            );
            let wanted = spec.template.gpu.as_ref().map_or(0, |gpu| gpu.thousandths.div_ceil(1000));
            let right = gpus.len() == wanted as usize
                && gpus.iter().all(|&device| gpu_suits(machine, device, spec));
            require!(right, "{label} is given the GPUs {gpus:?} of {}", machine.name);
        }
        Ok(())
    }

    fn committed(&mut self, world: &World, _: &State) -> Judgement {
        let state = &world.committed;
        for member in state.members.iter().filter(|member| member.drained) {
            let mut placements = state.instances.iter().flat_map(|(_, slot)| &slot.placements);
            let held = placements
                .any(|p| p.node == member.id && matches!(p.phase, Phase::Reserved { .. }));
            require!(!held, "an instance is on its way to {}, which is drained", member.name);
            let is_busy = || {
                let trees = world.instance_trees();
                let mut here = trees.filter(|&(at, _)| world.machines[at].id == Some(member.id));
                here.any(|(_, tree)| !world.is_handed_back(&tree.label))
            };
            let status: &str = membership::node_status(state, member).into();
            require!(
                !(status == "drained" && is_busy()),
                "{} is shown as drained, and runs a process",
                member.name
            );
        }
        Ok(())
    }
}

impl Checker for AntiAffinity {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let (Happening::TreeStarted(_), Some(machine)) = (&record.what, record.node) else {
            return Ok(());
        };
        let machine = &world.machines[machine];
        let trees: Vec<_> = machine
            .trees
            .iter()
            .filter(|tree| tree.is_of_instance())
            .map(|tree| (&tree.label, &tree.written.spec))
            .collect();
        for (at, (label, spec)) in trees.iter().enumerate() {
            if let Some((other, _)) = trees[..at]
                .iter()
                .find(|(other, its)| other.epoch != label.epoch && must_stay_apart(spec, its))
            {
                return Err(format!("{label} and {other} both run on {}", machine.name));
            }
        }
        Ok(())
    }
}

impl Checker for Writers {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        if !matches!(record.what, Happening::TreeStarted(_)) {
            return Ok(());
        }
        let mut writers = std::collections::BTreeMap::new();
        for (_, tree) in world.instance_trees() {
            for volume in written_alone(&world.committed, &tree.written.spec) {
                if let Some(other) = writers.insert(volume.clone(), &tree.label)
                    && other.epoch != tree.label.epoch
                {
                    return Err(format!("{} and {other} both write to {volume}", tree.label));
                }
            }
        }
        Ok(())
    }
}
