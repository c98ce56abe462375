//! A plan's phases only move forward, its records stay as they were frozen, and each is adopted at
//! most once and only where it runs. Berth starts no copy beside one that it was told to look for.

use std::collections::BTreeMap;

use berth_core::model::{Epoch, FullName, PlanPhase, Version};
use berth_core::rules::orchestration::Intent;
use berth_core::state::backfill::Plan;
use berth_core::state::{InstanceKey, Outcome, Revised as Written, State};
use berth_core::wire::{Change, Reply};

use super::require;
use crate::rule::Judgement;
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, Client, World};

/// The grant with which each plan has adopted each slot.
#[derive(Default)]
pub(super) struct Backfill(BTreeMap<(Version, InstanceKey), Epoch>);

impl Checker for Backfill {
    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let old = before.backfill().plan();
        let Some(plan) = &world.committed.backfill().plan() else {
            return old.map_or(Ok(()), |old| Err(format!("the plan {} has vanished", old.id)));
        };
        old.into_iter().try_for_each(|old| moves_forward(old, plan))?;
        let acts = plan.phase != PlanPhase::Collecting && plan.phase != PlanPhase::Aborted;
        if let Some(old) = old.filter(|old| acts && old.phase == PlanPhase::Collecting) {
            every_report_stands(before, old)?;
        }
        if plan.is_open() {
            stays_frozen(world, plan)?;
        }
        self.adopts_what_was_found(world, before, plan)
    }

    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let Happening::TreeStarted(label) = &record.what else { return Ok(()) };
        let is_member = |machine: usize| {
            world.committed.members.remaining().any(|it| Some(it.id) == world.machines[machine].id)
        };
        let Some(service) =
            world.services.running(&label.workload).find(|one| is_member(one.machine))
        else {
            return Ok(());
        };
        let tree = world.machines[record.node.expect("it runs somewhere")].trees.last();
        let table = &tree.expect("it has just been recorded").written.table;
        let may_overlap = table.replicas.is_some() || (!label.fenced && !table.nodes.is_empty());
        require!(
            label.adopted
                || !label.is_of_instance()
                || may_overlap
                || world.clients.iter().any(|client| overrides(client, &label.workload)),
            "{label} starts beside the one that was started by hand on {}",
            world.machines[service.machine].name
        );
        Ok(())
    }
}

impl Backfill {
    fn adopts_what_was_found(&mut self, world: &World, before: &State, plan: &Plan) -> Judgement {
        for (key, instance) in world.committed.instances.iter() {
            let known =
                |epoch| before.instances.get(key).is_some_and(|old| old.placement(epoch).is_some());
            for grant in instance.placements.iter().filter(|one| !known(one.epoch)) {
                let Some(founds) = &grant.found else { continue };
                let name = grant.revision.full_name();
                let wanted = world.written(&grant.revision.spec).spec.topology.target();
                require!(
                    key.slot < wanted,
                    "the plan {} adopts more of {name} than {wanted}",
                    plan.id
                );
                let first = *self.0.entry((plan.opened, key)).or_insert(grant.epoch);
                require!(first == grant.epoch, "the plan {} adopts {name} twice", plan.id);
                let mut services = founds.values().map(|found| world.services.of(found));
                let is_there = services.all(|one| {
                    one.is_some_and(|one| {
                        one.workload == name && world.machines[one.machine].id == Some(grant.node)
                    })
                });
                require!(is_there, "{name} is adopted on node {}, where it never ran", grant.node);
            }
        }
        Ok(())
    }
}

/// Whether the client may have told Berth to start the workload without a census.
fn overrides(client: &Client, workload: &FullName) -> bool {
    let asks = match client.change() {
        Some(Change::Orchestrate(name, Intent::ForceStart)) => name == workload,
        Some(Change::Apply(group)) => group.names().any(|name| name == *workload),
        _ => false,
    };
    asks && match &client.answer {
        Some((_, Reply::Changed { result: Ok(Outcome::Admitted(all)), .. })) => {
            all.iter().any(|one| one.verdict != Written::Unchanged)
        }
        Some((_, reply)) => matches!(reply, Reply::Changed { result: Ok(_), .. }),
        None => true,
    }
}

fn moves_forward(old: &Plan, new: &Plan) -> Judgement {
    let id = &old.id;
    if old.opened != new.opened {
        require!(old.opened < new.opened, "the plan {} is back after {id}", new.id);
        return Ok(());
    }
    let forward = matches!(
        (old.phase, new.phase),
        (PlanPhase::Collecting, _) | (PlanPhase::Adopting, PlanPhase::Done | PlanPhase::Aborted)
    );
    require!(forward || old.phase == new.phase, "{id} goes from {} to {}", old.phase, new.phase);
    require!(
        (&old.records, &old.roster) == (&new.records, &new.roster),
        "{id} changes what it froze"
    );
    require!(
        old.phase == PlanPhase::Collecting
            || (&old.owners, &old.reports) == (&new.owners, &new.reports),
        "{id} changes its reports or its owners while it is {}",
        old.phase
    );
    Ok(())
}

fn stays_frozen(world: &World, plan: &Plan) -> Judgement {
    let state = &world.committed;
    for record in plan.records.iter() {
        let adopted = plan.owners.as_ref().is_some_and(|owners| owners.contains_key(&record.name));
        let same = state.workloads.named(&record.name).is_some_and(|one| {
            !one.deleted
                && one.monitor.unclaimed.is_none() == adopted
                && (record.revision..=record.revision + u32::from(adopted))
                    .contains(&one.revision.number)
        });
        require!(same, "{} changes while {} has it frozen", record.name, plan.id);
    }
    let mut records =
        state.workloads.iter().filter(|one| !one.deleted && one.monitor.unclaimed.is_some());
    require!(
        records.all(|one| plan.has(&one.revision.full_name())),
        "a record is added while {} is open",
        plan.id
    );
    for (&node, report) in &plan.reports {
        let signed = world
            .machine_of(node)
            .is_none_or(|it| world.services.reports.contains(&(it, report.hash())));
        require!(
            signed && report.body.plan == plan.opened,
            "{} has a report that node {node} did not make for it",
            plan.id
        );
    }
    Ok(())
}

/// Once every machine is well, an open plan waits only for its operator.
pub(super) fn plan_has_settled(world: &World) -> Judgement {
    let Some(plan) = world.committed.backfill().plan().filter(|plan| plan.is_open()) else {
        return Ok(());
    };
    require!(plan.phase == PlanPhase::Collecting, "{} is still adopting", plan.id);
    every_report_stands(&world.committed, plan)
}

fn every_report_stands(state: &State, plan: &Plan) -> Judgement {
    for member in state.members.remaining().filter(|member| plan.roster.node(member.id).is_some()) {
        let report = plan.reports.get(&member.id).map(|report| &report.body);
        let stands = report.is_some_and(|it| {
            it.findings.is_ok() && Some(it.lease) == member.live_lease().map(|lease| lease.id)
        });
        require!(stands, "{} has no report from {}", plan.id, member.name);
    }
    Ok(())
}

pub(crate) fn no_plan_is_open(world: &World) -> Judgement {
    let plan = world.committed.backfill().plan().filter(|plan| plan.is_open());
    plan.map_or(Ok(()), |plan| Err(format!("an abort has left {} {}", plan.id, plan.phase)))
}
