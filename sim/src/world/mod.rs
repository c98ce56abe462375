//! The simulated world: machines that run the real node and keeper, the network between them,
//! their clients, and the faults that strike them. It is a shell, and so decides nothing for Berth.

mod authority;
mod checker;
mod clients;
mod clock;
mod commands;
mod commits;
mod connections;
mod data;
mod departures;
mod disk;
mod dns;
mod drivers;
mod faults;
mod images;
mod ingress;
mod join;
mod keeper;
mod keys;
mod levels;
mod lists;
mod marks;
mod mirrors;
mod network;
mod node;
mod power;
mod process;
mod queued;
mod readers;
mod readiness;
mod records;
mod requests;
mod services;
mod steps;
mod stops;
mod transfers;
mod trees;
mod visits;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use berth_core::format::Level;
use berth_core::keeper::Launch;
use berth_core::model::spec::{Declarations, Spec};
use berth_core::model::{
    Directory, Epoch, Name, NodeId, NodeName, Profile, Roles, TreeId, Validity, Version, WallTime,
};
use berth_core::state::{Member, Revision, State};
use berth_core::testing::Pretend;
use berth_core::wire::RouteTable;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub(crate) use authority::{Order, Status, has_challenge};
pub(crate) use checker::{Checker, Sighting};
pub(crate) use clients::Client;
pub(crate) use data::Writes;
pub(crate) use departures::OPERATOR;
pub(crate) use faults::NodeSet;
pub(crate) use lists::Walk;
use marks::WorldMark;
pub(crate) use marks::all_marks;
pub(crate) use network::RECOVERY;
pub(crate) use power::FENCE_AGENT;
pub(crate) use queued::QueuedFile;
pub(crate) use readers::TokenRead;
pub(crate) use records::{new_endings, orchestrations, voters};
pub(crate) use trees::SimulatedTree;

use crate::excuse::Excuses;
use crate::rule::{Judgement, Rule, Violation};
use crate::scenario::{ADOPTED, Point, Scenario, Step, Written, node_name, table_of};
use crate::trace::{Happening, Phase, Trace, TraceRecord};

pub(crate) struct World {
    pub scenario: Arc<Scenario>,
    /// The true time, which no machine's clock runs slower than.
    pub now: Duration,
    pub phase: Phase,
    pub machines: Vec<Machine>,
    pub clients: Vec<Client>,
    /// The newest state that any server has applied.
    pub committed: State,
    committed_at: Duration,
    /// The version of the committed state when its voters last changed.
    pub last_promotion: Version,
    pub trace: Trace,
    pub violation: Option<Violation>,
    pub excuses: Excuses,
    pub faults: faults::Faults,
    pub readiness: readiness::Readiness,
    pub services: services::Services,
    pub data: data::Data,
    pub authorities: authority::Authorities,
    pub costs: Costs,
    pub rng: ChaCha8Rng,
    /// How many departures are under way.
    pub departures: usize,
    /// The last index that each wiped disk had.
    pub wiped_indexes: Vec<u64>,
    /// Every value that a client has sent, with its secret.
    pub secret_values: BTreeMap<Vec<u8>, Name>,
    /// The files whose clients wait for them to leave the queue.
    queued_files: Vec<QueuedFile>,
    /// Whether the state of a server has been garbled in this run.
    pub garbled: bool,
    /// What the run itself has asked for since the scenario's steps, as further steps.
    pub afterthoughts: Vec<Step>,
    /// The directories, by their last part, of volumes that a revived cluster no longer knows.
    pub forgotten_sources: BTreeSet<String>,
    /// The client that asked for the last entry, if one did.
    requester: Option<usize>,
    /// The number of the image that the registry has under each tag.
    newest_image: u64,
    cipher: Pretend,
    /// The number of each root key that the operator has made, oldest first.
    pub root_keys: Vec<u64>,
    backup: Option<State>,
    /// The term and machine of the latest election's winner.
    leader: (u64, usize),
    aliases: BTreeMap<Name, usize>,
    /// The index of each step whose time has come, and whose point has not.
    waiting_steps: Vec<(Point, usize)>,
    written: BTreeMap<String, Arc<Written>>,
    network: network::Network,
    processes: process::Processes,
    checkers: Vec<(Rule, Box<dyn Checker>)>,
}

