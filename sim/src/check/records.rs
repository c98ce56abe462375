//! What the state's records must add up to: names, quotas, storage and the journal.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::format::digest;
use berth_core::model::spec::{Spec, Topology};
use berth_core::model::{QuotaKind, Usage};
use berth_core::rules::{membership, volume};
use berth_core::state::{Phase, State, Subject, Workload};

use super::require;
use crate::rule::Judgement;
use crate::scenario::{full_name, namespace};
use crate::world::{Checker, World};

pub(super) struct Names;

pub(super) struct Quotas;

/// Recounts what is booked outside the nodes' accounts: quota use, pools and attachments.
pub(super) struct Books;

/// A watcher must be told of everything that differs.
pub(super) struct Journal;

/// The specs of all workloads and reservations.
pub(super) fn specs(state: &State) -> impl Iterator<Item = &Spec> {
    let workloads = state.workloads.iter().filter(|workload| !workload.deleted);
    workloads
        .map(|workload| &workload.revision.spec)
        .chain(state.reservations.iter().flat_map(|held| &held.group.specs))
}

pub(super) fn usage(state: &State, specs: impl Iterator<Item = Spec>) -> Usage {
    usage_with(state, specs.map(|spec| (seats_of(state, &spec), spec)))
}

/// How many nodes a declared workload on every node has.
pub(super) fn seats_of(state: &State, spec: &Spec) -> usize {
    let workload = state.workloads.named(&full_name(&spec.name));
    workload.map_or(0, |it| it.monitor.seats.iter().flatten().count())
}

/// Each spec comes with the number of its nodes, which counts if it is on every node.
pub(super) fn usage_with(state: &State, specs: impl Iterator<Item = (usize, Spec)>) -> Usage {
    let mut usage = Usage::new();
    let mut add = |kind, amount: u64| *usage.entry(kind).or_default() += u128::from(amount);
    for (seats, Spec { topology, template, nodes, drp_nodes, routes, .. }) in specs {
        let seats = if topology == Topology::EveryNode { seats } else { 0 };
        let replicas = u64::from(topology.target()) + seats as u64;
        let (each, homes) = (template.standby_demand(), (nodes.len() + drp_nodes.len()) as u64);
        add(QuotaKind::Cpu, homes * each.cpu.0);
        add(QuotaKind::Memory, homes * each.memory.0);
        add(QuotaKind::Cpu, replicas * template.demand.cpu.0);
        add(QuotaKind::Memory, replicas * template.demand.memory.0);
        add(
            QuotaKind::Gpus,
            replicas * template.gpu.as_ref().map_or(0, |gpu| u64::from(gpu.thousandths)),
        );
        add(QuotaKind::Workloads, 1);
        add(
            QuotaKind::Addresses,
            (template.addresses().count() + routes.values().filter(|it| it.ip.is_some()).count())
                as u64,
        );
    }
    for volume in state.volumes.iter().filter(|volume| volume.image_data.is_none()) {
        add(QuotaKind::Volumes, 1);
        add(
            QuotaKind::Pool(volume.pool.clone()),
            volume.request.size.0 * volume.nodes.len().max(1) as u64,
        );
    }
    usage.retain(|_, used| *used > 0);
    usage
}

fn journalled<'a>(state: &'a State, before: &State) -> BTreeSet<&'a Subject> {
    state
        .changed_since(before.version())
        .into_iter()
        .flatten()
        .map(|(_, subject)| subject)
        .collect()
}

impl Checker for Names {
    fn committed(&mut self, world: &World, _: &State) -> Judgement {
        let state = &world.committed;
        let held = state.reservations.iter().flat_map(|held| &held.group.specs);
        let queued = state.queue.iter().flat_map(|queued| &queued.group.specs);
        // A queued group may share its names with workloads, which it updates, but not with
        // reservations or other queued groups.
        for specs in [specs(state).collect::<Vec<_>>(), held.chain(queued).collect()] {
            let mut names = BTreeSet::new();
            for name in specs.into_iter().map(|spec| &world.written(spec).spec.name) {
                require!(names.insert(name.clone()), "the name {name} has two owners");
            }
        }
        let waiting = state.queue.iter().flat_map(|queued| &queued.group.specs);
        for spec in specs(state).chain(waiting) {
            let mut secrets = spec.template.secrets.values();
            let is_there = secrets.all(|it| state.secrets.named(&full_name(it)).is_some());
            require!(is_there, "a secret of {} is gone", spec.name);
        }
        for spec in specs(state) {
            let mut volumes = spec.template.volumes.iter();
            let is_there = volumes.all(|it| state.volumes.named(&full_name(&it.name)).is_some());
            require!(is_there, "a volume of {} is gone", spec.name);
        }
        let volumes: BTreeSet<_> =
            state.volumes.iter().map(|volume| &volume.request.name).collect();
        require!(volumes.len() == state.volumes.iter().count(), "two volumes have one name");
        Ok(())
    }
}

