//! One soak: rounds of faults while the clients work, and then the wait for the cluster to mend.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use berth_tests::{Cluster, Disk, Docker, Process, Signal, Witness, uptime, wait_until};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use serde_json::Value;

use super::client::Client;
use super::convergence::Picture;
use super::faults::{Fault, Kind};
use super::footprint::Footprint;
use super::roles::{Operator, Writer};
use super::rows::{Rows, VOLUME};
use super::tally::Tally;
use super::{NODES, Random, SERVERS};
use crate::BERTH;
use crate::recording::play_back;

/// Its node process and its keeper live through the whole soak, so that a slow leak adds up.
const VETERAN: &str = "n1";
/// Two processes, two containers, and a container with the volume.
const FENCED: [&str; 5] = ["a", "b", "c", "d", "db"];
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
    cluster: Cluster,
    /// The nodes share it.
    docker: Docker,
    rows: Rows,
    disks: BTreeMap<&'static str, Disk>,
    witnesses: [Witness; FENCED.len()],
    seed: u64,
    duration: Duration,
    random: Random,
    /// Each kind of fault is drawn once before any is drawn again, or until it has bitten.
    deck: Vec<Kind>,
    tally: Tally,
}

impl Soak {
    pub fn new(seed: u64, duration: Duration) -> Self {
        say(&format!("soak: seed {seed}, {} s", duration.as_secs()));
        let mut cluster = Cluster::networked(BERTH.sandbox());
        let disks = NODES.map(|node| (node, cluster.sandbox.mount_disk(node))).into();
        let (docker, rows) = (Docker::new(&cluster.sandbox), Rows::new(&cluster.sandbox));
        for node in NODES {
            let path = recording(seed, node);
            std::fs::write(&path, "").unwrap();
            let role: &[_] = if SERVERS.contains(&node) { &[] } else { &["--role", "worker"] };
            let flags = ["--record", path.to_str().unwrap(), "--container-socket", &docker.socket];
            cluster.add(node, &[role, &flags].concat());
        }
        say(&format!("soak: each node records, as n1 does in {}", recording(seed, "n1").display()));
        cluster.wait_until_healthy();
        let life = duration + 2 * MAX_OVERTIME;
        let witnesses = FENCED.map(|name| Witness::lasting(&cluster.sandbox, name, life));
        let mut random = Random::seed_from_u64(seed);
        let mut fork = || Random::from_rng(&mut random);
        Self {
            operator: Client::new("operator", Operator::new(&witnesses, &docker, &rows), fork()),
            writer: Client::new("writer", Writer::default(), fork()),
            cluster,
            docker,
            rows,
            disks,
            witnesses,
            seed,
            duration,
            random,
            deck: Vec::new(),
            tally: Tally::default(),
        }
    }

    pub fn suffer(&mut self) {
        let end = Instant::now() + self.duration;
        loop {
            let missing = self.tally.missing(&self.witnesses);
            if Instant::now() >= end && missing.is_empty() {
                return;
            }
            assert!(Instant::now() < end + MAX_OVERTIME, "never seen: {missing:?}");
            self.round();
            self.judge_copies();
            // Otherwise the next round strikes a cluster that has yet to mend.
            if self.random.random_ratio(1, 2) {
                self.wait_to_mend();
            }
        }
    }

    /// With no help but that its drains end, each workload runs where the status says, and only
    /// there.
    pub fn converge(&mut self) {
        self.wait_to_mend();
        let retired = || {
            self.step();
            self.operator.retire() & self.writer.retire()
        };
        wait_until("the clients to end", retired, |all| *all);
        self.writer.read_finally(&self.cluster);
        let wanted = self.operator.read_finally(&self.cluster);
        NODES.iter().for_each(|node| _ = self.cluster.run(&["node", "undrain", node]).ok());
        self.cluster.wait_until_healthy();
        let look = || Picture::of(&self.cluster, &self.witnesses);
        wait_until("the workloads to converge", look, |picture| picture.has_converged(&wanted));
        self.judge_copies();
    }

    pub fn footprint(&mut self) -> Footprint {
        Footprint::of(&mut self.cluster, &self.docker)
    }

    pub fn empty(&self) {
        for workload in self.cluster.status().workloads {
            self.cluster.run(&["delete", &workload.name]).ok();
        }
        self.judge_copies();
        say(&format!(
            "soak: the volume has all its {} rows",
            self.rows.judge_finally(&self.cluster)
        ));
        self.cluster.run(&["volume", "delete", VOLUME]).ok();
    }

    pub fn play_back(&mut self) {
        for node in NODES {
            self.cluster.stop(node, Signal::TERM);
        }
        for node in NODES {
            let played = play_back(&recording(self.seed, node));
            assert!(played.inputs > 0 && !played.is_cut_short, "{played:?}");
            say(&format!(
                "soak: {node} plays back, with {} inputs in {} runs",
                played.inputs, played.runs
            ));
        }
    }

    pub fn report(&self, footprint: &[String]) {
        let lines = [self.tally.lines(&self.witnesses), footprint.to_vec()].concat();
        say(&format!("soak: seed {} passed, with {}", self.seed, lines.join("\n  ")));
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
            self.tally.count_fault(kind, bit);
            if self.tally.faults(kind, true) == 0 {
                self.deck.push(kind);
            }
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

    /// Without this, the next kill would hide a node or a workload that a fault has left stuck.
    fn wait_to_mend(&mut self) {
        let (healed, written) = (uptime(), self.writer.served);
        self.operator.seen = Value::Null;
        let awaited = || {
            self.step();
            let nodes = self.operator.seen["nodes"].as_array();
            let are_back = nodes.is_some_and(|all| all.iter().all(|one| one["status"] != "lost"));
            let others = [("every node", are_back), ("a write", self.writer.served > written)];
            let has_run = |one: &Witness| one.runs().last().is_some_and(|run| run.last > healed);
            let all = self.witnesses.iter().map(|one| (one.name(), has_run(one))).chain(others);
            let left = all.filter(|(_, is_there)| !is_there).map(|(what, _)| what.to_owned());
            (Vec::from_iter(left), self.operator.seen.to_string())
        };
        wait_until("the cluster to mend", awaited, |(left, _)| left.is_empty());
    }

    fn step(&mut self) {
        self.operator.step(&self.cluster, &mut self.tally);
        self.tally.observe(&self.operator.seen);
        self.writer.step(&self.cluster, &mut self.tally);
        for node in NODES {
            if let Some(ending) = self.cluster.process(node).and_then(Process::ending) {
                panic!("{node} ended by itself, with {ending}");
            }
        }
    }

    fn judge_copies(&self) {
        self.rows.judge();
        for witness in &self.witnesses {
            let breach = witness.breach();
            assert!(breach.is_none(), "{}: {breach:#?}", witness.name());
        }
    }
}

/// It outlives the test, so that a failure can be played back.
fn recording(seed: u64, node: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("soak-{seed}-{node}.recording"))
}

/// Past the harness's capture, so that it is seen when the test passes.
fn say(text: &str) {
    std::io::stderr().write_all(format!("{text}\n").as_bytes()).unwrap();
}