pub(crate) struct Machine {
    pub name: NodeName,
    pub roles: Roles,
    pub profile: Profile,
    /// `None` until the machine has joined.
    pub id: Option<NodeId>,
    pub clock: clock::Clock,
    pub disk: disk::Disk,
    pub installation: levels::Installation,
    pub node: Option<node::NodeProcess>,
    pub keeper: Option<keeper::KeeperProcess>,
    pub trees: Vec<SimulatedTree>,
    pub leased: Vec<ingress::Leased>,
    pub health: faults::Health,
    pub joining: bool,
    /// The node has been wiped or knows that it was removed, and does not start again.
    pub retired: bool,
    /// The number of the node's own key.
    pub key: u64,
    pub certificate: Validity,
    /// The directories of volumes on this machine.
    pub directories: BTreeSet<String>,
    /// When the machine's watchdog was last fed, while that is armed.
    fed_at: Option<Duration>,
    pub directory: Directory,
    /// The records on its disk of resources that could outlive their drivers.
    records: BTreeMap<TreeId, Launch>,
    /// The revision of each epoch that was prepared here, which tells the size of its trees.
    pub revisions: BTreeMap<Epoch, Arc<Revision>>,
    /// What the node has stored of the images of each epoch that it has not released.
    declarations: BTreeMap<Epoch, Declarations>,
    /// The number of the image that its engine has under each tag.
    tagged: BTreeMap<String, u64>,
    /// The table that the node of this id last installed.
    saved_routes: Option<(NodeId, RouteTable)>,
    last_port: u16,
    power_cuts: u32,
    /// Its node has ended in a shutdown, and the rest of it is about to.
    awaits_reboot: bool,
}

impl Machine {
    pub fn is_shutting_down(&self) -> bool {
        self.awaits_reboot || self.node.as_ref().is_some_and(|node| node.shutting_down.is_some())
    }
}

#[derive(Default)]
pub(crate) struct Costs {
    /// The size of the largest message that has been encoded from a dedicated worker.
    /// `assignment_bytes` is that of the largest to one.
    pub report_bytes: u64,
    pub assignment_bytes: u64,
    pub inputs: u64,
}

impl World {
    /// The world must be made and used inside one madsim runtime.
    pub fn new(
        scenario: Arc<Scenario>,
        mut checkers: Vec<(Rule, Box<dyn Checker>)>,
    ) -> Arc<Mutex<Self>> {
        Arc::new_cyclic(|shared: &Weak<Mutex<Self>>| {
            let mut rng = ChaCha8Rng::seed_from_u64(scenario.seed);
            let machine = |index| Machine {
                name: node_name(index),
                roles: scenario.roles(index),
                profile: scenario.profile(index),
                id: None,
                clock: clock::Clock::booted(Duration::ZERO, &mut rng),
                disk: disk::Disk::default(),
                installation: levels::Installation::of(Level::at_most(scenario.setup(index).level)),
                node: None,
                keeper: None,
                trees: Vec::new(),
                leased: Vec::new(),
                health: faults::Health::default(),
                joining: false,
                retired: false,
                key: index as u64 + 1,
                certificate: Validity { until: WallTime(0), ip: None, authority: Version(0) },
                directories: BTreeSet::new(),
                declarations: BTreeMap::new(),
                fed_at: None,
                directory: Directory::default(),
                records: BTreeMap::new(),
                revisions: BTreeMap::new(),
                tagged: BTreeMap::new(),
                saved_routes: None,
                last_port: 1024,
                power_cuts: 0,
                awaits_reboot: false,
            };
            checkers.retain(|(rule, _)| scenario.judges(*rule));
            Mutex::new(Self {
                machines: (0..scenario.node_count()).map(machine).collect(),
                network: network::Network::new(scenario.node_count()),
                written: scenario.written().map(|(name, one)| (name, Arc::new(one))).collect(),
                scenario,
                now: Duration::ZERO,
                phase: Phase::Forming,
                clients: Vec::new(),
                committed: State::default(),
                committed_at: Duration::ZERO,
                last_promotion: Version(0),
                trace: Trace::default(),
                violation: None,
                excuses: Excuses::default(),
                faults: faults::Faults::default(),
                readiness: readiness::Readiness::default(),
                services: services::Services::default(),
                data: data::Data::default(),
                authorities: authority::Authorities::default(),
                costs: Costs::default(),
                rng,
                departures: 0,
                wiped_indexes: Vec::new(),
                secret_values: BTreeMap::new(),
                queued_files: Vec::new(),
                garbled: false,
                afterthoughts: Vec::new(),
                forgotten_sources: BTreeSet::new(),
                requester: None,
                newest_image: 0,
                cipher: Pretend::default(),
                root_keys: vec![Pretend::RECOVERY],
                backup: None,
                leader: (0, 0),
                aliases: BTreeMap::new(),
                waiting_steps: Vec::new(),
                processes: process::Processes::new(shared.clone()),
                checkers,
            })
        })
    }

