//! The causes of refusals about what a spec names, and about what is asked of a workload.

use std::collections::BTreeSet;

use berth_core::model::spec::{Hook, Spec, Topology};
use berth_core::model::{Name, Policy};
use berth_core::rules::monitor::Switch;
use berth_core::rules::orchestration::Intent;
use berth_core::rules::routing::RoutingChange::{ReleaseHostname, ReleaseIpLease, Transfer};
use berth_core::state::{InstanceKey, State, Workload};
use berth_core::wire::Change;

use super::{all_specs, is_member, subjects};
use crate::check::claims::{is_blocked, sites};
use crate::check::everywhere::suits_every_node;
use crate::check::queue::free_addresses;
use crate::check::records::{seats_of, specs, usage, usage_with};
use crate::scenario::{full_name, namespace};
use crate::world::World;

pub(super) fn in_specs(world: &World, state: &State, new: &[Spec], code: &str) -> Option<bool> {
    let is_unknown = |name: &Name| {
        let other = state.workloads.named(&full_name(name));
        new.iter().all(|it| it.name != *name) && other.is_none_or(|it| it.deleted)
    };
    let others = |spec: &Spec| {
        let name = spec.name.clone();
        all_specs(state).chain(new).filter(move |other| other.name != name)
    };
    let has_quota = state.namespaces.quota(&namespace()).is_some();
    let mut each = new.iter();
    Some(match code {
        "unknown_node" => each
            .flat_map(|it| it.nodes.iter().chain(&it.drp_nodes))
            .any(|node| !is_member(state, node)),
        "unknown_parent" => each.flat_map(|it| &it.parents).any(is_unknown),
        "unknown_affinity" => each.flat_map(|it| &it.template.affinity).any(is_unknown),
        "unknown_gpu_model" => {
            let has = |model: &String| {
                state
                    .members
                    .remaining()
                    .any(|it| it.profile.gpus.iter().any(|it| it.model == *model))
            };
            each.flat_map(|it| &it.template.gpu).flat_map(|it| &it.models).any(|it| !has(it))
        }
        "address_taken" => each.any(|spec| {
            let mut theirs = others(spec).flat_map(|other| other.template.addresses());
            theirs.any(|ip| spec.template.addresses().any(|ours| ours == ip))
        }),
        "hostname_blocked" => each.flat_map(Spec::hostnames).any(|name| is_blocked(state, name)),
        "path_claimed_twice" => {
            let mut seen = BTreeSet::new();
            let sites = each.flat_map(|it| it.routes.values()).flat_map(sites);
            sites.filter(|it| it.as_str().contains('/')).any(|it| !seen.insert(it))
        }
        "ip_pool_needed" => each.any(leases_an_address) && state.routing.ip_pools().count() != 1,
        "ip_pool_exhausted" => {
            each.filter(|it| leases_an_address(it)).count() > free_addresses(state)
        }
        "ip_port_taken" => {
            each.any(|it| leases_an_address(it) && others(it).any(leases_an_address))
        }
        "nothing_to_reserve" => {
            each.any(|it| it.disabled || it.job.as_ref().is_some_and(|job| job.schedule.is_some()))
        }
        "node_needed" => each.any(|it| it.policy == Some(Policy::None)),
        // It is a volume that outgrows it.
        "quota_exceeded" if new.is_empty() => has_quota,
        "quota_exceeded" => outgrows_quota(world, state, new),
        "uncapped_under_quota" => has_quota,
        _ => return None,
    })
}

