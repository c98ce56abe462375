//! A scenario from a seed. Each seed draws its own cluster, and its own few kinds of fault and
//! operation with their own rates, so that some seeds dwell on what an even mix would dilute.

mod ambushes;
mod applications;
mod backfill;
mod conduct;
mod edges;
mod faults;
mod flaws;
mod injections;
mod levels;
mod meetings;
mod membership;
mod operations;
mod orchestrations;
mod placement;
mod revivals;
mod traffic;
mod trials;
mod volumes;
mod web;

use std::ops::RangeInclusive;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::scenario::{
    Action, Cluster, Event, Fault, NodeSetup, Operation, Point, Scenario, Span, Step, Target,
    node_name,
};

const MAX_WAITING_STEPS: usize = 16;

/// An assumption of Berth's to break on every machine, to watch the checkers at work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sabotage {
    /// Servers' clocks run 50% fast
    Drift,
    /// Disks report writes that a power cut then loses
    LyingDisk,
    /// SIGKILL has no effect
    DeafKeeper,
}

struct Draw {
    rng: ChaCha8Rng,
    scenario: Scenario,
    /// When the last step begins.
    length_millis: u64,
    /// The chance that a workload has each of the commoner placement rules.
    placement_percent: u32,
    /// The chance that a workload has each of the commoner features of the instance monitor.
    conduct_percent: u32,
}

pub fn generate(seed: u64, sabotage: Option<Sabotage>) -> Scenario {
    let mut draw = Draw::of(Scenario { seed, ..Scenario::default() });
    draw.length_millis = draw.rng.random_range(20_000..=45_000);
    draw.scenario.quiet = draw.chance(8);
    draw.placement_percent = if draw.scenario.quiet { 0 } else { draw.pick(&[0, 0, 20, 45]) };
    draw.conduct_percent = if draw.scenario.quiet { 0 } else { draw.pick(&[0, 0, 0, 60, 90, 90]) };
    if draw.conduct_percent > 0 && draw.chance(60) {
        draw.placement_percent = 0;
    }
    draw.cluster();
    draw.workloads();
    draw.operations();
    let departs = draw.chance(35);
    if departs {
        draw.membership();
    }
    let has_routes = draw.chance(30);
    if has_routes {
        draw.routes();
    }
    if draw.chance(20) {
        draw.backfill();
    }
    let upgrades = draw.chance(25);
    if upgrades {
        draw.upgrade();
    }
    if !draw.scenario.quiet {
        draw.late_joins();
        draw.faults();
        draw.ambushes();
        if draw.chance(15) {
            draw.garble();
        } else if !departs && draw.chance(25) {
            draw.damage_store();
        }
    } else if !upgrades {
        draw.blips();
    }
    if draw.conduct_percent > 0 {
        draw.fence_faults();
    }
    draw.edges();
    if !draw.scenario.quiet {
        draw.meetings();
        draw.trials();
        draw.applications();
        draw.volumes();
        draw.borrowed_rights();
        if draw.chance(12) {
            draw.revival();
        }
    }
    draw.witness();
    draw.scenario.give_pools();
    if !draw.scenario.quiet && draw.chance(40) {
        draw.injections();
    }
    if has_routes {
        draw.web();
    }
    if !upgrades && !draw.scenario.quiet && draw.chance(12) {
        draw.sandboxes();
    }
    sabotage.into_iter().for_each(|sabotage| draw.sabotage(sabotage));
    draw.scenario.steps.sort_by_key(|step| step.at);
    draw.scenario
}

/// A scenario near another: its timing is that of a new seed, and it has one or two other steps that
/// wait for a point, which is often `favoured`.
pub(crate) fn vary(scenario: &Scenario, seed: u64, favoured: Option<Point>) -> Scenario {
    let mut draw = Draw::of(Scenario { seed, ..scenario.clone() });
    draw.length_millis = scenario.steps.last().map_or(0, |last| last.at.0.as_millis() as u64);
    let all = Vec::from_iter(Point::all());
    for _ in 0..if scenario.quiet { 0 } else { draw.pick(&[1, 2]) } {
        let waiting = draw.scenario.steps.iter().enumerate().filter(|(_, step)| step.on.is_some());
        let waiting = Vec::from_iter(waiting.map(|(index, _)| index));
        if waiting.len() >= MAX_WAITING_STEPS {
            let dropped = draw.pick(&waiting);
            draw.scenario.steps.remove(dropped);
        }
        let point = favoured.filter(|_| draw.chance(50)).unwrap_or_else(|| draw.pick(&all));
        draw.inject(point);
    }
    draw.scenario.steps.sort_by_key(|step| step.at);
    draw.scenario
}

