//! Data stays. What an image keeps at its `VOLUME` is there at the next start, and is its slot's
//! alone. A directory that has been used is never made anew.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_core::Effect;
use berth_core::model::spec::Topology;
use berth_core::model::{Epoch, FullName, Name, NodeId, VolumeId};
use berth_core::state::{Phase, Placement, State, Volume};

use super::{placement_of, require};
use crate::excuse::Excuse;
use crate::rule::Judgement;
use crate::scenario::{IMAGE_VOLUME, Resource, Written, full_name};
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, SimulatedTree, World};

#[derive(Default)]
pub(super) struct Keeping {
    /// Where each single instance's container last had its data, and the version that it was of.
    last: BTreeMap<(FullName, Name), (Directory, Arc<Written>)>,
    /// The slot that has had each directory.
    slots: BTreeMap<Directory, Option<u32>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Directory {
    machine: usize,
    volume: String,
    subpath: String,
}

/// A node is told of each directory that has been used, so that it takes no missing one for new.
#[derive(Default)]
pub(super) struct Making {
    /// The copies that each hold has had made, until it starts.
    prepared: BTreeMap<Epoch, Vec<VolumeCopy>>,
    /// The copies that have been used: by which node, and the newest epoch at the time.
    used: BTreeMap<VolumeCopy, (Option<NodeId>, Epoch)>,
}

/// A volume, and its machine unless it is shared.
type VolumeCopy = (VolumeId, Option<usize>);

impl Checker for Keeping {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let (Happening::TreeStarted(label), Some(machine)) = (&record.what, record.node) else {
            return Ok(());
        };
        let mut trees = world.machines[machine].trees.iter();
        let tree = trees.rfind(|tree| tree.label == *label && label.command.is_none());
        let Some((tree, resource)) = tree.and_then(|tree| Some((tree, tree.resource()?))) else {
            return Ok(());
        };
        let bind = tree.launch.binds.iter().find(|bind| bind.path == IMAGE_VOLUME);
        if !keeps_data(resource) {
            require!(bind.is_none(), "{label} has a volume that it has no use for");
            return Ok(());
        }
        let Some(bind) = bind else {
            let was_level_1 = world.scenario.nodes.values().any(|node| node.level == 1);
            require!(
                label.adopted || world.excuses.grant(Excuse::DataOfLevelOne, was_level_1),
                "what {label} keeps will be erased"
            );
            return Ok(());
        };
        let (volume, subpath) = (bind.root.clone(), bind.subpath.clone().unwrap_or_default());
        let here = Directory { machine, volume, subpath };
        let first = *self.slots.entry(here.clone()).or_insert(label.slot);
        require!(first == label.slot, "{label} has another slot's data, in {}", here.subpath);
        if tree.written.spec.topology != Topology::Failover {
            // Replicas may take slot 0 anywhere.
            self.last.retain(|(workload, _), _| *workload != label.workload);
        } else if tree.is_of_instance() {
            return self.has_its_data(world, tree, here);
        }
        Ok(())
    }

    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let is_gone = |old: &&Volume| world.committed.volumes.get(old.id).is_none();
        for gone in before.volumes.iter().filter(is_gone).filter(|it| it.image_data.is_some()) {
            for (_, SimulatedTree { launch, label, .. }) in world.trees() {
                let uses = launch.binds.iter().any(|bind| bind.root.ends_with(&gone.source));
                require!(!uses, "{} is deleted while {label} uses it", gone.name());
            }
        }
        Ok(())
    }
}

impl Keeping {
    fn has_its_data(&mut self, world: &World, tree: &SimulatedTree, here: Directory) -> Judgement {
        let (label, id) = (&tree.label, tree.label.resource.as_ref().expect("it is a resource"));
        let key = (label.workload.clone(), id.clone());
        let renamed = self.last.iter().find(|((workload, old), (_, written))| {
            *workload == label.workload
                && only_keeper(written, &tree.written) == Some(old)
                && only_keeper(&tree.written, written) == Some(id)
        });
        let exists = |it: &&(Directory, _)| {
            world.committed.volumes.iter().any(|volume| it.0.volume.ends_with(&volume.source))
        };
        let before =
            self.last.get(&key).filter(exists).or(renamed.map(|(_, it)| it).filter(exists));
        if let Some((before, _)) = before {
            require!(
                *before == here,
                "{label} starts without its data, which is in {}/{} on {}",
                before.volume,
                before.subpath,
                world.machines[before.machine].name
            );
        }
        self.last.insert(key, (here, tree.written.clone()));
        Ok(())
    }
}

fn keeps_data(resource: &Resource) -> bool {
    resource.image_volume && !resource.scratch
}

/// The one resource of a version that keeps data, if the other version has none of its name.
fn only_keeper<'a>(version: &'a Written, other: &Written) -> Option<&'a Name> {
    let mut keepers = version.resources.iter().filter(|(_, it)| keeps_data(it)).map(|(id, _)| id);
    keepers.next().filter(|id| keepers.next().is_none() && !other.resources.contains_key(id))
}

impl Checker for Making {
    fn effected(&mut self, world: &World, machine: usize, effect: &Effect) -> Judgement {
        let Effect::Prepare { epoch, volumes, revision, .. } = effect else { return Ok(()) };
        let (state, host, mut copies) = (&world.committed, &world.machines[machine], Vec::new());
        for (name, directory) in volumes {
            let volume = state.volumes.named(&full_name(name));
            let Some(volume) = volume.filter(|it| it.source == directory.source) else { continue };
            let copy = (volume.id, (!volume.nodes.is_empty()).then_some(machine));
            copies.push(copy);
            let Some(&(node, newest)) = self.used.get(&copy) else { continue };
            let may_be_new = || {
                let mut versions = world.scenario.workloads.iter().map(|(id, it)| it.spec(id));
                volume.image_data.is_some()
                    && node != host.id
                    && versions.any(|it| {
                        it.name == revision.spec.name && it.topology != Topology::Failover
                    })
            };
            require!(
                directory.made
                    || *epoch <= newest
                    || world.excuses.grant(Excuse::DataOfReturnedReplica, may_be_new()),
                "{} would make {} anew for epoch {epoch}, though it has been used",
                host.name,
                directory.path()
            );
        }
        // Level 1 keeps no record of what a hold has made.
        let is_recorded =
            |hold: &Placement| matches!(hold.phase, Phase::Reserved { prepared: false, .. });
        if !copies.is_empty()
            && state.floor() > 1
            && placement_of(world, *epoch).is_some_and(is_recorded)
        {
            self.prepared.insert(*epoch, copies);
        }
        Ok(())
    }

    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        if let (Happening::TreeStarted(label), Some(machine)) = (&record.what, record.node)
            && label.command.is_none()
            && let Some(copies) = self.prepared.remove(&label.epoch)
        {
            let placements = world.committed.instances.iter().flat_map(|(_, it)| &it.placements);
            let errands = world.committed.errands.iter().map(|it| it.epoch);
            let newest = placements.map(|it| it.epoch).chain(errands).fold(label.epoch, Epoch::max);
            let node = world.machines[machine].id;
            self.used.extend(copies.into_iter().map(|copy| (copy, (node, newest))));
        }
        Ok(())
    }
}