impl Checker for Quotas {
    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let state = &world.committed;
        let Some(quota) = state.namespaces.quota(&namespace()) else {
            return Ok(());
        };
        let written = |state| {
            usage(
                state,
                specs(state).map(|spec| Spec {
                    topology: spec.topology,
                    ..world.written(spec).spec.clone()
                }),
            )
        };
        // A node that comes gets each workload that is on every node, whatever the quota.
        let is_seated = |it: &Workload| {
            before.workloads.get(it.id).is_some_and(|old| {
                old.revision == it.revision && old.monitor.seats != it.monitor.seats
            })
        };
        if state.workloads.iter().any(is_seated) {
            return Ok(());
        }
        let (now, then) = (written(state), written(before));
        for (kind, &used) in now.iter().filter(|&(kind, used)| Some(used) > then.get(kind)) {
            let limit = quota.get(kind).map_or(u128::MAX, |&limit| limit.into());
            require!(
                used <= limit,
                "the use of {kind} has grown to {used}, past the quota of {limit}"
            );
        }
        Ok(())
    }
}

impl Checker for Books {
    fn applied(&mut self, _: &World, _: usize, state: &State) -> Judgement {
        let (booked, counted) =
            (state.namespaces.usage(&namespace()), usage(state, specs(state).cloned()));
        require!(booked == counted, "the namespace is booked {booked:?}, and uses {counted:?}");
        for (key, pool) in volume::pools(state) {
            let there = state.volumes.iter().filter(|v| {
                v.pool == key.name && key.node.is_none_or(|node| v.nodes.contains(&node))
            });
            let (counted, booked) = (
                there.map(|volume| volume.request.size.0).sum::<u64>(),
                state.volumes.pool_used(&key).0,
            );
            require!(
                booked == counted && counted <= pool.size.0,
                "{key:?} of {pool:?} is booked {booked}, and holds {counted}"
            );
        }
        let grants = state.instances.iter().flat_map(|(_, slot)| &slot.placements);
        let grants = grants.filter(|placement| !matches!(placement.phase, Phase::Reserved { .. }));
        let uses = grants.flat_map(|grant| {
            grant.revision.spec.template.volumes.iter().map(|used| (&used.name, grant.epoch))
        });
        let attached = state.volumes.iter().flat_map(|volume| {
            state.volumes.attachments(volume.name()).map(|one| (&volume.name().name, one.epoch))
        });
        let (uses, attached): (BTreeSet<_>, BTreeSet<_>) = (uses.collect(), attached.collect());
        require!(uses == attached, "the attachments are {attached:?}, and the grants use {uses:?}");
        Ok(())
    }
}

impl Checker for Journal {
    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let (now, then) = (looks(&world.committed), looks(before));
        let told = journalled(&world.committed, before);
        // The founder is older than any version that a watch could start from.
        for subject in now.keys().chain(then.keys()).filter(|_| !then.is_empty()) {
            let same = now.get(subject) == then.get(subject);
            require!(
                same || told.contains(subject),
                "a watch is not told that {subject:?} changed"
            );
        }
        Ok(())
    }
}

/// A digest of all that a watcher sees of each thing.
fn looks(state: &State) -> BTreeMap<Subject, u64> {
    let workloads = state.workloads.iter().map(|workload| {
        let placements = state.instances.of(workload.id).flat_map(|(_, slot)| &slot.placements);
        let placements: Vec<_> = placements
            .map(|placement| (placement.epoch, &placement.phase, placement.orders))
            .collect();
        let looks = (
            workload.revision.version,
            workload.deleted,
            workload.life,
            &workload.monitor,
            placements,
        );
        (Subject::Workload(workload.id, workload.revision.full_name()), digest(&looks))
    });
    let nodes = state.members.remaining().map(|m| {
        (
            Subject::Node(m.id),
            digest(&(
                <&str>::from(membership::node_status(state, m)),
                m.raft_role,
                m.frozen,
                &m.fence_failure,
            )),
        )
    });
    let holds = state
        .reservations
        .iter()
        .map(|held| (Subject::Reservation(held.id, held.name.clone()), digest(&held.lifetime)));
    let queue = state.queue.iter().map(|queued| (Subject::Queued(queued.id, namespace()), 0));
    let volumes = state.volumes.iter().map(|volume| {
        let epochs: Vec<_> =
            state.volumes.attachments(volume.name()).map(|attachment| attachment.epoch).collect();
        (Subject::Volume(volume.id, volume.name().clone()), digest(&(epochs, volume.request.size)))
    });
    let quota = state
        .namespaces
        .quota(&namespace())
        .map(|quota| (Subject::Namespace(namespace()), digest(quota)));
    let hostnames = state
        .routing
        .hostnames()
        .map(|it| (Subject::Hostname(it.id, namespace(), it.hostname.clone()), digest(it)));
    let leases = state.routing.ip_leases().map(|it| {
        (
            Subject::IpLease(it.id, it.workload.clone()),
            digest(&state.routing.leased_address(it.ip).map(|it| &it.holder)),
        )
    });
    workloads
        .chain(nodes)
        .chain(hostnames)
        .chain(leases)
        .chain(holds)
        .chain(queue)
        .chain(volumes)
        .chain(quota)
        .collect()
}
