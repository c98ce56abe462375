//! Faults in concert. Each of these needs several to line up within a fraction of a lease, which
//! independent draws almost never do. Their targets and timing are still drawn.

use berth_core::wire::MessageKind;
use rand::Rng;

use super::Draw;
use super::meetings::Meeting;
use super::operations::name;
use crate::scenario::{
    Action, Consistency, Direction, Event, Fault, Operation, Partition, Span, Step, Target,
    Traffic, Workload, node_name,
};

const AMBUSHES: &[Meeting] = &[
    (10, Draw::blackout),
    (15, Draw::power_cut_in_a_write),
    (15, Draw::leader_wakes_deposed),
    (15, Draw::first_renewal_meets_expiry),
    (10, Draw::unheard_shortening),
    (15, Draw::restart_beside_a_laggard),
    (10, Draw::hold_blocks_a_failover),
    (2, Draw::long_preparation),
    (4, Draw::long_calm),
    (50, Draw::stonith_owner_is_lost),
    (8, Draw::work_for_a_dead_worker),
];

impl Draw {
    pub(super) fn ambushes(&mut self) {
        // An ambush begins before the other faults have done much, or after they have mostly ended.
        self.some_from(AMBUSHES, |draw, lease| {
            let at = draw.pick(&[1000, draw.length_millis + lease]);
            at..at + 2000
        });
    }

    fn blackout(&mut self, _: u64, _: u64) {
        let at = self.moment();
        for node in 0..self.scenario.node_count() {
            let lasts = self.millis(10..=3000);
            self.fault(at, Fault::PowerOff(Target::node(node)), Some(lasts));
        }
    }

    /// The disk is stalled first, since a healthy one has a write in flight for only a few
    /// milliseconds.
    fn power_cut_in_a_write(&mut self, at: u64, _: u64) {
        let apply = Operation::Apply(self.group());
        self.operation(at + 1, apply);
        for node in (0..self.scenario.cluster.servers).map(Target::node) {
            if self.chance(60) {
                let stall = self.rng.random_range(20..1000);
                self.strike(at, Fault::StallDisk(node.clone()), stall + 10);
                self.strike(at + stall, Fault::PowerOff(node), 50);
            }
        }
        self.linger(at + 2000);
    }

    /// The leader wakes to find old acknowledgements in its sockets, and hears nothing newer.
    fn leader_wakes_deposed(&mut self, at: u64, lease: u64) {
        let pause = self.rng.random_range(1000..lease - 500);
        // A read comes first, so that a round is likely to be in flight.
        self.operation(at, Operation::Read(Consistency::Linearizable)).via = Some(Target::Leader);
        let latency = self.scenario.cluster.latency.0.as_millis() as u64;
        let at = at + self.rng.random_range(1..=latency + 2);
        self.strike(at, Fault::PauseNode(Target::Leader), pause);
        self.strike(at + 100, Fault::Partition(cut(Target::Leader, None)), 3 * lease);
        self.linger(at + 2 * lease);
    }

    /// A lease that no keeper has had yet cannot have lapsed, so only the leader can refuse its
    /// first renewal.
    fn first_renewal_meets_expiry(&mut self, at: u64, lease: u64) {
        let node = self.node();
        let silence = lease * 105 / 100 + self.rng.random_range(0..1500);
        self.strike(at, Fault::CrashKeeper(node.clone()), 10);
        self.strike(at, Fault::Partition(cut(node, Some(MessageKind::Renewal))), silence);
        let slow = Fault::SlowDisk { node: Target::Leader, by: self.millis(300..=2000) };
        self.strike(at + lease, slow, 3000);
        self.linger(at + lease + 3000);
    }

    fn unheard_shortening(&mut self, at: u64, _: u64) {
        let node = self.node();
        let deaf = Partition { direction: Some(Direction::In), ..cut(node.clone(), None) };
        self.operation(at, Operation::Configure { lease: Span::millis(10_000) });
        self.strike(at + 1000, Fault::Partition(deaf), 10_000);
        self.operation(at + 1100, Operation::Configure { lease: Span::millis(3000) });
        self.strike(at + 2500, Fault::Partition(cut(node, None)), 10_000);
        self.linger(at + 8000);
    }

    /// The restarted agent gets its assignments from a server that missed the last changes.
    fn restart_beside_a_laggard(&mut self, at: u64, _: u64) {
        let mut servers: Vec<_> = (0..self.scenario.cluster.servers).map(Target::node).collect();
        let laggard = servers.remove(self.rng.random_range(0..servers.len()));
        let (owner, target) = (name("owner"), Target::Owner(name("a")));
        self.step(Span::millis(at), Action::Event(Event::Name([(owner.clone(), target)].into())));
        self.strike(at, Fault::Partition(cut(laggard, Some(MessageKind::Raft))), 8000);
        self.operation(at + 100, Operation::Delete(name("a")));
        let withheld = cut(Target::Named(owner.clone()), Some(MessageKind::Assignments));
        self.strike(at + 2000, Fault::Partition(Partition { from: servers, ..withheld }), 5000);
        self.strike(at + 2000, Fault::CrashNode(Target::Named(owner)), 100);
        self.linger(at + 7000);
    }

