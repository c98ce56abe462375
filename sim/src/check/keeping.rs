//! What an image keeps at its `VOLUME` is there at the next start.

use std::collections::BTreeMap;

use berth_core::model::spec::Topology;
use berth_core::model::{FullName, Name};

use super::require;
use crate::rule::Judgement;
use crate::scenario::IMAGE_VOLUME;
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, World};

/// The machine and the directory that each single instance's container last had.
#[derive(Default)]
pub(super) struct Keeping(BTreeMap<(FullName, Name), (usize, String)>);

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
        if !resource.image_volume || resource.scratch {
            require!(bind.is_none(), "{label} has a volume that it has no use for");
            return Ok(());
        }
        let Some(bind) = bind else {
            let was_level_1 = world.scenario.nodes.values().any(|node| node.level == 1);
            require!(was_level_1 || label.adopted, "what {label} keeps will be erased");
            return Ok(());
        };
        if tree.written.spec.topology != Topology::Failover {
            // Replicas may take slot 0 anywhere.
            self.0.retain(|(workload, _), _| *workload != label.workload);
        } else if tree.is_of_instance() {
            let key = (label.workload.clone(), label.resource.clone().expect("it has a resource"));
            let here = (machine, bind.root.clone());
            let Some(before) = self.0.insert(key, here.clone()) else { return Ok(()) };
            let exists = world.committed.volumes.iter().any(|it| before.1.ends_with(&it.source));
            require!(
                before == here || !exists,
                "{label} starts without its data, which is in {} on {}",
                before.1,
                world.machines[before.0].name
            );
        }
        Ok(())
    }
}
