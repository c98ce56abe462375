//! The order of resources within an instance: each starts after those before it, and stops before
//! they do.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_core::model::{Epoch, Name};

use super::{placement_of, require};
use crate::rule::Judgement;
use crate::scenario::{Command, Kind, Resource};
use crate::trace::{Ending, Happening, TraceRecord, TreeLabel};
use crate::world::{Checker, SimulatedTree, World};

#[derive(Default)]
pub(super) struct Order {
    /// When each resource of each epoch was last started.
    started: BTreeMap<(Epoch, Name), Duration>,
    /// The resources that have been ready since they were started, or whose promotion has
    /// succeeded.
    ready: BTreeSet<(Epoch, Name)>,
}

fn rank<'a>(id: &'a Name, resource: &'a Resource) -> (Kind, &'a Name) {
    let kind = if resource.inside.is_some() { Kind::Process } else { resource.kind };
    (kind, resource.parallel.as_ref().unwrap_or(id))
}

impl Checker for Order {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let (Some(machine), Some(label)) = (record.node, record.what.tree()) else {
            return Ok(());
        };
        let Some(key) = label.resource.clone().map(|id| (label.epoch, id)) else {
            return Ok(());
        };
        let trees = &world.machines[machine].trees;
        let tree = || trees.iter().rfind(|tree| tree.label == *label).expect("it exists");
        match (&record.what, label.command) {
            (Happening::TreeStarted(_), None | Some(Command::Promote)) => {
                self.ready.remove(&key);
                self.started.insert(key, record.at);
                self.earlier_are_ready(trees, tree())
            }
            (Happening::TreeReady(_), None)
            | (Happening::TreeGone(_, Ending::Succeeded), None | Some(Command::Promote)) => {
                self.ready.insert(key);
                Ok(())
            }
            // A removed node has its keeper stop everything at once.
            (Happening::TreeStopping(_), None) if world.machines[machine].retired => Ok(()),
            (Happening::TreeStopping(_), None) if self.is_part_of_a_stop(world, tree(), &key) => {
                later_are_gone(trees, tree())
            }
            (Happening::TreeStarted(_), Some(Command::Demote)) if self.ready.contains(&key) => {
                let stopped = placement_of(world, label.epoch).is_none_or(|p| !p.is_granted());
                if stopped { later_are_gone(trees, tree()) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }
}

impl Order {
    fn earlier_are_ready(&self, trees: &[SimulatedTree], new: &SimulatedTree) -> Judgement {
        let label = &new.label;
        for (id, resource) in others(new).filter(|(_, other)| !other.optional) {
            let is_ready = match (resource.standby, label.slot) {
                _ if Some(rank(id, resource)) >= rank_of(new) => true,
                (true, Some(_)) if !resource.hooks.contains(&Command::Promote) => {
                    standby(trees, label, id).is_none_or(|tree| tree.was_ready)
                }
                _ => self.ready.contains(&(label.epoch, id.clone())),
            };
            require!(is_ready, "{label} starts before {id} is ready");
        }
        Ok(())
    }

    /// Whether the tree is stopping with its whole instance. Otherwise only this resource is being
    /// restarted, for its health, its start's time-out or a failed demotion.
    fn is_part_of_a_stop(&self, world: &World, tree: &SimulatedTree, key: &(Epoch, Name)) -> bool {
        let resource = tree.written.spec.template.resource(&key.1).expect("it was written");
        let young = world.now + Duration::from_secs(1) < self.started[key] + resource.start_timeout;
        let revoked = placement_of(world, key.0).is_none_or(|placement| !placement.is_granted());
        tree.was_ready && !tree.doubted && !tree.promoted && (young || revoked)
    }
}

fn later_are_gone(trees: &[SimulatedTree], stopping: &SimulatedTree) -> Judgement {
    let label = &stopping.label;
    let later = others(stopping).filter(|&(id, other)| Some(rank(id, other)) > rank_of(stopping));
    for (id, _) in later {
        let runs = trees.iter().any(|SimulatedTree { label: other, .. }| {
            (other.epoch, other.resource.as_ref(), other.command) == (label.epoch, Some(id), None)
        });
        let promoted = label.slot.and(standby(trees, label, id)).is_some_and(|tree| tree.promoted);
        require!(!runs && !promoted, "{label} is stopped while {id} is still up");
    }
    Ok(())
}

fn rank_of(tree: &SimulatedTree) -> Option<(Kind, &Name)> {
    Some(rank(tree.label.resource.as_ref()?, tree.resource()?))
}

/// The resources that start with the tree's instance or standby, its own included.
fn others(tree: &SimulatedTree) -> impl Iterator<Item = (&Name, &Resource)> {
    let resources = tree.written.resources.iter();
    resources
        .filter(|(_, other)| other.is_started() && (other.standby || tree.label.slot.is_some()))
}

fn standby<'a>(trees: &'a [SimulatedTree], of: &TreeLabel, id: &Name) -> Option<&'a SimulatedTree> {
    trees.iter().find(|SimulatedTree { label, .. }| {
        (label.slot, label.command) == (None, None)
            && (&label.workload, label.resource.as_ref()) == (&of.workload, Some(id))
    })
}
