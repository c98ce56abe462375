//! Drawing what the instance monitor deals with: resources, health, updates, families, jobs and
//! what follows a failure. Many seeds have none of it.

use std::collections::BTreeMap;

use berth_core::model::spec::MonitorAction;
use berth_core::model::{Name, NodeName};
use rand::Rng;

use super::Draw;
use super::operations::{WORKLOADS, name};
use crate::scenario::{
    Command, HealthCheck, Kind, Orchestrate, Resource, Span, Workload, node_name,
};

/// What the versions of one workload have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Plain,
    Replicas,
    Stack,
    Database,
    Job,
}

impl Draw {
    pub(super) fn shape(&mut self) -> Shape {
        use Shape::{Database, Job, Plain, Replicas, Stack};
        let shapes = [Replicas, Replicas, Replicas, Stack, Stack, Stack, Database, Database, Job];
        self.at_times(1, |draw| draw.pick(&shapes)).unwrap_or(Plain)
    }

    /// Draws how the workload is run. `place` is its index among the names, and a parent always has
    /// a lower one than its child, so that there is no cycle.
    pub(super) fn conduct(&mut self, mut table: Workload, shape: Shape, place: usize) -> Workload {
        table.deadline = Some(Span::millis(self.pick(&[8000, 20_000, 40_000])));
        table.healthy_after = Some(Span::millis(self.pick(&[0, 500, 3000])));
        if self.conduct_percent == 0 {
            return table;
        }
        if self.chance(80) {
            (table.cpu_millis, table.memory_mib) = (Some(100), Some(self.pick(&[64, 512])));
        }
        table.health = self.health();
        table.restarts = self.at_times(1, |draw| draw.pick(&[0, 1]));
        table.auto_rollback = self.at_times(4, |_| false);
        table.disabled = self.at_times(20, |_| ()).is_some();
        let (elders, rest) = WORKLOADS.split_at(place);
        if !elders.is_empty() {
            table.parents.extend(self.at_times(2, |draw| name(draw.pick(elders))));
        }
        if rest.len() > 1 {
            table.children.extend(self.at_times(4, |draw| name(draw.pick(&rest[1..]))));
        }
        if table.fenced != Some(true) && shape != Shape::Database {
            let stays = self.at_times(5, |draw| draw.pick(&[Orchestrate::No, Orchestrate::Start]));
            table.orchestrate = stays.unwrap_or(table.orchestrate);
        }
        match shape {
            Shape::Plain => {}
            Shape::Replicas => self.replicas(&mut table),
            Shape::Stack => table.resource = self.stack(&mut table),
            Shape::Database => table.resource = self.database(&mut table),
            Shape::Job => return self.job(table),
        }
        self.recovery(table)
    }

    fn replicas(&mut self, table: &mut Workload) {
        table.replicas = Some(self.pick(&[2, 3, 3, 4]));
        table.range = self.chance(60).then_some([1, 5]);
        table.batch = self.chance(30).then_some(2);
        table.canaries = self.pick(&[0, 0, 1]);
        table.canary_for = Some(Span::millis(self.pick(&[1000, 5000])));
    }

    fn stack(&mut self, table: &mut Workload) -> BTreeMap<Name, Resource> {
        let mut all = BTreeMap::from([(name("main"), self.resource(Kind::Process))]);
        let kinds = [("ip", Kind::Address), ("mount", Kind::Script), ("box", Kind::Container)];
        for (id, kind) in kinds.into_iter().chain([("aide", Kind::Process)]) {
            if self.chance(50) && (kind != Kind::Address || can_have_an_address(table)) {
                let resource = Resource {
                    optional: self.chance(20),
                    disabled: kind != Kind::Container && self.chance(5),
                    monitored: self.chance(10).then_some(false),
                    parallel: (kind == Kind::Process && self.chance(50)).then(|| name("main")),
                    ..self.resource(kind)
                };
                all.insert(name(id), resource);
            }
        }
        if all.contains_key(&name("box")) && self.chance(40) {
            let kind = self.pick(&[Kind::Script, Kind::Process]);
            all.insert(
                name("guest"),
                Resource { inside: Some(name("box")), ..self.resource(kind) },
            );
        }
        for volume in table.writes.clone() {
            all.insert(volume, self.resource(Kind::Volume));
        }
        if self.chance(50) {
            let (shared, kind) = (self.chance(60), self.pick(&[Kind::Script, Kind::Container]));
            let hooks =
                vec![Command::Provision, Command::Unprovision, Command::Resize, Command::Migrate];
            all.insert(name("store"), Resource { shared, hooks, ..self.resource(kind) });
        }
        self.errands(table, &mut all);
        all
    }

