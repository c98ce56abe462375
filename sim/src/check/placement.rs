//! Where instances may run, and beside what. The rules come from the scenario, as clients wrote them.

use berth_core::monitor::Phase;
use berth_core::name::Name;
use berth_core::state::State;
use berth_core::workload::Spec;

use super::{Checker, Verdict, require};
use crate::scenario::{ZONE, full_name};
use crate::trace::{Happening, Record};
use crate::world::{Machine, World};

pub(super) struct Constraints;

pub(super) struct AntiAffinity;

pub(super) struct Writers;

/// The rules that lie in the spec and the machine alone.
pub(super) fn suits(world: &World, machine: &Machine, spec: &Spec) -> bool {
    let mut volumes =
        spec.template.volumes.iter().map(|used| world.committed.volume(&full_name(&used.name)));
    machine.roles.worker
        && (spec.nodes.is_empty() || spec.nodes.contains(&machine.name))
        && spec
            .node_labels
            .get(ZONE)
            .is_none_or(|zone| machine.profile.labels.get(ZONE) == Some(zone))
        && spec.arch.as_ref().is_none_or(|arch| *arch == machine.profile.arch)
        && volumes.all(|volume| {
            volume.is_some_and(|v| {
                v.nodes.is_empty() || machine.id.is_some_and(|id| v.nodes.contains(&id))
            })
        })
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

/// The single-writer volumes that it writes to.
pub(super) fn written_alone<'a>(
    state: &'a State,
    spec: &'a Spec,
) -> impl Iterator<Item = &'a Name> {
    let written =
        spec.template.volumes.iter().filter(|used| !used.read_only).map(|used| &used.name);
    written.filter(|name| {
        state.volume(&full_name(name)).is_some_and(|volume| volume.request.single_writer)
    })
}

impl Checker for Constraints {
    fn happened(&mut self, world: &World, record: &Record) -> Verdict {
        let (Happening::TreeStarted(label), Some(machine)) = (&record.what, record.node) else {
            return Ok(());
        };
        let machine = &world.machines[machine];
        for tree in machine.trees.iter().filter(|tree| tree.label == *label) {
            let spec = world.scenario.as_written(&tree.revision.spec);
            require!(suits(world, machine, &spec), "{label} may not run on {}", machine.name);
            let wanted = spec.template.gpu.as_ref().map_or(0, |gpu| gpu.thousandths.div_ceil(1000));
            let right = tree.gpus.len() == wanted as usize
                && tree.gpus.iter().all(|&device| gpu_suits(machine, device, &spec));
            require!(right, "{label} is given the GPUs {:?} of {}", tree.gpus, machine.name);
        }
        Ok(())
    }

    fn committed(&mut self, world: &World, _: &State) -> Verdict {
        let state = &world.committed;
        for member in state.members().filter(|member| member.drained) {
            let mut placements = state.instances().flat_map(|(_, slot)| &slot.placements);
            let held = placements
                .any(|p| p.node == member.id && matches!(p.phase, Phase::Reserved { .. }));
            require!(!held, "an instance is on its way to {}, which is drained", member.name);
            let busy =
                world.trees().any(|(machine, _)| world.machines[machine].id == Some(member.id));
            let status: &str = state.node_status(member).into();
            require!(
                !(busy && status == "drained"),
                "{} is shown as drained, and runs a process",
                member.name
            );
        }
        Ok(())
    }
}

impl Checker for AntiAffinity {
    fn happened(&mut self, world: &World, record: &Record) -> Verdict {
        let (Happening::TreeStarted(_), Some(machine)) = (&record.what, record.node) else {
            return Ok(());
        };
        let machine = &world.machines[machine];
        let trees: Vec<_> = machine
            .trees
            .iter()
            .map(|tree| (&tree.label, world.scenario.as_written(&tree.revision.spec)))
            .collect();
        for (at, (label, spec)) in trees.iter().enumerate() {
            if let Some((other, _)) =
                trees[..at].iter().find(|(_, other)| must_stay_apart(spec, other))
            {
                return Err(format!("{label} and {other} both run on {}", machine.name));
            }
        }
        Ok(())
    }
}

impl Checker for Writers {
    fn happened(&mut self, world: &World, record: &Record) -> Verdict {
        if !matches!(record.what, Happening::TreeStarted(_)) {
            return Ok(());
        }
        let mut writers = std::collections::BTreeMap::new();
        for (_, tree) in world.trees() {
            let spec = world.scenario.as_written(&tree.revision.spec);
            for volume in written_alone(&world.committed, &spec) {
                if let Some(other) = writers.insert(volume.clone(), &tree.label) {
                    return Err(format!("{} and {other} both write to {volume}", tree.label));
                }
            }
        }
        Ok(())
    }
}
