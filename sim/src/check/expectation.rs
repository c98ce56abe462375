//! A scenario's `expect` steps.

use std::collections::BTreeSet;
use std::fmt::Debug;

use berth_core::membership::NodeStatus;
use berth_core::monitor::Epoch;
use berth_core::name::Name;

use super::{Verdict, require, voters};
use crate::scenario::{Expect, Target, node_name};
use crate::trace::Happening;
use crate::world::World;

pub(crate) fn expectation(world: &World, expect: &Expect) -> Verdict {
    let state = &world.committed;
    let nodes = |targets: &[Target]| {
        sorted(targets.iter().map(|target| match world.resolve(target) {
            Some(machine) => node_name(machine).to_string(),
            None => target.to_string(),
        }))
    };
    for (name, targets) in expect.running.iter().flatten() {
        let trees = world.trees().filter(|(_, tree)| tree.label.workload.name == *name);
        let found = sorted(trees.map(|(machine, _)| node_name(machine).to_string()));
        same(&format!("the nodes of {name}"), Some(nodes(targets)), found)?;
    }
    for (name, &starts) in expect.starts.iter().flatten() {
        same(&format!("the starts of {name}"), Some(starts), started(world, name).count())?;
    }
    for (name, &epochs) in expect.epochs.iter().flatten() {
        let found: BTreeSet<_> = started(world, name).collect();
        same(&format!("the epochs of {name}"), Some(epochs), found.len())?;
    }
    let lost = state.members().filter(|m| m.lease.is_none_or(|lease| lease.expired_at.is_some()));
    let lost = sorted(lost.map(|member| member.name.to_string()));
    same("the lost nodes", expect.lost.as_deref().map(nodes), lost)?;
    let expiries =
        world.trace.records.iter().filter(|r| matches!(r.what, Happening::LeaseExpired(_)));
    same("the expiries", expect.expiries, expiries.count())?;
    same("the voters", expect.voters, voters(state).len())?;
    let held = sorted(state.reservations().map(|reservation| reservation.name.name.clone()));
    same("the reservations", expect.reservations.clone().map(sorted), held)?;
    let queued = state.queue().flat_map(|queued| queued.group.names()).map(|name| name.name);
    same("the queued workloads", expect.queued.clone().map(sorted), sorted(queued))?;
    let drained = state.members().filter(|member| state.node_status(member) == NodeStatus::Drained);
    same(
        "the drained nodes",
        expect.drained.clone().map(sorted),
        sorted(drained.map(|member| member.name.clone())),
    )?;
    let attachments = state.volumes().flat_map(|volume| state.attachments(volume.name()));
    same("the attachments", expect.attachments, attachments.count())?;
    let pending = state.members().map(|member| state.account(member.id).pending.cpu.0).sum();
    same("the pending millicores", expect.pending_cpu_millis, pending)?;
    if let Some(target) = &expect.not_leader {
        require!(world.resolve(target) != world.resolve(&Target::Leader), "{target} still leads");
    }
    for mark in expect.reached.iter().flatten() {
        require!(world.trace.marks.contains_key(mark.as_str()), "{mark:?} was not reached");
    }
    Ok(())
}

fn started(world: &World, workload: &Name) -> impl Iterator<Item = Epoch> {
    world.trace.records.iter().filter_map(move |record| match &record.what {
        Happening::TreeStarted(tree) if tree.workload.name == *workload => Some(tree.epoch),
        _ => None,
    })
}

fn same<T: Debug + PartialEq>(what: &str, expected: Option<T>, found: T) -> Verdict {
    match expected {
        Some(expected) if expected != found => {
            Err(format!("{what} are {found:?}, not {expected:?}"))
        }
        _ => Ok(()),
    }
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort();
    items
}
