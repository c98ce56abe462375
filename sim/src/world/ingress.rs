//! A node's proxy, which only keeps its table, and the leased addresses that the node's keeper
//! adds.

use std::net::IpAddr;
use std::time::Duration;

use berth_core::keeper::{Keeper, Launch};
use berth_core::model::spec::Driver;
use berth_core::model::{Exit, Instant, TreeId};
use berth_core::state::routing::Installed;
use berth_core::wire::RouteTable;
use berth_core::{Input, keeper};

use super::process::Pid;
use super::stops::ADDRESS_LINGER;
use super::{World, WorldMark};
use crate::trace::Happening;

#[derive(Default)]
pub(crate) struct Proxy {
    pub table: RouteTable,
    /// When the proxy answers for its last table.
    answers_at: Duration,
}

pub(crate) struct Leased {
    pub ip: IpAddr,
    tree: TreeId,
    keeper: Pid,
    until: Option<Instant>,
}

impl World {
    pub(super) fn route(&mut self, machine: usize, table: RouteTable) {
        let (fails, lies) =
            (self.machines[machine].health.routes_fail, self.machines[machine].health.proxy_lies);
        let failed = table
            .services()
            .filter(|_| fails)
            .map(|it| (it.workload.clone(), "the port is taken".to_owned()));
        let installed = Installed {
            version: table.version,
            failures: failed.collect(),
            overlay: table.mesh.as_ref().map(|_| Ok(())),
        };
        if table.shards.values().any(|shard| !shard.owners.is_empty()) {
            self.trace.mark(WorldMark::ShardForwarded);
        }
        let drained = self.now + self.millis(0..=100);
        let proxy = &mut self.node_mut(machine).proxy;
        proxy.answers_at = proxy.answers_at.max(drained);
        if !lies {
            proxy.table = table;
        }
        let due = proxy.answers_at;
        self.tell_node(machine, due, Input::Routed(installed));
    }

    /// Sends the workload a request, through any proxy that has a route to it.
    pub(super) fn visit(&mut self, workload: &berth_core::model::Name) {
        let routes = self.machines.iter().enumerate().filter_map(|(at, machine)| {
            let mut services = machine.node.as_ref()?.proxy.table.services();
            Some((at, services.find(|it| it.workload.name == *workload)?.workload.clone()))
        });
        let mut routes = Vec::from_iter(routes);
        if !routes.is_empty() {
            let (machine, name) = routes.swap_remove(self.now.as_millis() as usize % routes.len());
            self.tell_node(machine, self.now, Input::Used(vec![name]));
        }
    }

    /// Adds a leased address. Returns false, and does nothing, if the launch is for anything else.
    pub(super) fn add_leased(&mut self, machine: usize, keeper: Pid, launch: &Launch) -> bool {
        let (&Driver::Address { ip, .. }, None, tree) =
            (&launch.driver, &launch.resource, launch.tree)
        else {
            return false;
        };
        let due = self.now + self.millis(0..=20);
        if self.machines[machine].health.driver_fails {
            let exit = Exit::NotStarted("the driver failed".to_owned());
            self.tell_keeper(machine, keeper, due, keeper::Input::Exited { tree, exit });
        } else {
            self.machines[machine].leased.push(Leased { ip, tree, keeper, until: launch.until });
            self.trace.mark(WorldMark::LeasedAddressAdded);
            self.record(Some(machine), Happening::AddressAdded(ip));
            self.tell_keeper(machine, keeper, due, keeper::Input::Spawned { tree, pid: 1 });
        }
        true
    }

    pub(super) fn extend_leased(&mut self, machine: usize, tree: TreeId, until: Option<Instant>) {
        self.machines[machine]
            .leased
            .iter_mut()
            .filter(|it| it.tree == tree)
            .for_each(|it| it.until = until);
    }

    pub(super) fn stop_leased(&mut self, machine: usize, tree: TreeId) {
        if self.machines[machine].leased.iter().any(|it| it.tree == tree) {
            let delay = self.millis(0..=20);
            self.remove_leased(machine, tree, delay);
        }
    }

    /// The machine's keeper has died, so its leased addresses go when their lifetimes run out.
    pub(super) fn let_leased_run_out(&mut self, machine: usize) {
        let host = &self.machines[machine];
        let ends = Vec::from_iter(
            host.leased
                .iter()
                .filter_map(|it| Some((it.tree, host.clock.when(it.until? + ADDRESS_LINGER)))),
        );
        ends.into_iter()
            .for_each(|(tree, at)| self.remove_leased(machine, tree, at.saturating_sub(self.now)));
    }

    pub(super) fn bequeath_leased(&mut self, machine: usize, keeper: Pid, core: &mut Keeper) {
        for leased in &mut self.machines[machine].leased {
            leased.keeper = keeper;
            core.inherit(leased.tree, true);
        }
    }

    fn remove_leased(&mut self, machine: usize, tree: TreeId, delay: Duration) {
        self.after(delay, move |world| {
            let all = &mut world.machines[machine].leased;
            if let Some(Leased { keeper, .. }) =
                all.iter().position(|it| it.tree == tree).map(|at| all.remove(at))
            {
                world.tell_keeper(
                    machine,
                    keeper,
                    world.now,
                    keeper::Input::Exited { tree, exit: Exit::Interrupted },
                );
            }
        });
    }
}
