//! Drawing what goes wrong with workloads' own programs. A flaw is drawn only for a resource or a
//! command that the workload has.

use super::Draw;
use crate::scenario::{
    Command, Fault, Flaw, HealthCheck, Kind, Resource, Span, Symptom, Target, Workload,
};

impl Draw {
    pub(super) fn flaws(&mut self, workload: &str) {
        for _ in 0..self.pick(&[0, 1, 3, 6]) {
            let flaw = self.flaw(workload);
            // A bad revision is bad from the start, and for good.
            let (at, lasts) = match self.chance(30) {
                true => (Span::default(), None),
                false => (self.moment(), Some(self.millis(2000..=25_000))),
            };
            self.fault(at, Fault::Flaw(flaw), lasts);
        }
    }

    pub(super) fn fence_faults(&mut self) {
        for _ in 0..self.pick(&[0, 0, 1, 3]) {
            let fault = self.pick(&[Fault::FailFence, Fault::HangFence])(self.target());
            let (at, lasts) = (self.onset(), self.millis(2000..=20_000));
            self.fault(at, fault, Some(lasts));
        }
    }

    fn flaw(&mut self, workload: &str) -> Flaw {
        let version = self.version_of(workload);
        let table = self.scenario.workloads[&version].clone();
        let build = table.build.clone().unwrap_or(version);
        let (id, resource) = self.pick(&Vec::from_iter(table.resources()));
        let commands = commands(&table, &resource);
        let needs_one = resource.kind >= Kind::Sync;
        let command =
            (!commands.is_empty() && (needs_one || self.chance(50))).then(|| self.pick(&commands));
        let mut symptoms = vec![Symptom::StartFails, Symptom::Exits, Symptom::Exits];
        symptoms.extend([Symptom::Hangs, Symptom::Slow, Symptom::SlowStop]);
        if command.is_none() {
            symptoms.extend(resource.health.iter().flat_map(|_| [Symptom::Unhealthy; 3]));
            symptoms
                .extend([Symptom::StopFails; 5].iter().filter(|_| resource.kind < Kind::Process));
        }
        let of_workload = command.is_some_and(|command| command >= Command::PreMonitorAction);
        let nodes: Vec<Target> = (0..self.pick(&[0, 0, 1, 2])).map(|_| self.target()).collect();
        Flaw {
            of: if self.chance(50) { build } else { table.name.unwrap_or(build) },
            resource: (!of_workload).then_some(id),
            command,
            nodes,
            how: self.pick(&symptoms),
            takes: Span::millis(self.pick(&[0, 300, 2000, 7000])),
        }
    }
}

fn commands(table: &Workload, resource: &Resource) -> Vec<Command> {
    let own = [
        (Command::Check, resource.health == Some(HealthCheck::Command)),
        (Command::Sync, resource.kind == Kind::Sync),
        (Command::Task, resource.kind == Kind::Task),
        (Command::PreMonitorAction, table.pre_monitor_action),
    ];
    let own = own.into_iter().filter_map(|(command, has)| has.then_some(command));
    let action = table.monitor_action.and_then(|action| action.to_string().parse().ok());
    own.chain(action).chain(resource.hooks.iter().copied()).collect()
}
