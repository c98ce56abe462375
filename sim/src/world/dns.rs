//! Service DNS: each node answers queries from the real [`NameCache`].

use std::time::Duration;

use berth_core::Input;
use berth_core::edge::{NameCache, Query, Resolution};
use berth_core::model::FullName;
use berth_core::wire::Endpoints;

use super::process::Pid;
use super::{Sighting, World, WorldMark};

#[derive(Default)]
pub(super) struct Resolver {
    names: NameCache<()>,
    /// The queries that wait, each with the true time at which it came.
    open: Vec<(FullName, Query, Duration)>,
}

impl World {
    pub(super) fn query(&mut self, machine: usize, name: FullName) -> Option<()> {
        let pid = self.machines[machine].node.as_ref()?.pid;
        self.post(pid, self.now, move |world| {
            let (came, now) = (world.now, world.clock_on(machine));
            let resolver = &mut world.node_mut(machine).resolver;
            let asked = resolver.names.ask(&name, now).expect("a scenario has few names");
            let look_up = asked.look_up;
            resolver.open.push((name.clone(), asked.query, came));
            if look_up {
                world.sight(machine, &Sighting::LookedUp(&name));
                world.tell_node(machine, world.now, Input::Lookup(name));
            }
            world.answer_on_time(machine, pid);
        });
        Some(())
    }

    pub(super) fn learn_endpoints(
        &mut self,
        machine: usize,
        name: &FullName,
        endpoints: Endpoints,
    ) {
        self.sight(machine, &Sighting::HeardEndpoints(name, &endpoints));
        let now = self.clock_on(machine);
        if self.node_mut(machine).resolver.names.learn(name, endpoints, now).is_some() {
            self.answer_queries(machine);
        }
    }

    /// Comes back for as long as a query waits.
    fn answer_on_time(&mut self, machine: usize, pid: Pid) {
        if let Some(due) = self.answer_queries(machine) {
            self.post(pid, due, move |world| world.answer_on_time(machine, pid));
        }
    }

    /// Returns the true time at which the first of those that still wait is due.
    fn answer_queries(&mut self, machine: usize) -> Option<Duration> {
        let (now, mut deadlines) = (self.clock_on(machine), Vec::new());
        for (name, query, came) in std::mem::take(&mut self.node_mut(machine).resolver.open) {
            let resolver = &mut self.node_mut(machine).resolver;
            let answer = match resolver.names.resolve(&name, query, now) {
                Resolution::Wait(until) => {
                    resolver.open.push((name, query, came));
                    deadlines.push(self.machines[machine].clock.when(until));
                    continue;
                }
                Resolution::Fresh(endpoints) => Some(endpoints),
                Resolution::Stale(endpoints) => {
                    endpoints.iter().for_each(|_| self.trace.mark(WorldMark::DnsAnswerRepeated));
                    endpoints
                }
            };
            self.sight(
                machine,
                &Sighting::Resolved { name: &name, came, answer: answer.as_deref() },
            );
        }
        deadlines.into_iter().min()
    }
}