impl Draw {
    fn of(scenario: Scenario) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(scenario.seed);
        // The scenario is drawn from a stream of its own, since the world draws from stream 0.
        rng.set_stream(1);
        Self { rng, scenario, length_millis: 0, placement_percent: 0, conduct_percent: 0 }
    }

    fn cluster(&mut self) {
        let servers = self.pick(&[1, 1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5, 5, 6, 7]);
        let workers = self.pick(&[0, 0, 1, 1, 2, 3]);
        let workers =
            if self.conduct_percent > 0 && self.chance(80) { workers.max(2) } else { workers };
        self.scenario.cluster = Cluster {
            servers,
            workers,
            servers_work: workers == 0 || self.chance(60),
            lease: self.lease(),
            max_voters: self.pick(&[3, 5, 5, 7, 7]),
            latency: Span::millis(self.pick(&[1, 3, 3, 10, 25])),
            encode: self.chance(30),
            compact_after_entries: self.pick(&[4, 16, 32, 64, 8192]),
            keep_entries: self.pick(&[0, 2, 8, 32]),
            snapshot_chunk_bytes: self.pick(&[128, 512, 4096, 1 << 19]),
            ..Cluster::default()
        };
        if self.scenario.seed.is_multiple_of(4) {
            self.scenario.cluster.updates_per_second = 400.try_into().expect("it is not 0");
        }
        for node in 0..servers + workers {
            let setup = NodeSetup {
                cpu_millis: self.pick(&[1000, 2000, 4000]),
                memory_mib: self.pick(&[4096, 8192, 16_384]),
                weakly_fenced: self.chance(6),
                can_be_turned_off: self.conduct_percent > 0 && self.chance(95),
                boot_time: Span::millis(self.pick(&[1000, 10_000])),
                ..NodeSetup::default()
            };
            let setup = self.equip(setup);
            self.scenario.nodes.insert(node_name(node), setup);
        }
    }

    fn late_joins(&mut self) {
        let percent = self.pick(&[0, 0, 0, 0, 30, 100]);
        for node in 1..self.scenario.node_count() {
            if self.chance(percent) {
                self.scenario.nodes.entry(node_name(node)).or_default().joins_late = true;
                let at = self.millis(0..=self.length_millis / 2);
                self.step(at, Action::Event(Event::Join(Target::node(node))));
                // A server's join replaces the cluster key.
                if node < self.scenario.cluster.servers && self.chance(30) {
                    let set = Operation::SetSecret(operations::name("s1"));
                    self.step(at, Action::Operation(set)).on = Point::named("use_keys");
                }
            }
        }
    }

    fn sabotage(&mut self, sabotage: Sabotage) {
        for node in 0..self.scenario.node_count() {
            let fault = match sabotage {
                Sabotage::Drift if node >= self.scenario.cluster.servers => continue,
                Sabotage::Drift => Fault::Drift { node: Target::node(node), percent: 50 },
                Sabotage::LyingDisk => Fault::LyingDisk(Target::node(node)),
                Sabotage::DeafKeeper => Fault::DeafKeeper(Target::node(node)),
            };
            self.step(Span::default(), Action::Fault(fault));
        }
    }

    fn step(&mut self, at: Span, action: Action) -> &mut Step {
        self.scenario.steps.push_mut(Step::new(at, action))
    }

    fn lease(&mut self) -> Span {
        Span::millis(self.pick(&[3000, 4000, 4000, 4000, 6000, 10_000]))
    }

    fn moment(&mut self) -> Span {
        self.millis(0..=self.length_millis)
    }

    /// This seed's own mix of `kinds`, to pick from: it leaves some out and favours others.
    fn mix<T: Copy>(&mut self, kinds: &[T]) -> Vec<T> {
        let mut mix = vec![self.pick(kinds)];
        for &kind in kinds {
            mix.extend(std::iter::repeat_n(kind, self.pick(&[0, 0, 1, 1, 4])));
        }
        mix
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).expect("there are choices").clone()
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_ratio(percent, 100)
    }

    fn millis(&mut self, range: RangeInclusive<u64>) -> Span {
        Span::millis(self.rng.random_range(range))
    }
}
