//! A node gives each program the time and the tries that its spec says: no fewer, and while the node
//! and its keeper run undisturbed, no more.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::model::{Epoch, Exit, Name};
use berth_core::state::{Placement, State};

use super::{placement_of, require, shortest};
use crate::rule::Judgement;
use crate::scenario::{Command, Kind};
use crate::trace::{Ending, Happening, TraceRecord};
use crate::world::{Checker, Sighting, SimulatedTree, World};

/// The failed checks in a row that make a resource unhealthy.
const FAILURES: u32 = 3;
/// What a kill, and a look of the checker's, may take.
const SLACK: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct Timeouts {
    /// When each machine's node or keeper last started or was seen paused or down.
    disturbed: BTreeMap<usize, Duration>,
    /// The last tree of each resource, sync and task.
    lives: BTreeMap<(Epoch, Name), Life>,
}

struct Life {
    machine: usize,
    started: Duration,
    asked_to_stop: Option<Duration>,
    /// How long a process has to stop.
    grace: Option<Duration>,
    has_passed: bool,
    failed_in_a_row: u32,
    /// Since when no tree of the resource has given cause to call it unhealthy.
    blameless_since: Option<Duration>,
}

impl Checker for Timeouts {
    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let Some(machine) = record.node else { return Ok(()) };
        if let Happening::NodeStarted | Happening::KeeperStarted = record.what {
            self.disturbed.insert(machine, record.at);
        }
        let Some(label) = record.what.tree() else { return Ok(()) };
        let Some(key) = label.resource.clone().map(|id| (label.epoch, id)) else { return Ok(()) };
        let host = &world.machines[machine];
        let is_timed = matches!(label.command, None | Some(Command::Sync | Command::Task));
        match (&record.what, self.lives.get_mut(&key)) {
            (Happening::TreeStarted(_), earlier) if is_timed => {
                let tree = host.trees.last().expect("it has just been recorded");
                let is_process = tree.resource().is_some_and(|it| it.kind == Kind::Process);
                let resource = tree.written.spec.template.resource(&key.1);
                let life = Life {
                    machine,
                    started: record.at,
                    asked_to_stop: None,
                    grace: resource
                        .filter(|_| is_process && !label.adopted)
                        .map(|it| it.stop_timeout),
                    has_passed: false,
                    failed_in_a_row: 0,
                    blameless_since: earlier.map_or(Some(record.at), |it| it.blameless_since),
                };
                self.lives.insert(key, life);
            }
            // A check that the engine could not make counts for nothing.
            (Happening::TreeRefused(_), Some(life)) if label.command == Some(Command::Check) => {
                let grant = placement_of(world, label.epoch);
                let resource =
                    grant.and_then(|it| world.written(&it.revision.spec).resources.get(&key.1));
                if resource.is_some_and(|it| it.kind == Kind::Container || it.inside.is_some()) {
                    life.failed_in_a_row = life.failed_in_a_row.min(FAILURES - 1);
                }
            }
            (Happening::TreeStopping(_), Some(life)) if is_timed => {
                life.asked_to_stop.get_or_insert(record.at);
                life.blameless_since.take_if(|_| !life.has_passed);
            }
            (Happening::TreeGone(_, Ending::Killed), Some(life)) if is_timed => {
                let has_lease = host.keeper.as_ref().is_some_and(|keeper| keeper.lease.is_some());
                if let Some((asked, grace)) = life.asked_to_stop.zip(life.grace) {
                    require!(
                        host.retired || !has_lease || record.at - asked >= shortest(grace),
                        "{label} is killed before it has had {grace:?} to stop"
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn sighted(&mut self, _: &World, _: usize, sighting: &Sighting) -> Judgement {
        if let Sighting::Checked { tree, passed } = *sighting
            && let Some(life) = key_of(tree).and_then(|key| self.lives.get_mut(&key))
        {
            life.failed_in_a_row = if passed { 0 } else { life.failed_in_a_row + 1 };
            life.has_passed |= passed;
            life.blameless_since.take_if(|_| life.has_passed && life.failed_in_a_row >= FAILURES);
        }
        Ok(())
    }

    fn committed(&mut self, world: &World, _: &State) -> Judgement {
        for grant in world.committed.instances.iter().flat_map(|(_, slot)| &slot.placements) {
            let conditions = grant.condition().into_iter().flat_map(|is| &is.resources);
            for (resource, is) in grant.template().resources.iter().zip(conditions) {
                if let Some(Exit::Unhealthy(_)) = is.last_exit.as_deref()
                    && let Some(life) = self.lives.get(&(grant.epoch, resource.id.clone()))
                {
                    require!(
                        life.blameless_since.is_none_or(|since| self.was_disturbed(life, since)),
                        "{} of epoch {} is unhealthy, and has not failed {FAILURES} checks in a row",
                        resource.id,
                        grant.epoch
                    );
                }
            }
        }
        Ok(())
    }

    fn looked(&mut self, world: &World) -> Judgement {
        let machines = world.machines.iter().enumerate();
        let halted = machines.filter(|(_, it)| it.health.halts_berth() || it.node.is_none());
        self.disturbed.extend(halted.map(|(index, _)| (index, world.now)));
        for (machine, tree) in world.trees() {
            let life = key_of(tree).and_then(|key| self.lives.get(&key));
            let Some(life) = life.filter(|it| !self.was_disturbed(it, it.started)) else {
                continue;
            };
            if let Some(limit) = overrun(world, machine, tree, life) {
                return Err(format!("{} outlasts its {limit}", tree.label));
            }
        }
        Ok(())
    }
}

impl Timeouts {
    fn was_disturbed(&self, life: &Life, since: Duration) -> bool {
        self.disturbed.get(&life.machine).is_some_and(|&at| at >= since)
    }
}

fn key_of(tree: &SimulatedTree) -> Option<(Epoch, Name)> {
    let is_timed = matches!(tree.label.command, None | Some(Command::Sync | Command::Task));
    Some((tree.label.epoch, tree.label.resource.clone().filter(|_| is_timed)?))
}

/// The limit that the tree has outlasted, if any.
fn overrun(
    world: &World,
    machine: usize,
    tree: &SimulatedTree,
    life: &Life,
) -> Option<&'static str> {
    let resource = tree.written.spec.template.resource(tree.label.resource.as_ref()?)?;
    let is_over = |since: Duration, limit: Duration| world.now > since + limit + SLACK;
    // An instance of several resources may be waiting for another to stop.
    let is_watched = || {
        tree.written.resources.len() == 1
            && placement_of(world, tree.label.epoch).is_some_and(Placement::is_granted)
    };
    let may_restart = || {
        world.machines[machine].keeper.as_ref().is_some_and(|keeper| keeper.lease.is_some())
            && world.faults.calm_since.is_some_and(|since| since <= life.started)
            && placement_of(world, tree.label.epoch)
                .is_some_and(|it| it.orders.serial == 0 && !it.orders.frozen)
    };
    let limit = match (life.asked_to_stop, tree.label.command) {
        _ if tree.stopping && life.grace.is_none() => return None,
        (Some(asked), _) => is_over(asked, life.grace?).then_some("stop_timeout"),
        (None, Some(_)) => is_over(life.started, tree.resource()?.timeout?.0).then_some("timeout"),
        (None, None) if tree.was_ready => {
            (life.has_passed && life.failed_in_a_row > FAILURES && is_watched() && may_restart())
                .then_some("failures")
        }
        (None, None) => (is_over(life.started, resource.start_timeout) && is_watched())
            .then_some("start_timeout"),
    };
    limit.filter(|_| !tree.label.adopted)
}
