//! Requests and faults that must meet to reach some rule, and that independent draws almost never
//! bring together. Those that need a workload bring their own.

use berth_core::model::Name;
use rand::Rng;

use super::Draw;
use super::operations::name;
use crate::scenario::{
    Action, Command, Event, Fault, Flaw, Kind, Operation, Removal, Resource, Span, Symptom, Target,
    Workload, node_name,
};

/// Each meeting, with the percentage of seeds that have it. It is given its start and the length of
/// the lease, in milliseconds.
const MEETINGS: &[(u32, Meeting)] = &[
    (8, Draw::image_data),
    (2, Draw::job_is_interrupted),
    (2, Draw::demotion_fails),
    (2, Draw::sync_goes_wrong),
    (3, Draw::careful_rollout),
    (5, Draw::secret_meets_rotation),
    (15, Draw::store_is_lost_at_a_bad_time),
];

type Meeting = fn(&mut Draw, u64, u64);

impl Draw {
    pub(super) fn meetings(&mut self) {
        let lease = self.scenario.cluster.lease.0.as_millis() as u64;
        for &(percent, meeting) in MEETINGS {
            if self.chance(percent) {
                let at = self.rng.random_range(500..self.length_millis / 2);
                meeting(self, at, lease);
            }
        }
    }

    /// A container keeps data, and is renamed just as it has cause to move, or its node is removed
    /// and comes back. Meanwhile somebody tries to delete the data.
    fn image_data(&mut self, at: u64, _: u64) {
        let replicas = self.chance(25).then_some(3);
        let [first, second] = [("kept1", "box"), ("kept2", "crate")].map(|(table, id)| {
            let container =
                Resource { kind: Kind::Container, image_volume: true, ..Resource::default() };
            let resource = [(name(id), container)].into();
            self.table(table, Workload { replicas, resource, ..named("kept") })
        });
        self.operation(at, Operation::Apply(vec![first]));
        let (owner, later) = (Target::Owner(name("kept")), at + self.rng.random_range(1000..5000));
        let delete = self.rng.random_range(at..later + 3000);
        self.operation(delete, Operation::DeleteVolume(name("kept-image")));
        if !self.has_step(|it| matches!(it, Event::DamageStore(_))) && self.chance(40) {
            let removal =
                Removal { node: owner, wiped: false, lingers: Span::default(), rejoins: true };
            self.step(Span::millis(later), Action::Event(Event::Remove(removal)));
        } else {
            self.operation(later, Operation::Apply(vec![second]));
            let switch =
                Operation::Switch { name: name("kept"), slot: Some(0), to: None, live: false };
            self.operation(later + 5000, switch);
        }
    }

    fn job_is_interrupted(&mut self, at: u64, lease: u64) {
        let schedule = self.chance(40).then(|| "*/2 * * * * *".to_owned());
        let job = Workload { runs_for: Some(Span::millis(3000)), schedule, ..named("once") };
        let job = self.table("once", job);
        self.operation(at, Operation::Apply(vec![job.clone()]));
        let at = at + self.rng.random_range(300..3000);
        self.strike(at, Fault::PowerOff(Target::Owner(job)), 2 * lease);
    }

    fn demotion_fails(&mut self, at: u64, _: u64) {
        let hooks = vec![Command::Promote, Command::Demote];
        let engine = Resource { standby: true, hooks, ..Resource::default() };
        let name = self.pair("primary", engine);
        let takes = self.millis(0..=1000);
        self.spoil(&name, Command::Demote, Symptom::Exits, takes);
        self.operation(at, Operation::Apply(vec![name.clone()]));
        self.operation(at + 5000, Operation::Switch { name, slot: Some(0), to: None, live: false });
    }

