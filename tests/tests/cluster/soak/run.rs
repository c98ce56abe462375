//! One soak: rounds of faults while the clients work, and then the wait for the cluster to mend.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::time::{Duration, Instant};

use berth_tests::{Cluster, Disk, Run, Witness, uptime, wait_until};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use serde_json::Value;

use super::client::Client;
use super::faults::{Fault, Kind};
use super::ledger::Answer;
use super::roles::{KINDS, Operator, WEB, Writer};
use super::{NODES, Random, SERVERS};
use crate::{BERTH, json};

/// Its node process and its keeper live through the whole soak, so that a slow leak adds up.
const VETERAN: &str = "n1";
const FENCED: [&str; 3] = ["a", "b", "c"];
const MAX_FAULTS_AT_ONCE: usize = 3;
/// From less than a lease to twice as long.
const HOLD_MILLIS: Range<u64> = 1000..8000;
/// Between the faults of a round, between their ends, and before the next round.
const GAP_MILLIS: Range<u64> = 0..2000;
/// How long a soak may go on past its time, for every fault to bite and every change to be made.
const MAX_OVERTIME: Duration = Duration::from_secs(180);
const STEP: Duration = Duration::from_millis(100);

pub struct Soak {
    /// Before the cluster, so that they are dropped while its sandbox is there.
    operator: Client,
    writer: Client,
    pub cluster: Cluster,
    disks: BTreeMap<&'static str, Disk>,
    witnesses: [Witness; 3],
    seed: u64,
    duration: Duration,
    random: Random,
    /// Each kind of fault is drawn once before any is drawn again.
    deck: Vec<Kind>,
    /// Whether each fault bit.
    outcomes: Vec<(Kind, bool)>,
}

impl Soak {
    pub fn new(seed: u64, duration: Duration) -> Self {
        say(&format!("soak: seed {seed}, {} s", duration.as_secs()));
        let mut cluster = Cluster::networked(BERTH.sandbox());
        let disks = NODES.map(|node| (node, cluster.sandbox.mount_disk(node))).into();
        for node in NODES {
            cluster.add(node, if SERVERS.contains(&node) { &[] } else { &["--role", "worker"] });
        }
        cluster.wait_until_healthy();
        let life = duration + 2 * MAX_OVERTIME;
        let witnesses = FENCED.map(|name| Witness::lasting(&cluster.sandbox, name, life));
        let mut random = Random::seed_from_u64(seed);
        Self {
            operator: Client::new(
                "operator",
                Operator::new(&witnesses),
                Random::from_rng(&mut random),
            ),
            writer: Client::new("writer", Writer::default(), Random::from_rng(&mut random)),
            cluster,
            disks,
            witnesses,
            seed,
            duration,
            random,
            deck: Vec::new(),
            outcomes: Vec::new(),
        }
    }

    pub fn suffer(&mut self) {
        let end = Instant::now() + self.duration;
        while Instant::now() < end || !self.missing().is_empty() {
            assert!(Instant::now() < end + MAX_OVERTIME, "never seen: {:?}", self.missing());
            self.round();
            self.judge_copies();
            // Otherwise the next round strikes a cluster that has yet to mend.
            if self.random.random_ratio(1, 2) {
                self.wait_for_work();
            }
        }
    }

    /// With no help but that its drains end, each workload runs where the status says, and only
    /// there.
    pub fn converge(&mut self) {
        self.wait_for_work();
        let retired = || {
            self.step();
            self.operator.retire() & self.writer.retire()
        };
        wait_until("the clients to end", retired, |all| *all);
        self.cluster.wait_until("every node", |status| {
            status.nodes.iter().all(|node| node.status != "lost")
        });
        self.writer.read_finally(&self.cluster);
        let values = self.operator.read_finally(&self.cluster);
        NODES.iter().for_each(|node| _ = self.cluster.run(&["node", "undrain", node]).ok());
        self.cluster.wait_until_healthy();

        let look = || {
            let (since, workloads) =
                (uptime(), json(&self.cluster, &["status"])["workloads"].take());
            std::thread::sleep(STEP);
            (self.listed(&workloads), self.alive(since), workloads)
        };
        wait_until("the workloads to converge", look, |(listed, alive, workloads)| {
            let is_done = |one: &Value| {
                let is_wanted = values.contains_key(one["name"].as_str().unwrap());
                is_wanted && one["status"] == "up" && one["orchestration"].is_null()
            };
            listed == alive && workloads.as_array().unwrap().iter().all(is_done)
        });
        self.judge_copies();
    }

    pub fn empty(&self) {
        for workload in self.cluster.status().workloads {
            self.cluster.run(&["delete", &workload.name]).ok();
        }
        self.judge_copies();
    }

    pub fn report(&self, footprint: &[String]) {
        let bites = self.outcomes.iter().filter(|(_, bit)| *bit).count();
        let (seed, faults) = (self.seed, self.outcomes.len());
        let mut lines =
            vec![format!("soak: seed {seed} passed: {faults} faults, of which {bites} bit")];
        for kind in Kind::ALL {
            let count = |bit| self.outcomes.iter().filter(|one| **one == (kind, bit)).count();
            lines.push(format!("{kind:?}: {} bit, {} missed", count(true), count(false)));
        }
        for kind in KINDS {
            let [yes, no, unknown] = [Answer::Acknowledged, Answer::Refused, Answer::Unknown]
                .map(|answer| self.answers(kind, answer));
            lines.push(format!("{kind}: {yes} acknowledged, {no} refused, {unknown} unknown"));
        }
        for witness in &self.witnesses {
            let (name, runs) = (witness.name(), witness.runs());
            lines.push(format!("{name}: {} runs, {} moves", runs.len(), moves(&runs)));
        }
        say(&[&lines[..], footprint].concat().join("\n  "));
    }

