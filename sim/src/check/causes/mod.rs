//! What must have been so for each refusal. Every function here says whether the state gives cause
//! to refuse the change with the code, or `None` if the code is not of its subject.

mod cluster;
mod room;
mod storage;
mod workloads;

use berth_core::model::spec::{Spec, Topology};
use berth_core::model::{FullName, NodeName};
use berth_core::rules::backfill::BackfillChange;
use berth_core::rules::monitor::Switch;
use berth_core::rules::orchestration::Intent;
use berth_core::rules::routing::RoutingChange;
use berth_core::state::{State, Workload};
use berth_core::wire::Change;

use super::records::specs;
use crate::world::World;

pub(super) fn has_cause(world: &World, state: &State, change: &Change, code: &str) -> Option<bool> {
    let mut groups = groups(state, change).into_iter();
    let about_specs = groups.try_fold(false, |found, specs| {
        let cause = workloads::in_specs(world, state, &specs, code)
            .or_else(|| storage::in_specs(state, &specs, code))
            .or_else(|| room::lacks(world, state, change, &specs, code));
        Some(cause? || found)
    });
    cluster::in_members(world, state, change, code)
        .or_else(|| cluster::in_backfill(state, change, code))
        .or_else(|| storage::in_volumes(state, change, code))
        .or_else(|| storage::outgrown_by_declared(state, change, code).then_some(true))
        .or_else(|| workloads::in_request(state, change, code))
        .or(about_specs)
}

/// The specs that the change would declare or move. A rollback has several to choose from.
fn groups(state: &State, change: &Change) -> Vec<Vec<Spec>> {
    let spec =
        |name| state.workloads.named(&state.workload_name(name)).map(Workload::spec).cloned();
    let group = match change {
        Change::Apply(group)
        | Change::ApplyOrQueue(group)
        | Change::Create(group)
        | Change::ApplyIf(group, _)
        | Change::Backfill(BackfillChange::Record(group)) => group.specs.clone(),
        Change::Reserve(reserve) => reserve.group.specs.clone(),
        Change::PromoteReservation(name) => {
            state.reservations.named(name).map(|it| it.group.specs.clone()).unwrap_or_default()
        }
        Change::Scale(name, target) => {
            let topology = Topology::replicas(*target);
            Vec::from_iter(spec(name).map(|spec| Spec { topology, ..spec }))
        }
        Change::Rollback(name, _) if let Some(workload) = state.workloads.named(name) => {
            return workload.revisions().map(|it| vec![it.spec.clone()]).collect();
        }
        Change::Switch(Switch { workload: name, .. })
        | Change::Routing(RoutingChange::ReleaseIpLease(name, _)) => Vec::from_iter(spec(name)),
        Change::Routing(RoutingChange::ReleaseHostname(_, hostname)) => {
            specs(state).filter(|it| it.hostnames().any(|it| it == hostname)).cloned().collect()
        }
        _ => Vec::new(),
    };
    vec![group]
}

/// The names of the workloads that the change is about.
fn subjects(state: &State, change: &Change) -> Vec<FullName> {
    match change {
        Change::Orchestrate(
            _,
            Intent::Start { recursive: true } | Intent::Stop { recursive: true, .. },
        ) => state.workloads.iter().map(|it| it.revision.full_name()).collect(),
        Change::Orchestrate(name, _)
        | Change::Life(name, _)
        | Change::Delete(name)
        | Change::Backfill(BackfillChange::Release(name))
        | Change::Giveback(name) => vec![name.clone()],
        _ => {
            let specs = groups(state, change).into_iter().flatten();
            specs.map(|it| crate::scenario::full_name(&it.name)).collect()
        }
    }
}

fn is_member(state: &State, node: &NodeName) -> bool {
    state.members.remaining().any(|member| member.name == *node)
}

/// Every spec that is declared, reserved or queued, or that something still runs by.
fn all_specs(state: &State) -> impl Iterator<Item = &Spec> {
    let placements = state.instances.iter().flat_map(|(_, slot)| &slot.placements);
    let running =
        placements.map(|it| &it.revision).chain(state.errands.iter().map(|it| &it.revision));
    let queued = state.queue.iter().flat_map(|queued| &queued.group.specs);
    specs(state).chain(queued).chain(running.map(|revision| &revision.spec))
}
