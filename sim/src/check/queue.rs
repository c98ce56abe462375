//! A queued group that needs nothing but room does not wait once there plainly is some: a node of its
//! own for each of its instances.

use std::net::IpAddr;

use berth_core::model::spec::{Group, Spec};
use berth_core::state::Instance;

use super::placement::written_alone;
use super::require;
use super::room::has_room;
use crate::excuse::Excuse;
use crate::rule::Judgement;
use crate::scenario::{full_name, namespace};
use crate::world::World;

pub(super) fn none_waits_needlessly(world: &World) -> Judgement {
    let (state, excuses) = (&world.committed, &world.excuses);
    for group in state.queue.iter().map(|queued| &queued.group) {
        require!(
            !fits(world, group)
                || excuses.grant(Excuse::QueuedWithTies, has_ties(world, group))
                || excuses.grant(
                    Excuse::QueuedUnderQuota,
                    state.namespaces.quota(&namespace()).is_some()
                ),
            "{} is queued, though there is room",
            group.specs[0].name
        );
    }
    Ok(())
}

fn fits(world: &World, group: &Group) -> bool {
    let mut free = Vec::from_iter(world.committed.members.iter().map(|member| member.id));
    let mut instances =
        group.specs.iter().flat_map(|it| (0..it.topology.target()).map(move |_| it));
    instances.all(|spec| {
        let suits = |&own: &_| has_room(world, spec, &Instance::default(), |node| node == own);
        free.iter().position(suits).map(|at| free.remove(at)).is_some()
    })
}

fn has_ties(world: &World, group: &Group) -> bool {
    let state = &world.committed;
    let addresses = group.specs.iter().filter(|it| it.routes.values().any(|it| it.ip.is_some()));
    let exists = |name| state.workloads.named(&full_name(name));
    addresses.count() > free_addresses(world)
        || group.specs.iter().any(|spec| {
            exists(&spec.name).is_some()
                || spec.parents.iter().any(|parent| exists(parent).is_none_or(|it| it.deleted))
                || !spec.template.affinity.is_empty()
                || spec.template.standby_resources().next().is_some()
                || spec.template.addresses().next().is_some()
                || written_alone(state, spec).next().is_some()
                || spec
                    .template
                    .volumes
                    .iter()
                    .any(|it| state.volumes.named(&full_name(&it.name)).is_none())
                || has_blocked_hostname(world, spec)
        })
}

fn has_blocked_hostname(world: &World, spec: &Spec) -> bool {
    let mut hostnames = spec.routes.values().flat_map(|route| &route.hostnames);
    hostnames
        .any(|name| world.committed.routing.blocklist().any(|it| it.to_string() == name.as_str()))
}

fn free_addresses(world: &World) -> usize {
    let routing = &world.committed.routing;
    let pools = routing.ip_pools().filter_map(|(_, pool)| match (pool.first, pool.last) {
        (IpAddr::V4(first), IpAddr::V4(last)) => Some(first..=last),
        _ => None,
    });
    pools.flatten().filter(|&ip| routing.leased_address(ip.into()).is_none()).count()
}
