//! Drawing services that were started by hand, and an operator who takes them over.

use berth_core::model::Name;
use rand::Rng;

use super::Draw;
use super::ambushes::cut;
use super::operations::name;
use crate::scenario::{Action, Event, Fault, Operation, PlanStep, Span, Target, Workload};

const SERVICES: [&str; 3] = ["x", "y", "z"];

/// What may be done to a service at any time.
const MEDDLING: &[fn(Name) -> Action] = &[
    |it| Action::Operation(Operation::Record(vec![it])),
    |it| Action::Operation(Operation::Apply(vec![it])),
    |it| Action::Operation(Operation::Start(it)),
    |it| Action::Operation(Operation::ForceStart(it)),
    |it| Action::Operation(Operation::Restart(it)),
    |it| Action::Operation(Operation::Stop(it)),
    |it| Action::Operation(Operation::Delete(it)),
    |it| Action::Operation(Operation::Release(it)),
    |it| Action::Event(Event::KillByHand(it)),
];

impl Draw {
    pub(super) fn backfill(&mut self) {
        let services = SERVICES.map(name);
        services.iter().for_each(|service| self.service(service));
        self.step(Span::default(), Action::Operation(Operation::Record(services.to_vec())));
        let mut at = self.pick(&[200, 200, 5000]);
        for number in 1..=self.pick(&[1, 2, 4]) {
            at = self.plan(at, format!("p{number}"));
            if !self.scenario.quiet {
                let after = self.pick(&[Operation::Start, Operation::Release]);
                for service in &services {
                    self.step(Span::millis(at), Action::Operation(after(service.clone())));
                }
            }
            at += self.rng.random_range(0..3000);
        }
        if self.scenario.quiet {
            return;
        }
        let mix = self.mix(MEDDLING);
        for _ in 0..self.pick(&[0, 3, 10]) {
            let (at, action) = (self.onset(), self.pick(&mix)(self.pick(&services)));
            self.step(at, action);
        }
        if self.chance(25) {
            self.census_goes_stale(at);
        }
        if self.chance(20) {
            let (at, node, lasts) = (self.millis(0..=at), self.target(), self.millis(500..=8000));
            self.fault(at, Fault::ForgeCensus(node), Some(lasts));
        }
    }

    /// A node on which a service runs is cut off before it reports, or is lost after that. The plan is
    /// to be adopted all the same, and then the service to be started.
    fn census_goes_stale(&mut self, at: u64) {
        let (service, id) = (name("w"), "late".to_owned());
        let table =
            Workload { pidfile: true, deadline: Some(Span::millis(20_000)), ..Workload::default() };
        self.scenario.workloads.insert(service.clone(), table);
        let node = Target::node(self.scenario.node_count() - 1);
        self.step(
            Span::default(),
            Action::Event(Event::StartByHand { name: service.clone(), node: node.clone() }),
        );
        self.operation(at, Operation::Record(vec![service.clone()]));
        self.operation(at + 300, Operation::Backfill(PlanStep::Publish("east".to_owned())));
        self.operation(at + 600, Operation::Backfill(PlanStep::Collect(id.clone())));
        let lost = at + 3500 + self.scenario.cluster.lease.0.as_millis() as u64;
        let cut = Fault::Partition(cut(node, None));
        let onset = at + self.pick(&[500, 1500]);
        self.strike(onset, cut, lost + 2000 - onset);
        self.operation(lost, Operation::Backfill(PlanStep::Adopt(id.clone())));
        self.operation(lost + 300, Operation::Backfill(PlanStep::Abort(id)));
        self.operation(lost + 600, Operation::Start(service.clone()));
        self.operation(lost + 2000, Operation::Release(service));
    }

    fn service(&mut self, service: &Name) {
        let table = Workload {
            pidfile: true,
            replicas: self.chance(20).then_some(2),
            fenced: self.chance(40).then(|| self.chance(80)),
            replace_after: Some(Span::millis(2000)),
            deadline: Some(Span::millis(20_000)),
            stop_timeout: Some(Span::millis(1000)),
            ..Workload::default()
        };
        let workers = Vec::from_iter(
            (0..self.scenario.node_count()).filter(|&it| self.scenario.roles(it).worker),
        );
        let copies = if self.chance(8) {
            table.replicas.unwrap_or(1) + 1
        } else {
            table.replicas.unwrap_or(self.pick(&[0, 1, 1, 1]))
        };
        for _ in 0..copies {
            let node = Target::node(self.pick(&workers));
            self.step(
                Span::default(),
                Action::Event(Event::StartByHand { name: service.clone(), node }),
            );
        }
        self.scenario.workloads.insert(service.clone(), table);
    }

    /// Draws the steps of one backfill plan. Returns when it should have ended.
    fn plan(&mut self, mut at: u64, id: String) -> u64 {
        let mut steps = vec![PlanStep::Publish("east".to_owned()), PlanStep::Collect(id.clone())];
        steps.extend(self.chance(20).then(|| PlanStep::Done(id.clone())));
        steps.extend(vec![PlanStep::Adopt(id.clone()); self.pick(&[1, 2, 3])]);
        steps.extend((!self.scenario.quiet && self.chance(70)).then_some(PlanStep::Abort(id)));
        for step in steps {
            self.step(Span::millis(at), Action::Operation(Operation::Backfill(step)));
            let most = self.pick(&[40, 600, 600, 2500]);
            at += self.rng.random_range(most / 4..most);
        }
        at
    }
}