    pub fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        if phase == Phase::Steps {
            self.trace.origin = self.now;
            self.follow_faults();
        }
        self.record(None, Happening::Phase(phase));
    }

    pub fn machine_of(&self, id: NodeId) -> Option<usize> {
        self.machines.iter().position(|machine| machine.id == Some(id))
    }

    /// The machine's record in the committed state.
    pub fn member(&self, machine: &Machine) -> Option<&Member> {
        self.committed.members.get(machine.id?)
    }

    /// Every process tree that exists, with its machine.
    pub fn trees(&self) -> impl Iterator<Item = (usize, &SimulatedTree)> {
        let machines = self.machines.iter().enumerate();
        machines.flat_map(|(index, machine)| machine.trees.iter().map(move |tree| (index, tree)))
    }

    /// The resources of instances, without standbys and commands.
    pub fn instance_trees(&self) -> impl Iterator<Item = (usize, &SimulatedTree)> {
        self.trees().filter(|(_, tree)| tree.is_of_instance())
    }

    pub fn written(&self, stored: &Spec) -> &Arc<Written> {
        let table = table_of(stored);
        let adopted = stored
            .adoption
            .disconnect_given
            .then(|| self.written.get(&format!("{table}{ADOPTED}")));
        adopted.flatten().unwrap_or(&self.written[table])
    }

    pub fn look(&mut self) {
        self.follow_queued_files();
        self.check(|checker, world| checker.looked(world));
    }

    /// Lets the checkers judge the run as a whole.
    pub fn finish(&mut self) {
        self.check(|checker, world| checker.finished(world));
    }

    /// Records a violation of the rule, if the check has failed. The first violation ends the run.
    pub fn judge(&mut self, rule: Rule, verdict: Judgement) {
        let judged = self.scenario.judges(rule);
        if let (Err(detail), true, None) = (verdict, judged, &self.violation) {
            let violation = Violation { rule, detail };
            let what = Happening::Violated(violation.clone());
            self.trace.push(TraceRecord { at: self.now, node: None, what });
            self.violation = Some(violation);
        }
    }

    fn record(&mut self, node: Option<usize>, what: Happening) {
        if self.violation.is_none() {
            let record = TraceRecord { at: self.now, node, what };
            self.trace.push(record.clone());
            self.check(|checker, world| checker.happened(world, &record));
        }
    }

    fn sight(&mut self, machine: usize, sighting: &Sighting) {
        // After a violation nothing is recorded, so the checkers no longer follow the world.
        if self.violation.is_none() {
            self.check(|checker, world| checker.sighted(world, machine, sighting));
        }
    }

    fn check(&mut self, ask: impl Fn(&mut dyn Checker, &World) -> Judgement) {
        let mut checkers = std::mem::take(&mut self.checkers);
        for (rule, checker) in &mut checkers {
            if let Err(detail) = ask(checker.as_mut(), self) {
                if self.violation.is_none() {
                    self.trace.culprit = checker.culprit();
                }
                self.judge(*rule, Err(detail));
            }
        }
        self.checkers = checkers;
    }

    fn millis(&mut self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_micros(self.rng.random_range(range.start() * 1000..=range.end() * 1000))
    }

    fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.rng.random_range(0..=most.as_micros() as u64))
    }

    fn chance(&mut self, percent: u8) -> bool {
        percent > 0 && self.rng.random_ratio(percent.into(), 100)
    }
}
