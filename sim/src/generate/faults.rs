//! Drawing faults. They favour the leader and the owners of workloads, and lengths near the
//! lease's.

use berth_core::wire::MessageKind;
use rand::Rng;

use super::Draw;
use crate::scenario::{
    Action, Consistency, Degrade, Direction, Fault, Operation, Partition, Span, Target, Traffic,
};

type Kind = fn(&mut Draw) -> Fault;

const PARTITIONS: &[Kind] = &[
    |draw| Fault::Partition(draw.cut()),
    |draw| Fault::Partition(draw.cut()),
    |draw| Fault::Partition(Partition { direction: draw.direction(), ..draw.cut() }),
    |draw| Fault::Partition(Partition { from: draw.side(), ..draw.cut() }),
    |draw| Fault::Partition(Partition { flap: Some(draw.millis(50..=3000)), ..draw.cut() }),
    |draw| Fault::Partition(Partition { only: draw.traffic(), ..draw.cut() }),
];

const OTHERS: &[Kind] = &[
    |draw| Fault::Degrade(Degrade { loss_percent: Some(draw.pick(&[2, 10, 40])), ..draw.links() }),
    |draw| Fault::Degrade(Degrade { delay: draw.millis(20..=400), ..draw.links() }),
    |draw| {
        let (only, delay) = (draw.traffic(), draw.millis(300..=5000));
        Fault::Degrade(Degrade { only, delay, ..draw.links() })
    },
    |draw| {
        let (duplicate_percent, reorder) = (Some(draw.pick(&[5, 30])), draw.millis(50..=8000));
        Fault::Degrade(Degrade { duplicate_percent, reorder, ..draw.links() })
    },
    |draw| Fault::LoseReplies(draw.pick(&[30, 100])),
    |draw| Fault::CrashNode(draw.target()),
    |draw| Fault::CrashKeeper(draw.target()),
    |draw| Fault::PowerOff(draw.target()),
    |draw| Fault::PauseNode(draw.target()),
    |draw| Fault::PauseKeeper(draw.target()),
    |draw| Fault::StallDisk(draw.target()),
    |draw| Fault::FillDisk(draw.target()),
    |draw| Fault::SlowDisk { node: draw.target(), by: draw.millis(10..=600) },
    |draw| Fault::Drift { node: draw.target(), percent: draw.pick(&[1, 5, 5]) },
    |draw| Fault::StepWallClock { node: draw.target(), seconds: draw.pick(&[-86_400, -5, 3600]) },
    |draw| Fault::SlowDriver { node: draw.target(), by: draw.millis(200..=8000) },
    |draw| Fault::FailDriver(draw.target()),
    |draw| Fault::HangDriver(draw.target()),
];

const BLIPS: &[Kind] = &[
    |draw| Fault::Partition(draw.cut()),
    |draw| Fault::Partition(Partition { direction: draw.direction(), ..draw.cut() }),
    |draw| Fault::Degrade(Degrade { loss_percent: Some(40), ..draw.links() }),
    |draw| Fault::CrashNode(draw.target()),
    |draw| Fault::PauseNode(draw.target()),
    |draw| Fault::PauseKeeper(draw.target()),
    |draw| Fault::StallDisk(draw.target()),
    |draw| Fault::FillDisk(draw.target()),
];

/// What a lease needs beside a fault: the age of its last renewal, two elections and a redial.
const RECOVERY_MILLIS: u64 = 3000;

impl Draw {
    pub(super) fn faults(&mut self) {
        let partitions = self.mix(PARTITIONS);
        let others = self.mix(OTHERS);
        let counts = [self.pick(&[3, 7, 10, 16]), self.pick(&[2, 6, 12, 20])];
        // Seeds with orchestrations get fewer faults, since under many faults few would get far.
        let thinning = if self.conduct_percent > 0 { self.pick(&[1, 2, 4, 20]) } else { 1 };
        for (mix, count) in [partitions, others].into_iter().zip(counts) {
            for _ in 0..count / thinning {
                let (at, fault, lasts) = (self.onset(), self.pick(&mix)(self), self.length());
                self.fault(at, fault, Some(lasts));
            }
        }
        for node in 0..self.scenario.node_count() {
            if self.chance(30) {
                let drift = Fault::Drift { node: Target::node(node), percent: 5 };
                self.fault(Span::default(), drift, None);
            }
        }
    }

    /// Draws the faults of a quiet run: one at a time, and each too short to end a lease.
    pub(super) fn blips(&mut self) {
        let lease = self.scenario.cluster.lease.0.as_millis() as u64;
        let longest = lease.saturating_sub(RECOVERY_MILLIS).max(100);
        let mut at = 1000;
        while at + longest < self.length_millis {
            let (fault, lasts) = (self.pick(BLIPS)(self), self.millis(longest / 2..=longest));
            self.fault(Span::millis(at), fault, Some(lasts));
            at += longest + RECOVERY_MILLIS;
        }
        self.step(Span::millis(at), Action::Operation(Operation::Read(Consistency::Linearizable)));
    }

    pub(super) fn fault(&mut self, at: Span, fault: Fault, lasts: Option<Span>) {
        self.step(at, Action::Fault(fault)).lasts = lasts;
    }

    /// When a fault begins. That is often just after an earlier step, while the cluster is still
    /// dealing with that one.
    pub(super) fn onset(&mut self) -> Span {
        if self.chance(60) {
            return self.moment();
        }
        let earlier = self.rng.random_range(0..self.scenario.steps.len());
        let most = self.pick(&[0, 30, 1000]);
        Span(self.scenario.steps[earlier].at.0 + self.millis(0..=most).0)
    }

    pub(super) fn length(&mut self) -> Span {
        let lease = self.scenario.cluster.lease.0.as_millis() as u64;
        let range =
            [1..=100, 100..=2000, 100..=2000, lease - 1000..=lease + 1500, lease..=3 * lease];
        let range = self.pick(&range);
        self.millis(range)
    }

    pub(super) fn target(&mut self) -> Target {
        match self.rng.random_range(0..10) {
            0..3 => Target::Leader,
            3..5 => Target::Owner(self.workload()),
            _ => Target::node(self.rng.random_range(0..self.scenario.node_count())),
        }
    }

    fn side(&mut self) -> Vec<Target> {
        let most = (self.scenario.node_count() / 2).max(1);
        (0..self.rng.random_range(1..=most)).map(|_| self.target()).collect()
    }

    fn cut(&mut self) -> Partition {
        Partition { nodes: self.side(), ..Partition::default() }
    }

    fn links(&mut self) -> Degrade {
        let nodes = if self.chance(30) { Vec::new() } else { self.side() };
        let direction = if self.chance(30) { self.direction() } else { None };
        Degrade { nodes, direction, ..Degrade::default() }
    }

    fn direction(&mut self) -> Option<Direction> {
        Some(self.pick(&[Direction::In, Direction::Out]))
    }

    fn traffic(&mut self) -> Vec<Traffic> {
        use MessageKind::{Answer, Assignments, Raft, Renewal, Report, Request, Snapshot};
        vec![Traffic(self.pick(&[Raft, Snapshot, Renewal, Answer, Report, Request, Assignments]))]
    }
}
