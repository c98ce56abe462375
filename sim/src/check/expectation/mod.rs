//! A scenario's `expect` steps.

mod workloads;

use std::fmt::Debug;

use berth_core::model::EventId;
use berth_core::rules::membership;
use berth_core::rules::membership::NodeStatus;
use berth_core::testing::is_garbled;

pub(super) use workloads::reasons;

use super::require;
use crate::rule::Judgement;
use crate::scenario::{Bounds, Expect, Target, node_name};
use crate::trace::Happening;
use crate::world::{Checker, World, voters};

pub(super) struct Expectations;

impl Checker for Expectations {
    fn expected(&mut self, world: &World, expect: &Expect) -> Judgement {
        expectation(world, expect)
    }
}

fn expectation(world: &World, expect: &Expect) -> Judgement {
    let state = &world.committed;
    workloads::present(world, expect)?;
    workloads::past(world, expect)?;
    workloads::told(world, expect)?;
    workloads::traffic(world, expect)?;
    expect.at_most.iter().try_for_each(|bounds| within(world, bounds))?;
    let lost = state
        .members
        .remaining()
        .filter(|m| m.lease.is_none_or(|lease| lease.expired_at.is_some()));
    let lost = sorted(lost.map(|member| member.name.to_string()));
    same("the lost nodes", expect.lost.as_deref().map(|lost| nodes(world, lost)), lost)?;
    let expiries =
        world.trace.records.iter().filter(|r| matches!(r.what, Happening::LeaseExpired(_)));
    same("the expiries", expect.expiries, expiries.count())?;
    same("the voters", expect.voters, voters(state).len())?;
    same("the floors", expect.floor, state.floor())?;
    let garbled = world.machines.iter().filter(|machine| {
        machine.node.as_ref().and_then(|node| node.state()).is_some_and(is_garbled)
    });
    let garbled = sorted(garbled.map(|machine| machine.name.to_string()));
    same("the garbled servers", expect.garbled.as_deref().map(|it| nodes(world, it)), garbled)?;
    same("the members", expect.members, state.members.remaining().count())?;
    let generation = state.keyring().generation.0;
    require!(expect.generation <= Some(generation), "the cluster key has generation {generation}");
    let held = sorted(state.reservations.iter().map(|reservation| reservation.name.name.clone()));
    same("the reservations", expect.reservations.clone().map(sorted), held)?;
    let queued = state.queue.iter().flat_map(|queued| queued.group.names()).map(|name| name.name);
    same("the queued workloads", expect.queued.clone().map(sorted), sorted(queued))?;
    let drained = state
        .members
        .remaining()
        .filter(|member| membership::node_status(state, member) == NodeStatus::Drained);
    same(
        "the drained nodes",
        expect.drained.clone().map(sorted),
        sorted(drained.map(|member| member.name.clone())),
    )?;
    let attachments =
        state.volumes.iter().flat_map(|volume| state.volumes.attachments(volume.name()));
    same("the attachments", expect.attachments, attachments.count())?;
    let pending =
        state.members.iter().map(|member| state.ledger.account(member.id).pending.cpu.0).sum();
    same("the pending millicores", expect.pending_cpu_millis, pending)?;
    let phase = state.backfill().plan().map_or("none".to_owned(), |plan| plan.phase.to_string());
    same("the backfill's phases", expect.backfill.clone(), phase)?;
    let records =
        state.workloads.iter().filter(|one| !one.deleted && one.monitor.unclaimed.is_some());
    same(
        "the unclaimed records",
        expect.unclaimed.clone().map(sorted),
        sorted(records.map(|one| one.spec().name.clone())),
    )?;
    if let Some(target) = &expect.not_leader {
        require!(world.resolve(target) != world.resolve(&Target::Leader), "{target} still leads");
    }
    for mark in expect.reached.iter().flatten() {
        require!(world.trace.marks.contains_key(mark.as_str()), "{mark:?} was not reached");
    }
    Ok(())
}

fn within(world: &World, bounds: &Bounds) -> Judgement {
    let state = &world.committed;
    let measures = [
        ("events", bounds.events, state.events.after(EventId(0)).count() as u64),
        ("entries", bounds.entries, state.version().0),
        ("bytes in a worker's message", bounds.report_bytes, world.costs.report_bytes),
        ("bytes in a message to a worker", bounds.assignment_bytes, world.costs.assignment_bytes),
        ("inputs to nodes", bounds.inputs, world.costs.inputs),
    ];
    for (what, most, found) in measures {
        require!(most.is_none_or(|most| found <= most), "there have been {found} {what}");
    }
    Ok(())
}

fn nodes(world: &World, targets: &[Target]) -> Vec<String> {
    sorted(targets.iter().map(|target| match world.resolve(target) {
        Some(machine) => node_name(machine).to_string(),
        None => target.to_string(),
    }))
}

fn same<T: Debug + PartialEq>(what: &str, expected: Option<T>, found: T) -> Judgement {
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