    /// An instance loses its node, and a reservation is in the way on the only other that it may
    /// use.
    fn hold_blocks_a_failover(&mut self, at: u64, lease: u64) {
        let workers = (0..self.scenario.node_count()).filter(|&n| self.scenario.roles(n).worker);
        let [.., first, second] = workers.collect::<Vec<_>>()[..] else {
            return;
        };
        let table = |nodes: &[usize], cpu_millis| Workload {
            nodes: nodes.iter().copied().map(node_name).collect(),
            cpu_millis: Some(cpu_millis),
            ..Workload::default()
        };
        let blocker = table(&[second], self.scenario.setup(second).cpu_millis - 400);
        let (mover, hold) = (name("mover"), name("blocker"));
        self.scenario.workloads.insert(mover.clone(), table(&[first, second], 500));
        self.scenario.workloads.insert(hold.clone(), blocker);
        let (workloads, ttl) = (vec![hold.clone()], Span::millis(120_000));
        self.operation(0, Operation::Reserve { name: hold, workloads, ttl, nodes: Vec::new() });
        self.operation(0, Operation::Apply(vec![mover]));
        self.fault(Span::millis(at), Fault::PowerOff(Target::node(first)), None);
        self.linger(at + lease);
    }

    /// Makes a preparation outlast its hold. That takes two minutes, which is longer than other
    /// seeds run.
    fn long_preparation(&mut self, _: u64, _: u64) {
        let at = self.length_millis + 15_000;
        for node in (0..self.scenario.node_count()).map(Target::node) {
            let fault = match self.chance(50) {
                true => Fault::HangDriver(node),
                false => Fault::Partition(cut(node, Some(MessageKind::Report))),
            };
            self.strike(at, fault, 130_000);
        }
        let apply = Operation::Apply(self.group());
        self.operation(at, apply);
        self.linger(at + 135_000);
    }

    /// Lets the run go on, since a restart budget refills and failures are forgiven only after a
    /// minute.
    fn long_calm(&mut self, _: u64, _: u64) {
        self.linger(self.length_millis + 70_000);
    }

    fn stonith_owner_is_lost(&mut self, at: u64, lease: u64) {
        let guarded = self.scenario.workloads.values().find(|table| table.stonith);
        let Some(owner) = guarded.and_then(|table| table.name.clone()).map(Target::Owner) else {
            return;
        };
        let (agent, lasts) =
            (self.pick(&[Fault::FailFence, Fault::HangFence]), self.pick(&[0, 2, 3]));
        self.strike(at, agent(owner.clone()), lasts * lease);
        let loss = self
            .pick(&[Fault::PauseNode, Fault::PowerOff, |node| Fault::Partition(cut(node, None))]);
        let lasts = self.rng.random_range(lease..4 * lease);
        self.strike(at, loss(owner), lasts);
        self.linger(at + 3 * lease);
    }

    /// A dead node's assignments keep changing, which the leader must not take for a sign of life.
    fn work_for_a_dead_worker(&mut self, _: u64, lease: u64) {
        if self.scenario.cluster.workers == 0 {
            return;
        }
        let (at, worker) = (self.length_millis + 15_000, self.scenario.node_count() - 1);
        let table = Workload { nodes: vec![node_name(worker)], ..Workload::default() };
        self.scenario.workloads.insert(name("late"), table);
        self.strike(at, Fault::PowerOff(Target::node(worker)), 3 * lease);
        self.operation(at + lease * 3 / 4, Operation::Apply(vec![name("late")]));
        self.operation(at + lease * 3 / 2, Operation::Delete(name("late")));
        self.linger(at + 3 * lease);
    }

    pub(super) fn strike(&mut self, at: u64, fault: Fault, millis: u64) {
        self.fault(Span::millis(at), fault, Some(Span::millis(millis)));
    }

    pub(super) fn operation(&mut self, at: u64, operation: Operation) -> &mut Step {
        self.step(Span::millis(at), Action::Operation(operation))
    }

    /// Keeps the run's steps going until this time, since healing begins after the last step.
    pub(super) fn linger(&mut self, until: u64) {
        self.operation(until, Operation::Read(Consistency::Linearizable));
    }

    fn node(&mut self) -> Target {
        Target::node(self.rng.random_range(0..self.scenario.node_count()))
    }
}

pub(super) fn cut(node: Target, only: Option<MessageKind>) -> Partition {
    let only = only.map(Traffic).into_iter().collect();
    Partition { nodes: vec![node], only, ..Partition::default() }
}