    fn round(&mut self) {
        let mut faults: Vec<Fault> = Vec::new();
        for _ in 0..self.random.random_range(1..=MAX_FAULTS_AT_ONCE) {
            let kind = self.draw_kind();
            let node = self.draw_victim(kind, &faults);
            eprintln!("{:.1?} {kind:?} {node}", uptime());
            let (cluster, disk) = (&mut self.cluster, &self.disks[node]);
            faults.push(Fault::inflict(kind, node, cluster, disk, &mut self.random));
            self.pass(GAP_MILLIS);
        }
        self.pass(HOLD_MILLIS);
        faults.shuffle(&mut self.random);
        for fault in faults {
            let (kind, node) = (fault.kind, fault.node);
            let bit = fault.heal(&mut self.cluster);
            eprintln!("{:.1?} {kind:?} {node} ends, and bit: {bit}", uptime());
            self.outcomes.push((kind, bit));
            self.pass(GAP_MILLIS);
        }
    }

    fn draw_kind(&mut self) -> Kind {
        if self.deck.is_empty() {
            self.deck = Kind::ALL.into();
            self.deck.shuffle(&mut self.random);
        }
        self.deck.pop().unwrap()
    }

    /// The leader and a node that suffers already are likelier than the rest.
    fn draw_victim(&mut self, kind: Kind, faults: &[Fault]) -> &'static str {
        let leader = NODES.into_iter().find(|node| self.operator.seen["leader"] == *node);
        let favourites = leader.into_iter().chain(faults.iter().map(|fault| fault.node));
        let is_taken = |node| faults.iter().any(|it| it.node == node && it.kind.takes_the_node());
        let is_spared = |node| {
            (kind.takes_the_node() && is_taken(node)) || (kind.ends_a_process() && node == VETERAN)
        };
        let nodes = NODES.into_iter().chain(favourites).filter(|&node| !is_spared(node));
        Vec::from_iter(nodes).choose(&mut self.random).unwrap()
    }

    fn pass(&mut self, millis: Range<u64>) {
        let end = Instant::now() + Duration::from_millis(self.random.random_range(millis));
        while Instant::now() < end {
            self.step();
            std::thread::sleep(STEP);
        }
    }

    /// With no fault left, both clients must be served again.
    fn wait_for_work(&mut self) {
        let done = |soak: &Self| {
            [&soak.operator, &soak.writer].map(|client| {
                let served = client.tally.iter().filter(|((_, it), _)| *it == Answer::Acknowledged);
                served.map(|(_, count)| count).sum::<u32>()
            })
        };
        let [operator, writer] = done(self);
        let look = || {
            self.step();
            done(self)
        };
        wait_until("both clients to be served", look, |now| now[0] > operator && now[1] > writer);
    }

    fn step(&mut self) {
        self.operator.step(&self.cluster);
        self.writer.step(&self.cluster);
        for node in NODES {
            if let Some(process) = self.cluster.process(node) {
                assert!(
                    process.is_running(),
                    "{node} ended by itself: {:?}",
                    process.output().code
                );
            }
        }
    }

    fn judge_copies(&self) {
        for witness in &self.witnesses {
            let breach = witness.breach();
            assert!(breach.is_none(), "{}: {breach:#?}", witness.name());
        }
    }

    /// What a soak must have seen to count.
    fn missing(&self) -> Vec<String> {
        let faults = Kind::ALL.iter().filter(|&&kind| !self.outcomes.contains(&(kind, true)));
        let changes = KINDS.iter().filter(|kind| self.answers(kind, Answer::Acknowledged) == 0);
        let still = self.witnesses.iter().filter(|witness| moves(&witness.runs()) == 0);
        let faults = faults.map(|kind| format!("{kind:?} that bit"));
        let changes = changes.map(|kind| format!("{kind} that was acknowledged"));
        faults.chain(changes).chain(still.map(|one| format!("{} moving", one.name()))).collect()
    }

    fn answers(&self, kind: &'static str, answer: Answer) -> u32 {
        [&self.operator, &self.writer].iter().filter_map(|it| it.tally.get(&(kind, answer))).sum()
    }

    /// The instances of the status, as `alive` gives them.
    fn listed(&self, workloads: &Value) -> Vec<String> {
        let mut listed = Vec::new();
        for workload in workloads.as_array().unwrap() {
            let name = workload["name"].as_str().unwrap();
            listed.extend(workload["instances"].as_array().unwrap().iter().map(|one| match name {
                _ if name == WEB.0 => name.to_owned(),
                _ => format!("{name} on {} at {}", one["node"], one["epoch"]),
            }));
        }
        listed
    }

    /// The copies that have written since then, and the processes of what is not fenced.
    fn alive(&self, since: Duration) -> Vec<String> {
        let mut alive = Vec::new();
        for witness in &self.witnesses {
            let runs = witness.runs().into_iter().filter(|run| run.last > since);
            alive.extend(
                runs.map(|it| format!("{} on {:?} at {}", witness.name(), it.node, it.epoch)),
            );
        }
        let processes = self.cluster.sandbox.processes().into_iter();
        alive.extend(processes.filter(|(_, line)| line == WEB.1).map(|_| WEB.0.to_owned()));
        alive
    }
}

fn moves(runs: &[Run]) -> usize {
    runs.array_windows().filter(|[earlier, later]| earlier.node != later.node).count()
}

/// Past the harness's capture, so that it is seen when the test passes.
fn say(text: &str) {
    writeln!(std::io::stderr(), "{text}").unwrap();
}