    /// A sync fails, or lasts until it is due again.
    fn sync_goes_wrong(&mut self, at: u64, _: u64) {
        let (schedule, max_delay) = (Some("*/3 * * * * *".to_owned()), Some(Span::millis(8000)));
        let sync = Resource { kind: Kind::Sync, schedule, max_delay, ..Resource::default() };
        let name = self.pair("mirror", sync);
        let (how, takes) = (self.pick(&[Symptom::Exits, Symptom::Slow]), self.millis(0..=7000));
        self.spoil(&name, Command::Sync, how, takes);
        self.operation(at, Operation::Apply(vec![name]));
    }

    /// A rollout has a canary, and may not be rolled back even if its revision is bad.
    fn careful_rollout(&mut self, at: u64, _: u64) {
        let careful = Workload {
            replicas: Some(3),
            canaries: 1,
            canary_for: Some(Span::millis(5000)),
            healthy_after: Some(Span::millis(1500)),
            auto_rollback: Some(false),
            ..named("careful")
        };
        let [first, second] = ["careful1", "careful2"].map(|it| self.table(it, careful.clone()));
        if self.chance(40) {
            let (how, takes) = (Symptom::Exits, self.millis(0..=1000));
            let flaw = Flaw {
                of: second.clone(),
                resource: None,
                command: None,
                nodes: Vec::new(),
                how,
                takes,
            };
            self.strike(at, Fault::Flaw(flaw), 20_000);
        }
        self.operation(at, Operation::Apply(vec![first]));
        self.operation(at + 5000, Operation::Apply(vec![second]));
    }

    fn secret_meets_rotation(&mut self, at: u64, _: u64) {
        self.operation(at, Operation::RotateKey {});
        let latency = self.scenario.cluster.latency.0.as_millis() as u64;
        for _ in 0..3 {
            let at = at + self.rng.random_range(0..40 + 6 * latency);
            self.operation(at, Operation::SetSecret(name("s1")));
        }
    }

    /// A follower loses its store while another voter is down, or while it has an entry that its
    /// leader has yet to apply.
    fn store_is_lost_at_a_bad_time(&mut self, at: u64, _: u64) {
        if self.has_step(|it| matches!(it, Event::Remove(_) | Event::GarbleState(_))) {
            return;
        }
        let cluster = &self.scenario.cluster;
        let (last, latency) = (cluster.servers - 1, cluster.latency.0.as_millis() as u64);
        if last >= 4 && self.chance(70) {
            let voter = Target::node(self.rng.random_range(2..5));
            self.strike(at, Fault::CrashNode(voter), 3000);
        } else {
            self.strike(at, Fault::StallDisk(Target::Leader), 390);
            self.operation(at + 1, Operation::Apply(vec![name("a1")])).via = Some(Target::Leader);
        }
        let lost = Action::Event(Event::DamageStore(Target::Follower));
        self.step(Span::millis(at + 2 * latency + 8), lost);
    }

    fn table(&mut self, id: &str, table: Workload) -> Name {
        self.scenario.workloads.insert(name(id), table);
        name(id)
    }

    /// A workload of a process and this resource, on the last two workers.
    fn pair(&mut self, id: &str, resource: Resource) -> Name {
        let workers = (0..self.scenario.node_count()).filter(|&it| self.scenario.roles(it).worker);
        let nodes = workers.rev().take(2).map(node_name).collect();
        let resource = [(name("main"), Resource::default()), (name("part"), resource)].into();
        self.table(id, Workload { nodes, resource, ..named(id) })
    }

    fn spoil(&mut self, workload: &Name, command: Command, how: Symptom, takes: Span) {
        let (of, command) = (workload.clone(), Some(command));
        let flaw = Flaw { of, resource: None, command, nodes: Vec::new(), how, takes };
        self.fault(Span::default(), Fault::Flaw(flaw), None);
    }

    fn has_step(&self, is: fn(&Event) -> bool) -> bool {
        self.scenario.steps.iter().any(|step| matches!(&step.action, Action::Event(it) if is(it)))
    }
}

fn named(workload: &str) -> Workload {
    Workload {
        name: Some(name(workload)),
        deadline: Some(Span::millis(20_000)),
        ..Workload::default()
    }
}