pub(super) fn in_request(state: &State, change: &Change, code: &str) -> Option<bool> {
    let names = subjects(state, change);
    let workload = |is: &dyn Fn(&Workload) -> bool| {
        names.iter().filter_map(|it| state.workloads.named(it)).any(is)
    };
    let declared = |name: &Name| specs(state).find(|it| it.name == *name);
    let is_unclaimed = |it: &Workload| it.monitor.unclaimed.is_some();
    Some(match (code, change) {
        ("busy", _) => workload(&|it| it.goal().is_some()),
        ("nothing_to_abort", _) => workload(&|it| it.goal().is_none()),
        ("workload_disabled", _) => workload(&|it| it.spec().disabled),
        ("workload_stopped", _) => workload(&|it| it.life.stopped.is_some()),
        ("not_for_job", _) => workload(&|it| it.spec().job.is_some()),
        ("not_scalable", _) => workload(&|it| it.spec().topology == Topology::Failover),
        ("no_max_age", _) => workload(&|it| it.spec().expiry.max_age.is_none()),
        ("workload_unclaimed", _) => workload(&is_unclaimed),
        ("workload_claimed", _) => workload(&|it| !is_unclaimed(it)),
        ("may_be_running", _) => workload(&|it| it.monitor.unclaimed.is_some_and(|it| !it.absent)),
        ("no_earlier_revision", _) => workload(&|it| {
            let mut others = it.revisions().filter(|old| old.spec != *it.spec());
            others.all(|old| it.monitor.failed.contains(&old.number))
        }),
        ("replicas_out_of_range", Change::Scale(_, target)) => workload(
            &|it| matches!(it.spec().topology, Topology::Flex { min, max, .. } if !(min..=max).contains(target)),
        ),
        ("half_migrated", Change::Switch(_)) => workload(&|it| {
            let mut holds = state.instances.of(it.id).filter_map(|(_, slot)| slot.hold());
            holds.any(|hold| hold.revision.spec.template.has_hook(Hook::Migrate))
        }),
        ("slot_needed", Change::Switch(switch)) => {
            switch.slot.is_none() && workload(&|it| it.target() != 1)
        }
        ("slot_not_found", Change::Switch(Switch { slot, .. })) => {
            workload(&|it| slot.unwrap_or(0) >= it.target())
        }
        (
            "slot_not_found",
            &Change::Orchestrate(
                _,
                Intent::Freeze { slot: Some(slot) } | Intent::Unfreeze { slot: Some(slot) },
            ),
        ) => workload(&|it| state.instances.get(InstanceKey { workload: it.id, slot }).is_none()),
        ("hostname_not_asked", Change::Routing(Transfer(to, hostnames))) => declared(&to.name)
            .is_none_or(|spec| hostnames.iter().any(|it| spec.hostnames().all(|own| own != it))),
        (
            "hostname_not_found",
            Change::Routing(ReleaseHostname(_, hostname)) | Change::RetryCertificate(_, hostname),
        ) => specs(state).flat_map(Spec::hostnames).all(|it| it != hostname),
        ("nothing_to_retry", Change::RetryCertificate(_, hostname)) => {
            let all = &state.certificates;
            let own = all.get(hostname).map(|it| &it.effort);
            all.account
                .as_ref()
                .map_or(Some(&all.registration), |_| own)
                .is_none_or(|it| it.failure.is_none())
        }
        ("ip_lease_not_found", Change::Routing(ReleaseIpLease(name, _))) => {
            !declared(&name.name).is_some_and(leases_an_address)
        }
        // The checks of a spec on its own need no state, and have tests of their own.
        (
            "invalid_workload",
            Change::Apply(group) | Change::ApplyOrQueue(group) | Change::Create(group),
        ) => group.check().is_err(),
        ("invalid_workload", Change::Reserve(reserve)) => reserve.group.check().is_err(),
        _ => return None,
    })
}

fn leases_an_address(spec: &Spec) -> bool {
    spec.routes.values().any(|route| route.ip.is_some())
}

/// Whether the specs would use more than before of something, and more than the quota.
fn outgrows_quota(world: &World, state: &State, new: &[Spec]) -> bool {
    let others = specs(state).filter(|old| new.iter().all(|it| it.name != old.name));
    let seats = |spec: &Spec| {
        state.members.iter().filter(|it| suits_every_node(world, state, spec, it)).count()
    };
    let seated = others
        .map(|it| (seats_of(state, it), it.clone()))
        .chain(new.iter().map(|it| (seats(it), it.clone())));
    let (then, now) = (usage(state, specs(state).cloned()), usage_with(state, seated));
    let mut limits = state.namespaces.quota(&namespace()).into_iter().flatten();
    limits.any(|(kind, &limit)| now.get(kind) > then.get(kind).max(Some(&limit.into())))
}