    fn database(&mut self, table: &mut Workload) -> BTreeMap<Name, Resource> {
        (table.replicas, table.fenced, table.orchestrate) = (None, None, Orchestrate::Ha);
        self.name_nodes(table);
        let hooks = [Command::Promote, Command::Demote, Command::Eligible];
        let hooks = hooks[..self.pick(&[0, 1, 2, 2, 3, 3, 3])].to_vec();
        let kind = self.pick(&[Kind::Process, Kind::Process, Kind::Container, Kind::Script]);
        let engine = Resource { standby: true, hooks, ..self.resource(kind) };
        let mut all = BTreeMap::from([(name("engine"), engine)]);
        for (id, kind) in [("ip", Kind::Address), ("main", Kind::Process)] {
            all.extend(self.chance(60).then(|| (name(id), self.resource(kind))));
        }
        self.errands(table, &mut all);
        all
    }

    fn errands(&mut self, table: &mut Workload, all: &mut BTreeMap<Name, Resource>) {
        for (id, kind) in [("copy", Kind::Sync), ("chore", Kind::Task)] {
            if self.chance(35) {
                let resource = Resource {
                    kind,
                    schedule: Some(self.schedule()),
                    timeout: Some(Span::millis(self.pick(&[2000, 20_000]))),
                    max_delay: (kind == Kind::Sync).then(|| Span::millis(12_000)),
                    ..Resource::default()
                };
                all.insert(name(id), resource);
                if kind == Kind::Sync {
                    self.name_nodes(table);
                }
            }
        }
    }

    fn job(&mut self, table: Workload) -> Workload {
        Workload {
            replicas: None,
            policy: None,
            runs_for: Some(self.millis(100..=4000)),
            schedule: self.chance(70).then(|| self.schedule()),
            ..table
        }
    }

    fn recovery(&mut self, table: Workload) -> Workload {
        use MonitorAction::{Crash, FreezeStop, None as Nothing, Reboot, Switch};
        let mild: &[_] = match table.orchestrate {
            Orchestrate::Ha => &[Nothing, FreezeStop, Switch],
            Orchestrate::Start | Orchestrate::No => &[Nothing, FreezeStop],
        };
        let action = self.at_times(2, |draw| draw.pick(&[mild, &[Reboot, Crash]].concat()));
        let fallbacks = [mild, &[Crash]].concat();
        let fallback = self.chance(60).then(|| self.pick(&fallbacks));
        Workload {
            pre_monitor_action: self.chance(25),
            monitor_action: action,
            fallback: fallback.filter(|_| matches!(action, Some(Reboot | Crash))),
            stonith: table.is_fenced() && self.at_times(2, |_| ()).is_some(),
            ..table
        }
    }

    fn resource(&mut self, kind: Kind) -> Resource {
        Resource {
            kind,
            unguarded: kind == Kind::Container && self.chance(20),
            shm_mib: (kind == Kind::Container && self.chance(25)).then_some(256),
            image_volume: kind == Kind::Container && self.chance(30),
            address_of: (kind == Kind::Address && self.chance(40)).then(|| name(WORKLOADS[0])),
            health: self.health(),
            restarts: self.chance(40).then(|| self.pick(&[0, 1])),
            start_timeout: self.chance(60).then(|| Span::millis(5000)),
            stop_timeout: Some(Span::millis(self.pick(&[500, 2000]))),
            ..Resource::default()
        }
    }

    fn health(&mut self) -> Option<HealthCheck> {
        let checks = [HealthCheck::Http, HealthCheck::Tcp, HealthCheck::Command];
        self.at_times(1, |draw| draw.pick(&checks))
    }

    fn schedule(&mut self) -> String {
        format!("*/{} * * * * *", self.pick(&[3, 5, 10]))
    }

    /// Gives the workload `nodes` if it has none. The last worker may be for disaster recovery.
    fn name_nodes(&mut self, table: &mut Workload) {
        if table.nodes.is_empty() {
            let workers =
                (0..self.scenario.node_count()).filter(|&n| self.scenario.roles(n).worker);
            let mut workers: Vec<NodeName> = workers.map(node_name).collect();
            workers.drain(..workers.len().saturating_sub(self.rng.random_range(2..=4)));
            if workers.len() > 1 && self.chance(30) {
                table.drp_nodes.extend(workers.pop());
            }
            table.nodes = workers;
        }
    }

    /// Draws with this seed's chance of a feature of the monitor, divided by `rarity`.
    fn at_times<T>(&mut self, rarity: u32, draw: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.conduct_percent > 0 && self.chance(self.conduct_percent / rarity)).then(|| draw(self))
    }
}

fn can_have_an_address(table: &Workload) -> bool {
    table.replicas.is_none() && (table.is_fenced() || table.orchestrate != Orchestrate::Ha)
}
