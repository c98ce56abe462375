//! The keys of `expect` that say something of each workload.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use berth_core::model::Name;
use berth_core::rules::{orchestration, routing, status};
use berth_core::server;
use berth_core::state::{State, Workload};

use super::{nodes, same, sorted};
use crate::check::require;
use crate::rule::Judgement;
use crate::scenario::{Expect, Target, full_name, node_name};
use crate::trace::{Happening, TreeLabel};
use crate::world::{SimulatedTree, World};

/// Checks the keys about what runs now.
pub(super) fn present(world: &World, expect: &Expect) -> Judgement {
    let places = |targets: &Vec<Target>| nodes(world, targets);
    let host = |(machine, _): (usize, &SimulatedTree)| node_name(machine).to_string();
    let instances = |name: &Name| epochs(world, name, |tree| tree.is_of_instance());
    let standby = |tree: &SimulatedTree| (tree.label.slot, tree.label.command) == (None, None);
    each("the nodes", &expect.running, places, |name| sorted(instances(name).map(host)))?;
    each("the standbys", &expect.standbys, places, |name| {
        sorted(epochs(world, name, standby).map(host))
    })?;
    each("the nodes of what was started by hand", &expect.by_hand, places, |name| {
        sorted(
            world.services.running(&full_name(name)).map(|one| node_name(one.machine).to_string()),
        )
    })?;
    each("the promoted standbys", &expect.promoted, places, |name| {
        sorted(epochs(world, name, |tree| tree.promoted).map(host))
    })?;
    each(
        "the builds",
        &expect.builds,
        |all| sorted(all.clone()),
        |name| sorted(instances(name).map(|(_, tree)| tree.build().to_owned())),
    )?;
    each(
        "the CPU limits",
        &expect.cpu_millis,
        |all| sorted(all.clone()),
        |name| sorted(instances(name).filter_map(|(_, tree)| Some(tree.launch.limits.cpu?.0))),
    )?;
    each(
        "the resources",
        &expect.resources,
        |all| sorted(all.clone()),
        |name| {
            let trees =
                world.instance_trees().filter(|(_, tree)| tree.label.workload.name == *name);
            sorted(trees.filter_map(|(_, tree)| tree.label.resource.clone()))
        },
    )
}

pub(super) fn traffic(world: &World, expect: &Expect) -> Judgement {
    let (state, places) = (&world.committed, |targets: &Vec<Target>| nodes(world, targets));
    let proxies =
        world.machines.iter().filter(|it| it.roles.ingress).filter_map(|it| it.node.as_ref());
    for table in proxies.map(|node| &node.proxy.table) {
        each("the backends", &expect.routed, places, |name| {
            let routes =
                table.services().filter(|it| it.workload.name == *name).flat_map(|it| &it.routes);
            sorted(
                routes.flat_map(|route| &route.backends).map(|it| state.members.name_of(it.node)),
            )
        })?;
    }
    each("the nodes in DNS", &expect.resolved, places, |name| {
        let healthy = server::endpoints(state, &full_name(name)).healthy.into_iter().flatten();
        sorted(
            healthy
                .filter_map(|it| state.members.iter().find(|node| node.profile.data_ip == it.ip))
                .map(|node| node.name.to_string()),
        )
    })?;
    each("the nodes without the routes", &expect.uninstalled, places, |name| {
        sorted(
            routing::not_installed_on(state, &full_name(name))
                .iter()
                .map(|it| state.members.name_of(it.0)),
        )
    })?;
    each("the holders of the address", &expect.address_on, places, |name| {
        let is_its = |ip| {
            state.routing.ip_leases().any(|lease| lease.workload.name == *name && lease.ip == ip)
        };
        sorted(
            world
                .machines
                .iter()
                .filter(|it| it.leased.iter().any(|it| is_its(it.ip)))
                .map(|it| it.name.to_string()),
        )
    })?;
    each(
        "the host ports",
        &expect.host_port,
        |&port| vec![port],
        |name| {
            state
                .routing
                .host_ports()
                .filter(|(_, of)| of.name == *name)
                .map(|(port, _)| port)
                .collect()
        },
    )
}

