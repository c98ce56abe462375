//! Many real nodes and keepers on one queue of events. Links, disks and drivers never fail here,
//! and nothing is traced, which is what lets it run ten thousand machines.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use berth_core::consensus::Stored;
use berth_core::keeper::{Keeper, Notice};
use berth_core::model::{CallId, Exit, Instant, LogEvent, Mark, NodeId, Now, Peer, WallTime};
use berth_core::rules::membership;
use berth_core::rules::membership::Newcomer;
use berth_core::state::{KeyHolder, State};
use berth_core::testing::Pretend;
use berth_core::wire::{Config, Lane, Reply};
use berth_core::{Effect, Input, Node, keeper};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::usage::thread_time;

/// Each machine is up to this far from the middle of the network.
const MAX_DISTANCE: Duration = Duration::from_millis(1);
const WRITE_TIME: Duration = Duration::from_millis(2);
/// The time to encode or decode a snapshot.
const COMPUTE_TIME: Duration = Duration::from_millis(500);

pub(super) struct Machines {
    pub now: Duration,
    pub replies: Vec<(CallId, Reply)>,
    pub findings: Findings,
    /// The machines in the order of their ids, which are also the numbers of their keys.
    machines: Vec<Machine>,
    queue: BTreeMap<(Duration, u64), (NodeId, Box<Due>)>,
    posted: u64,
    rng: ChaCha8Rng,
    cipher: Pretend,
    charge_cpu: bool,
}

#[derive(Default)]
pub(super) struct Findings {
    /// The first lease that a worker lost, or the first instance to be stopped.
    pub violation: Option<String>,
    /// The least that was left of a worker's lease when it was renewed.
    pub least_left: Option<Duration>,
    /// The CPU time of a server's longest input.
    pub longest_input: Duration,
    /// The CPU time of all the servers' inputs.
    pub server_time: Duration,
    pub snapshots_installed: u64,
    pub snapshot_bytes: usize,
}

struct Machine {
    member: Newcomer,
    distance: Duration,
    disk: Stored,
    snapshot_index: u64,
    /// `None` while the machine is down.
    running: Option<Running>,
}

struct Running {
    node: Node,
    keeper: Keeper,
    node_timer: Option<Duration>,
    keeper_timer: Option<Duration>,
    lease_ends: Option<Instant>,
    busy_until: Duration,
    /// What waits until the node has nothing urgent to do.
    bulk: VecDeque<Input>,
}

enum Due {
    Node(Input),
    /// The node may take the first of its bulk inputs.
    Bulk,
    Keeper(keeper::Input),
}

impl Machines {
    /// With `charge_cpu`, an input takes a server as much simulated time as it takes this thread.
    pub fn new(seed: u64, cipher: Pretend, charge_cpu: bool) -> Self {
        Self {
            now: Duration::ZERO,
            replies: Vec::new(),
            findings: Findings::default(),
            machines: Vec::new(),
            queue: BTreeMap::new(),
            posted: 0,
            rng: ChaCha8Rng::seed_from_u64(seed),
            cipher,
            charge_cpu,
        }
    }

    /// Adds the next member's machine, which is down until it is booted.
    pub fn add(&mut self, member: Newcomer, disk: Stored) {
        let distance = self.rng.random_range(Duration::ZERO..=MAX_DISTANCE);
        self.machines.push(Machine { member, distance, disk, snapshot_index: 0, running: None });
    }

    /// Starts a machine's node and keeper. `state` stands for the answer to its join.
    pub fn boot(&mut self, id: NodeId, state: &State) {
        let (now, seed) = (Instant::ZERO + self.now, self.rng.random());
        let certification =
            membership::certification(state, id, wall(self.now)).expect("it has joined");
        let machine = self.machine(id);
        let config = Config {
            id,
            name: machine.member.name.clone(),
            profile: machine.member.profile.clone(),
            directory: membership::directory(state),
            certificate: certification.validity,
            stored: machine.member.roles.server.then(|| machine.disk.clone()),
            tuning: Default::default(),
            seed,
        };
        machine.running = Some(Running {
            node: Node::new(config, now).expect("its disk is sound"),
            keeper: Keeper::new(now),
            node_timer: None,
            keeper_timer: None,
            lease_ends: None,
            busy_until: Duration::ZERO,
            bulk: VecDeque::new(),
        });
        self.post(self.now, id, Due::Keeper(keeper::Input::Attached));
    }

