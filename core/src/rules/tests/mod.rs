//! Tests of several subjects' rules together, and the helpers that they share.

mod errands;
mod failures;
mod orchestrations;
mod released;
mod rollouts;
mod slots;

use super::monitor::Switch;
use super::orchestration::Intent;
use crate::model::Exit;
use crate::model::spec::{MonitorAction, Spec, Topology};
use crate::state::{Activity, Condition, FailedAt, Failure, Placement, Progress};
use crate::testing::cluster::{Cluster, name, spec};
use crate::wire::Change;

fn db() -> Spec {
    spec("db", Topology::Failover, 1)
}

fn web(replicas: u32) -> Spec {
    spec("web", Topology::replicas(replicas), 1)
}

fn on(mut spec: Spec, nodes: &[&str]) -> Spec {
    spec.nodes = nodes.iter().map(|node| node.parse().unwrap()).collect();
    spec
}

fn ask(workload: &str, intent: Intent) -> Change {
    Change::Orchestrate(name(workload), intent)
}

fn switch(workload: &str, to: &str) -> Change {
    Change::Switch(Switch {
        workload: name(workload),
        slot: None,
        to: vec![to.parse().unwrap()],
        live: false,
    })
}

const START: Intent = Intent::Start { recursive: false };
const STOP: Intent = Intent::Stop { recursive: false, interrupt: false };

impl Cluster {
    fn ask(&mut self, workload: &str, intent: Intent) {
        self.change(ask(workload, intent)).unwrap();
        self.settle();
    }

    /// The workload's orchestrations in order, such as `started succeeded, stopped running`.
    fn story(&self, workload: &str) -> String {
        let ended = self.state.endings.iter().filter(|ending| ending.workload == name(workload));
        let ended = ended.map(|ending| (ending.orchestration.goal.name(), ending.verdict.into()));
        let running =
            self.state.workloads.named(&name(workload)).and_then(|workload| workload.goal());
        let all = ended.chain(running.map(|goal| (goal.name(), "running")));
        all.map(|(goal, verdict)| format!("{goal} {verdict}")).collect::<Vec<_>>().join(", ")
    }

    fn grant(&self, workload: &str, slot: u32) -> Placement {
        self.placements(workload)
            .into_iter()
            .rfind(|one| one.slot == slot && one.is_granted())
            .unwrap()
    }

    fn say(&mut self, grant: &Placement, activity: Activity) {
        let next =
            grant.condition().unwrap().all_up(grant.orders, grant.template().resources.len());
        self.report(grant.node, grant.epoch, Progress::Condition(Condition { activity, ..next }))
            .unwrap();
    }

    /// The slot's node says that it has spent its restart budget.
    fn crash(&mut self, workload: &str, slot: u32, action: MonitorAction) {
        let failure =
            Failure { resource: None, exit: Exit::Code(3), stage: FailedAt::Running, action };
        self.say(&self.grant(workload, slot), Activity::Failed(Box::new(failure)));
    }

    /// Does as `settle` does, but no grant is reported up.
    fn until_starting(&mut self) {
        while self.advance(|progress| !matches!(progress, Progress::Condition(_))) {}
    }
}