/// Checks the keys about what has happened so far.
pub(super) fn past(world: &World, expect: &Expect) -> Judgement {
    let records = || world.trace.records.iter().map(|record| &record.what);
    let started = |name: &Name| -> Vec<&TreeLabel> {
        let trees = records().filter(|what| matches!(what, Happening::TreeStarted(_)));
        trees.filter_map(Happening::tree).filter(|tree| tree.workload.name == *name).collect()
    };
    let own = |name: &Name| {
        started(name).into_iter().filter(|tree| tree.is_of_instance() && !tree.adopted)
    };
    each("the starts", &expect.starts, |&count| count, |name| own(name).count())?;
    each(
        "the epochs",
        &expect.epochs,
        |&count| count,
        |name| BTreeSet::from_iter(own(name).map(|tree| tree.epoch)).len(),
    )?;
    for (name, counts) in expect.ran.iter().flatten() {
        for (&command, &count) in counts {
            let found = started(name).iter().filter(|tree| tree.command == Some(command)).count();
            same(&format!("the runs of {name}'s {command}"), Some(count), found)?;
        }
    }
    for (name, &[least, most]) in expect.attempts.iter().flatten() {
        let refused = records().filter(|what| matches!(what, Happening::TreeRefused(_)));
        let refused =
            refused.filter_map(Happening::tree).filter(|tree| tree.workload.name == *name);
        let found = refused.count() + own(name).count();
        require!((least..=most).contains(&found), "{name} has had {found} attempts to start");
    }
    Ok(())
}

/// Checks the keys about what the cluster would tell a user.
pub(super) fn told(world: &World, expect: &Expect) -> Judgement {
    let state = &world.committed;
    each(
        "the last orchestration's goal and verdict",
        &expect.orchestration,
        Clone::clone,
        |name| {
            let running = state.workloads.named(&full_name(name)).and_then(Workload::goal);
            let ended = state.endings.iter().rfind(|ending| ending.workload.name == *name);
            let ended = ended.map(|one| (one.orchestration.goal.name(), one.verdict.into()));
            let last = running.map(|goal| (goal.name(), "running")).or(ended);
            last.map_or("none".to_owned(), |(goal, verdict)| format!("{goal} {verdict}"))
        },
    )?;
    each(
        "the breached copies",
        &expect.rpo_breached,
        |targets| nodes(world, targets),
        |name| {
            let breaches = state
                .workloads
                .named(&full_name(name))
                .into_iter()
                .flat_map(Workload::rpo_breaches);
            sorted(breaches.map(|(_, node, _)| state.members.name_of(node)))
        },
    )?;
    for (name, words) in expect.says.iter().flatten() {
        let reasons = reasons(state, name);
        require!(reasons.iter().any(|one| one.contains(words)), "{name}'s status says {reasons:?}");
    }
    Ok(())
}

/// What the workload waits for, why it has failed, and why its last two orchestrations ended as
/// they did.
pub(in crate::check) fn reasons(state: &State, name: &Name) -> Vec<String> {
    let endings = state.endings.iter().rev().filter(|ending| ending.workload.name == *name);
    let mut reasons: Vec<_> = endings.take(2).filter_map(|ending| ending.reason.clone()).collect();
    if let Some(workload) = state.workloads.named(&full_name(name)) {
        let status = status::of_workload(state, workload);
        let waits = status.instances.iter().filter_map(|instance| instance.waiting.as_ref());
        reasons.extend(waits.map(ToString::to_string));
        reasons.extend(status.failure.map(|blame| blame.failure.to_string()));
        reasons.extend(
            orchestration::advancement(state, workload)
                .map(|is| orchestration::describe_wait(state, workload, &is.awaited)),
        );
    }
    reasons
}

/// One wanted tree of each epoch of the workload that has any, with its machine.
fn epochs<'a, F: Fn(&SimulatedTree) -> bool>(
    world: &'a World,
    name: &Name,
    wanted: F,
) -> impl Iterator<Item = (usize, &'a SimulatedTree)> + use<'a, F> {
    let trees = world.trees().filter(|(_, tree)| tree.label.workload.name == *name && wanted(tree));
    BTreeMap::from_iter(trees.map(|found| (found.1.label.epoch, found))).into_values()
}

fn each<E, T: Debug + PartialEq>(
    what: &str,
    expected: &Option<BTreeMap<Name, E>>,
    read: impl Fn(&E) -> T,
    find: impl Fn(&Name) -> T,
) -> Judgement {
    let mut all = expected.iter().flatten();
    all.try_for_each(|(name, value)| {
        same(&format!("{what} of {name}"), Some(read(value)), find(name))
    })
}