    pub fn kill(&mut self, id: NodeId) {
        self.machine(id).running = None;
        self.queue.retain(|_, (to, _)| *to != id);
    }

    /// The machine's node, or `None` while it is down.
    pub fn node(&self, id: NodeId) -> Option<&Node> {
        Some(&self.machines.get(id.0 as usize - 1)?.running.as_ref()?.node)
    }

    /// The index of the last snapshot that the machine has written.
    pub fn snapshot_index(&self, id: NodeId) -> u64 {
        self.machines[id.0 as usize - 1].snapshot_index
    }

    pub fn tell(&mut self, id: NodeId, input: Input) {
        self.post(self.now, id, Due::Node(input));
    }

    pub fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), (id, due)) = next.remove_entry();
            self.now = at;
            match *due {
                Due::Node(input) => self.arrive(id, input),
                Due::Bulk => self.take_bulk(id),
                Due::Keeper(input) => self.handle_keeper(id, input),
            }
        }
        self.now = end;
    }

    fn arrive(&mut self, id: NodeId, input: Input) {
        let is_bulk = match &input {
            Input::Peer { message, .. } => message.lane() == Lane::Bulk,
            other => matches!(other, Input::Call { .. }),
        };
        match &mut self.machine(id).running {
            Some(running) if is_bulk => {
                running.bulk.push_back(input);
                if running.bulk.len() == 1 {
                    self.take_bulk(id);
                }
            }
            _ => self.handle_node(id, input),
        }
    }

    fn take_bulk(&mut self, id: NodeId) {
        let now = self.now;
        let running = self.machine(id).running.as_mut().expect("a kill drops its events");
        let (input, free_at) =
            (running.bulk.pop_front_if(|_| running.busy_until <= now), running.busy_until.max(now));
        if !running.bulk.is_empty() {
            self.post(free_at, id, Due::Bulk);
        }
        input.into_iter().for_each(|input| self.handle_node(id, input));
    }

    fn handle_node(&mut self, id: NodeId, input: Input) {
        let Self { now, charge_cpu, findings, .. } = self;
        let Machine { member, running: Some(running), .. } = &mut self.machines[id.0 as usize - 1]
        else {
            return;
        };
        if matches!(input, Input::Timer) && !rings(&mut running.node_timer, *now) {
            return;
        }
        let (mut at, mut effects) = (running.busy_until.max(*now), Vec::new());
        let before = member.roles.server.then(thread_time);
        let time = Now { monotonic: Instant::ZERO + at, wall: wall(at) };
        running.node.handle(time, input, &mut effects);
        let deadline = running.node.next_deadline();
        if let Some(spent) = before.map(|before| thread_time() - before) {
            findings.longest_input = findings.longest_input.max(spent);
            findings.server_time += spent;
            at += if *charge_cpu { spent } else { Duration::ZERO };
        }
        running.busy_until = at;
        if let Some(due) = bring_forward(&mut running.node_timer, deadline, at) {
            self.post(due, id, Due::Node(Input::Timer));
        }
        effects.into_iter().for_each(|effect| self.carry_out(id, at, effect));
    }

    fn carry_out(&mut self, id: NodeId, at: Duration, effect: Effect) {
        match effect {
            Effect::Send { to, message } => {
                let from = Peer { id, is_server: self.machine(id).member.roles.server };
                let arrives = at + self.machine(id).distance + self.machine(to).distance;
                self.post(arrives, to, Due::Node(Input::Peer { from, message }));
            }
            Effect::Reply(call, reply) => self.replies.push((call, reply)),
            Effect::Write(write) => {
                if let Some((index, bytes)) = &write.snapshot {
                    self.machine(id).snapshot_index = *index;
                    self.findings.snapshot_bytes = bytes.len();
                }
                self.machine(id).disk.absorb(write);
                self.post(at + WRITE_TIME, id, Due::Node(Input::Written(Ok(()))));
            }
            Effect::Compute(job) => {
                self.post(at + COMPUTE_TIME, id, Due::Node(Input::Computed(job.run())))
            }
            Effect::Keys(job) => {
                let result = job.run(&mut self.cipher, KeyHolder::Server(id, &Pretend::key(id.0)));
                self.post(at, id, Due::Node(Input::Keys(result)));
            }
            Effect::Prepare { epoch, .. } => self.post(
                at,
                id,
                Due::Node(Input::Prepared {
                    epoch,
                    result: Ok(Vec::new()),
                    declared: Some(Default::default()),
                }),
            ),
            Effect::Keeper(order) => self.post(at, id, Due::Keeper(keeper::Input::Order(order))),
            Effect::Event(LogEvent::LeaseLapsed(_)) => self.blame(id, "has let its lease lapse"),
            Effect::Event(LogEvent::ExpiryProposed(name)) => {
                let expired = self.machines.iter().position(|it| it.member.name == name);
                let expired = NodeId(expired.expect("it is a member") as u64 + 1);
                self.blame(expired, "has had its lease expired by the leader");
            }
            Effect::Mark(Mark::SnapshotInstalled) => self.findings.snapshots_installed += 1,
            _ => {}
        }
    }

    fn handle_keeper(&mut self, id: NodeId, input: keeper::Input) {
        let (now, mut effects) = (self.now, Vec::new());
        let Some(running) = &mut self.machine(id).running else {
            return;
        };
        if matches!(input, keeper::Input::Timer) && !rings(&mut running.keeper_timer, now) {
            return;
        }
        running.keeper.handle(Instant::ZERO + now, input, &mut effects);
        let deadline = running.keeper.next_deadline();
        if let Some(due) = bring_forward(&mut running.keeper_timer, deadline, now) {
            self.post(due, id, Due::Keeper(keeper::Input::Timer));
        }
        for effect in effects {
            match effect {
                keeper::Effect::Notify(notice) => {
                    if let Notice::Keeping(kept) = notice {
                        self.renewed(id, kept.deadline);
                    }
                    self.post(now, id, Due::Node(Input::Keeper(notice)));
                }
                keeper::Effect::Spawn(launch) => {
                    let spawned = keeper::Input::Spawned { tree: launch.tree, pid: 2 };
                    self.post(now, id, Due::Keeper(spawned));
                }
                keeper::Effect::Terminate(tree) | keeper::Effect::Kill(tree) => {
                    self.blame(id, "has stopped an instance");
                    let exited = keeper::Input::Exited { tree, exit: Exit::Code(0) };
                    self.post(now, id, Due::Keeper(exited));
                }
                _ => {}
            }
        }
    }

    fn renewed(&mut self, id: NodeId, until: Option<Instant>) {
        let now = Instant::ZERO + self.now;
        let Machine { member, running, .. } = self.machine(id);
        let was = running.as_mut().and_then(|it| std::mem::replace(&mut it.lease_ends, until));
        let left = was.filter(|_| member.roles.worker).map(|was| was.since(now));
        self.findings.least_left = self.findings.least_left.into_iter().chain(left).min();
    }

    /// Notes a violation by a worker. Servers are killed on purpose, and are never to blame.
    fn blame(&mut self, id: NodeId, what: &str) {
        let member = &self.machines[id.0 as usize - 1].member;
        if member.roles.worker {
            let (seconds, name) = (self.now.as_secs_f64(), &member.name);
            self.findings.violation.get_or_insert(format!("at {seconds:.3} s, {name} {what}"));
        }
    }

    fn machine(&mut self, id: NodeId) -> &mut Machine {
        &mut self.machines[id.0 as usize - 1]
    }

    fn post(&mut self, at: Duration, to: NodeId, due: Due) {
        self.posted += 1;
        self.queue.insert((at, self.posted), (to, Box::new(due)));
    }
}

fn wall(now: Duration) -> WallTime {
    WallTime(0) + now
}

/// Whether this is the timer that was last set, which is then spent.
fn rings(timer: &mut Option<Duration>, now: Duration) -> bool {
    timer.take_if(|due| *due == now).is_some()
}

/// Moves the timer to the deadline if that is earlier, and then returns its new time.
fn bring_forward(
    timer: &mut Option<Duration>,
    deadline: Option<Instant>,
    now: Duration,
) -> Option<Duration> {
    let due = deadline?.since(Instant::ZERO).max(now);
    timer.is_none_or(|set| due < set).then(|| *timer.insert(due))
}
