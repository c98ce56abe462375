//! Drawing workloads and what clients do with them. There are few names, so that they collide.

use std::time::Duration;

use berth_core::model::Name;
use rand::Rng;

use super::{Draw, placement};
use crate::scenario::{Action, Consistency, Event, Operation, Span, Workload, node_name};

pub(super) const WORKLOADS: [&str; 4] = ["a", "b", "c", "d"];
const VERSIONS: u32 = 2;
const RESERVATIONS: [&str; 2] = ["r1", "r2"];

pub(super) type Kind = fn(&mut Draw) -> Operation;

/// The operations that leave running instances alone, and so suit a quiet run.
const GENTLE: &[Kind] = &[
    |draw| Operation::Reserve {
        name: draw.hold(),
        workloads: draw.group(),
        ttl: draw.ttl(),
        nodes: draw.named_nodes(),
    },
    |draw| Operation::Renew { name: draw.hold(), ttl: draw.chance(50).then(|| draw.ttl()) },
    |draw| Operation::Promote(draw.hold()),
    |draw| Operation::Cancel(draw.hold()),
    |_| Operation::Read(Consistency::Linearizable),
    |_| Operation::Read(Consistency::Linearizable),
    |_| Operation::Read(Consistency::Stale),
];

const ROUGH: &[Kind] = &[
    |draw| Operation::Apply(draw.group()),
    |draw| Operation::Apply(draw.group()),
    |draw| Operation::Delete(draw.workload()),
    |draw| Operation::Configure { lease: draw.lease() },
];

impl Draw {
    pub(super) fn workloads(&mut self) {
        for (place, workload) in WORKLOADS.into_iter().enumerate() {
            let shape = self.shape();
            for version in 1..=VERSIONS {
                let pinned = self.chance(20);
                let nodes = (0..self.scenario.node_count()).filter(|_| pinned && self.chance(60));
                let nodes = nodes.map(node_name).collect();
                let table = Workload {
                    name: Some(name(workload)),
                    replicas: self.chance(35).then(|| self.rng.random_range(0..=4)),
                    fenced: self.chance(30).then(|| self.chance(60)),
                    cpu_millis: Some(self.pick(&[100, 300, 500, 900, 1500])),
                    memory_mib: Some(self.pick(&[64, 64, 512, 2048, 4096])),
                    nodes,
                    replace_after: Some(Span::millis(self.pick(&[0, 2000, 8000]))),
                    stop_timeout: Some(Span::millis(self.pick(&[100, 1000, 5000]))),
                    ignores_sigterm: self.chance(25),
                    ..Workload::default()
                };
                let table = self.constrain(table);
                let table = self.conduct(table, shape, place);
                self.scenario.workloads.insert(name(&format!("{workload}{version}")), table);
            }
            if self.conduct_percent > 0 && self.chance(70) {
                self.derive_second_version(workload);
            }
        }
    }

    /// Makes the workload's second version differ from the first only in its programs, or only in
    /// its limits.
    fn derive_second_version(&mut self, workload: &str) {
        let [first, second] = [1, 2].map(|version| name(&format!("{workload}{version}")));
        let mut table = self.scenario.workloads[&first].clone();
        if self.chance(35) {
            table.build = Some(first);
            table.cpu_millis = Some(self.pick(&[200, 700]));
            table.memory_mib = Some(self.pick(&[128, 1024]));
        }
        self.scenario.workloads.insert(second, table);
    }

    pub(super) fn operations(&mut self) {
        let (quiet, start) = (self.scenario.quiet, self.storage());
        let mut at = start;
        for workload in &WORKLOADS[..self.rng.random_range(1..=3)] {
            let apply = Operation::Apply(vec![self.version_of(workload)]);
            self.step(at, Action::Operation(apply));
            if self.conduct_percent > 0 {
                self.orchestrations(workload);
                self.flaws(workload);
                // A parent must exist before its child is applied.
                at.0 += Duration::from_millis(150);
            }
        }
        let placing = self.placement_percent > 0;
        let rough = if quiet { &[] } else { ROUGH };
        let placements = if placing { placement::OPERATIONS } else { &[] };
        let mix = self.mix(&[GENTLE, rough, placements].concat());
        let count = self.pick(&[5, 15, 30]) + if placing { 20 } else { 0 };
        for _ in 0..if self.conduct_percent > 0 { count / 4 } else { count } {
            let (at, operation) = (self.moment(), self.pick(&mix)(self));
            if let Operation::Reserve { name, ttl, .. } = &operation {
                self.race_the_sweep(at, name, *ttl);
            }
            self.step(at, Action::Operation(operation));
        }
        for _ in 0..if quiet { 0 } else { self.pick(&[0, 0, 1, 4]) } {
            let (at, workload) = (self.moment(), self.workload());
            self.step(at, Action::Event(Event::CrashInstance(workload)));
        }
    }

    pub(super) fn workload(&mut self) -> Name {
        name(self.pick(&WORKLOADS))
    }

    pub(super) fn group(&mut self) -> Vec<Name> {
        let first = self.rng.random_range(0..WORKLOADS.len());
        let names = WORKLOADS.iter().cycle().skip(first).take(self.pick(&[1, 1, 1, 2]));
        names.map(|workload| self.version_of(workload)).collect()
    }

    /// Uses the reservation while it lives, or just as it expires.
    fn race_the_sweep(&mut self, reserved: Span, hold: &Name, ttl: Span) {
        let (name, ttl) = (hold.clone(), ttl.0.as_millis() as u64);
        let after = if self.chance(50) { ttl - 60..=ttl + 30 } else { 0..=ttl };
        let at = Span(reserved.0 + self.millis(after).0);
        let operation = match self.rng.random_range(0..4) {
            0 => Operation::Renew { name, ttl: None },
            1 => Operation::Promote(name),
            2 => Operation::Read(Consistency::Linearizable),
            _ => return,
        };
        if at.0.as_millis() <= self.length_millis.into() {
            self.step(at, Action::Operation(operation));
        }
    }

    pub(super) fn version_of(&mut self, workload: &str) -> Name {
        name(&format!("{workload}{}", self.rng.random_range(1..=VERSIONS)))
    }

    fn hold(&mut self) -> Name {
        name(self.pick(&RESERVATIONS))
    }

    fn ttl(&mut self) -> Span {
        Span::millis(self.pick(&[1000, 2000, 4000, 10_000, 120_000]))
    }
}

pub(super) fn name(text: &str) -> Name {
    text.parse().expect("it is a name")
}
