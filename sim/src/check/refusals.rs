//! A request is refused only for a cause that was so at some time between its call and its answer.
//! The [history](super::history) judges the refusals that follow from clients' own changes.

use std::collections::VecDeque;
use std::time::Duration;

use berth_core::model::spec::{Spec, Topology};
use berth_core::model::{FullName, Name, NodeName};
use berth_core::rules::monitor::Switch;
use berth_core::rules::orchestration::Intent;
use berth_core::state::{State, Workload};
use berth_core::wire::Change;

use super::model::MODELLED_REFUSALS;
use super::records::{specs, usage};
use super::require;
use super::rights::DENIALS;
use crate::excuse::Excuse;
use crate::rule::Judgement;
use crate::scenario::{full_name, namespace};
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, World};

/// The committed states that an open call may have met, each with the time at which it was left.
#[derive(Default)]
pub(super) struct Refusals {
    past: VecDeque<(State, Duration)>,
    culprit: Option<usize>,
}

impl Checker for Refusals {
    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let oldest = world.clients.iter().find(|client| client.answer.is_none());
        self.past.push_back((before.clone(), world.now));
        while self
            .past
            .pop_front_if(|(_, left)| oldest.is_none_or(|it| *left < it.called))
            .is_some()
        {}
        Ok(())
    }

    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let Happening::Answered { client: index, outcome, .. } = &record.what else {
            return Ok(());
        };
        let (client, code) = (&world.clients[*index], outcome.as_str());
        let is_judged_elsewhere = ["ok", "unavailable", "floor_too_low"].contains(&code)
            || MODELLED_REFUSALS.contains(&code)
            || (client.token.is_some() && DENIALS.contains(&code));
        let Some(change) = client.change().filter(|_| !is_judged_elsewhere) else { return Ok(()) };
        let met = self.past.iter().filter(|(_, left)| *left >= client.called);
        let met = Vec::from_iter(met.map(|(state, _)| state).chain([&world.committed]));
        let cause = |state: &&State| has_cause(state, change, code);
        self.culprit = Some(*index);
        require!(
            world.excuses.grant(Excuse::RefusalNotJudged, cause(&met[0]).is_none())
                || met.iter().any(|state| cause(state) == Some(true)),
            "`{}` gets {code} from {}, and there is no cause for that",
            client.text,
            client.server_name(world)
        );
        Ok(())
    }

    fn culprit(&self) -> Option<usize> {
        self.culprit
    }
}

/// Whether the state gives cause to refuse the change so. `None` if that is not known of the code.
fn has_cause(state: &State, change: &Change, code: &str) -> Option<bool> {
    use Change::{DeleteSecret, DeleteVolume, Drain, FreezeNode, Maintain, Undrain};
    Some(match (code, change) {
        (
            "node_not_found",
            Drain(node) | Undrain(node) | FreezeNode(node, _) | Maintain(node, _),
        ) => !is_member(state, node),
        ("secret_not_found", DeleteSecret(name)) => state.secrets.named(name).is_none(),
        ("secret_in_use", DeleteSecret(name)) => {
            all_specs(state).any(|it| it.template.secrets.values().any(|used| *used == name.name))
        }
        ("volume_in_use", DeleteVolume(name)) => {
            all_specs(state).any(|it| it.template.volumes.iter().any(|used| used.name == name.name))
        }
        ("quota_exceeded", Change::Apply(group) | Change::ApplyOrQueue(group)) => {
            outgrows_quota(state, &group.specs)
        }
        ("quota_exceeded", Change::Scale(name, target)) => {
            let spec = state.workloads.named(name).map(Workload::spec);
            let topology = Topology::Flex { min: *target, target: *target, max: *target };
            spec.is_some_and(|spec| outgrows_quota(state, &[Spec { topology, ..spec.clone() }]))
        }
        _ => return workloads_give_cause(state, change, code),
    })
}

/// Whether the specs would use more than before of something, and more than the quota.
fn outgrows_quota(state: &State, new: &[Spec]) -> bool {
    let others = specs(state).filter(|old| new.iter().all(|it| it.name != old.name));
    let (then, now) =
        (usage(state, specs(state).cloned()), usage(state, others.chain(new).cloned()));
    let mut limits = state.namespaces.quota(&namespace()).into_iter().flatten();
    limits.any(|(kind, &limit)| now.get(kind) > then.get(kind).max(Some(&limit.into())))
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

fn workloads_give_cause(state: &State, change: &Change, code: &str) -> Option<bool> {
    let (names, specs) = subjects(state, change)?;
    let workload = |is: fn(&Workload) -> bool| {
        names.iter().filter_map(|name| state.workloads.named(name)).any(is)
    };
    let is_unknown = |name: &Name| {
        let other = state.workloads.named(&full_name(name));
        specs.iter().all(|it| it.name != *name) && other.is_none_or(|it| it.deleted)
    };
    let mut each = specs.iter();
    Some(match code {
        "busy" => workload(|it| it.goal().is_some()),
        "nothing_to_abort" => workload(|it| it.goal().is_none()),
        "workload_disabled" => workload(|it| it.spec().disabled),
        "workload_stopped" => workload(|it| it.life.stopped.is_some()),
        "not_for_job" => workload(|it| it.spec().job.is_some()),
        "not_scalable" => workload(|it| it.spec().topology == Topology::Failover),
        "no_max_age" => workload(|it| it.spec().expiry.max_age.is_none()),
        "workload_unclaimed" => workload(|it| it.monitor.unclaimed.is_some()),
        "quota_exceeded" | "uncapped_under_quota" => state.namespaces.quota(&namespace()).is_some(),
        "hostname_blocked" => state.routing.blocklist().next().is_some(),
        // The others are about what a spec names, and only a file has its specs with it.
        _ if specs.is_empty() => return None,
        "unknown_node" => each
            .flat_map(|it| it.nodes.iter().chain(&it.drp_nodes))
            .any(|node| !is_member(state, node)),
        "unknown_parent" => each.flat_map(|it| &it.parents).any(is_unknown),
        "unknown_affinity" => each.flat_map(|it| &it.template.affinity).any(is_unknown),
        "unknown_volume" => each
            .flat_map(|it| &it.template.volumes)
            .any(|used| state.volumes.named(&full_name(&used.name)).is_none()),
        "secret_missing" => each.any(|it| {
            it.template.secrets.values().any(|name| state.secrets.named(&full_name(name)).is_none())
        }),
        _ => return None,
    })
}

/// The workloads that the change is about, and the specs that it brings.
fn subjects<'a>(state: &State, change: &'a Change) -> Option<(Vec<FullName>, &'a [Spec])> {
    let group = match change {
        Change::Apply(group) | Change::ApplyOrQueue(group) | Change::Create(group) => group,
        Change::Reserve(reserve) => &reserve.group,
        Change::Orchestrate(
            _,
            Intent::Start { recursive: true } | Intent::Stop { recursive: true, .. },
        ) => {
            return Some((state.workloads.iter().map(|it| it.revision.full_name()).collect(), &[]));
        }
        Change::Orchestrate(name, _)
        | Change::Life(name, _)
        | Change::Scale(name, _)
        | Change::Rollback(name, _)
        | Change::Giveback(name)
        | Change::Switch(Switch { workload: name, .. }) => return Some((vec![name.clone()], &[])),
        _ => return None,
    };
    Some((group.names().collect(), &group.specs))
}
