//! The node process: it feeds the real [`Node`] its inputs and carries out its effects.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use berth_core::model::{Epoch, LogEvent, Now, Profile, Version, VolumeId, WallTime};
use berth_core::state::State;
use berth_core::wire::{Config, Offer};
use berth_core::{Effect, Input, Node};
use rand::Rng;

use super::World;
use super::connections::Peers;
use super::process::Pid;
use crate::rule::Rule;
use crate::scenario::{Action, Fault};
use crate::trace::Happening;

/// The wall clock reads 2030-01-01 at true time zero.
pub(super) const WALL_MILLIS: i64 = 1_893_456_000_000;
/// After this many timers in a row that leave its deadline in the past, a node counts as spinning.
const MAX_SPINS: u32 = 100;

pub(crate) struct NodeProcess {
    /// The epochs that are prepared or being prepared, and not yet released.
    pub prepared: BTreeSet<Epoch>,
    /// When the node was told that its machine is going down.
    pub shutting_down: Option<Duration>,
    pub proxy: super::ingress::Proxy,
    pub(super) peers: Peers,
    pub(super) offers: BTreeMap<VolumeId, Offer>,
    pub(super) resolver: super::dns::Resolver,
    pub(super) pid: Pid,
    /// The keeper that the node is connected to.
    pub(super) keeper: Option<Pid>,
    core: Node,
    timer: Option<Duration>,
    spins: u32,
    observed: Version,
    leads: Option<u64>,
    /// Preparations that wait for the driver to come back.
    hung: Vec<Epoch>,
}

impl NodeProcess {
    pub fn state(&self) -> Option<&State> {
        self.core.state()
    }
}

impl World {
    pub(super) fn start_node(&mut self, index: usize) {
        let machine = &self.machines[index];
        let (Some(id), None, false) =
            (machine.id, &machine.node, machine.health.node_down || machine.retired)
        else {
            return;
        };
        let release = machine.installation.release();
        self.machines[index].profile.release = release;
        let machine = &self.machines[index];
        let config = Config {
            id,
            name: machine.name.clone(),
            profile: Profile {
                serves_names: self.scenario.setup(index).serves_names && machine.roles.worker,
                has_drbd: self.scenario.setup(index).drbd && machine.roles.worker,
                holds_sandboxes: !machine.profile.weakly_fenced && machine.roles.worker,
                ..machine.profile.clone()
            },
            directory: machine.directory.clone(),
            certificate: machine.certificate,
            stored: machine.roles.server.then(|| machine.disk.read(machine.health.rot.as_ref())),
            tuning: self.scenario.cluster.tuning(),
            seed: self.rng.random(),
        };
        let peers = Peers::new(config.seed, &config.directory);
        let core = match Node::new(config, machine.clock.read(self.now)) {
            Ok(core) => core,
            Err(error) => {
                return self.judge(Rule::Sanity, Err(format!("{}: {error}", machine.name)));
            }
        };
        let pid = self.processes.spawn();
        self.machines[index].node = Some(NodeProcess {
            prepared: BTreeSet::new(),
            shutting_down: None,
            proxy: Default::default(),
            peers,
            offers: BTreeMap::new(),
            resolver: Default::default(),
            pid,
            keeper: None,
            core,
            timer: None,
            spins: 0,
            observed: Version(0),
            leads: None,
            hung: Vec::new(),
        });
        self.record(Some(index), Happening::NodeStarted);
        if let Some((_, table)) = self.machines[index].saved_routes.clone().filter(|it| it.0 == id)
        {
            self.tell_node(index, self.now, Input::Remembered(Box::new(table)));
        }
        let kept = self.machines[index].declarations.clone().into_iter();
        for (epoch, declared) in kept.filter(|(_, declared)| !declared.0.is_empty()) {
            let (result, declared) = (Err("nothing asked for it".to_owned()), Some(declared));
            self.tell_node(index, self.now, Input::Prepared { epoch, result, declared });
        }
        self.tell_node(index, self.now, Input::Timer);
        self.post(pid, self.now, move |world| world.connect(index));
    }

    pub(super) fn stop_node(&mut self, machine: usize) {
        if let Some(node) = self.machines[machine].node.take() {
            self.processes.kill(node.pid);
            if node.leads.is_some() {
                self.record(Some(machine), Happening::StoppedLeading);
            }
            self.record(Some(machine), Happening::NodeStopped);
            self.abandon_write(machine);
            self.disconnect(machine, node.pid);
            // A shutdown goes on once the node has ended, whether or not it was done.
            if node.shutting_down.is_some() {
                self.machines[machine].awaits_reboot = true;
                self.after(Duration::ZERO, move |world| world.reboot(machine));
            }
        }
    }

    /// Gives the input to the node process that runs now, if any. A later process never gets it.
    pub(super) fn tell_node(&mut self, machine: usize, due: Duration, input: Input) {
        if let Some(node) = &self.machines[machine].node {
            self.post(node.pid, due, move |world| world.handle_node(machine, input));
        }
    }

    pub(super) fn handle_node(&mut self, machine: usize, input: Input) {
        let now = self.time_on(machine);
        let mut effects = Vec::new();
        self.node_mut(machine).core.handle(now, input, &mut effects);
        self.costs.inputs += 1;
        self.watch_node(machine);
        let pid = self.node_mut(machine).pid;
        for effect in effects {
            self.reach_point(machine, &effect);
            // A node that is killed at a point has none of the effects from there on.
            if self.machines[machine].node.as_ref().is_none_or(|node| node.pid != pid) {
                return;
            }
            self.check(|checker, world| checker.effected(world, machine, &effect));
            self.carry_out(machine, effect);
        }
        self.set_node_timer(machine);
    }

    pub(super) fn resume_driver(&mut self, machine: usize) {
        let hung = self.machines[machine].node.as_mut().map(|node| std::mem::take(&mut node.hung));
        hung.into_iter().flatten().for_each(|epoch| self.prepare(machine, epoch));
    }

    pub(super) fn time_on(&self, machine: usize) -> Now {
        let machine = &self.machines[machine];
        let wall = WALL_MILLIS + self.now.as_millis() as i64 + machine.health.wall_seconds * 1000;
        Now { monotonic: machine.clock.read(self.now), wall: WallTime(wall) }
    }

    /// The time on every wall clock, unless the scenario ever steps one.
    pub fn true_wall_time(&self) -> Option<WallTime> {
        let mut steps = self.scenario.steps.iter();
        let is_stepped =
            steps.any(|it| matches!(it.action, Action::Fault(Fault::StepWallClock { .. })));
        (!is_stepped).then(|| self.time_on(0).wall)
    }

    pub(super) fn node_mut(&mut self, machine: usize) -> &mut NodeProcess {
        self.machines[machine].node.as_mut().expect("a dead process runs nothing")
    }

    fn carry_out(&mut self, machine: usize, effect: Effect) {
        match effect {
            Effect::Send { to, message } => self.send(machine, to, message),
            Effect::Reply(call, reply) => self.reply(call, reply),
            Effect::Write(write) => self.write(machine, write),
            Effect::Compute(job) => {
                let due = self.now + self.millis(0..=30);
                self.tell_node(machine, due, Input::Computed(job.run()));
            }
            Effect::Keys(job) => self.run_key_job(machine, job),
            Effect::Authority(job) => self.ask_authority(machine, *job),
            Effect::Certificate(certificate) => self.take_certificate(machine, &certificate),
            Effect::Expel(node) => self.expel(machine, node),
            Effect::Retire => self.in_turn(machine, move |world| world.retire(machine)),
            Effect::MayStop => self.in_turn(machine, move |world| {
                world.stop_node(machine);
                let pause = world.millis(20..=300);
                world.after(pause, move |world| world.start_node(machine));
            }),
            Effect::Vacated => self.in_turn(machine, move |world| world.stop_node(machine)),
            Effect::Admit(_) => {}
            Effect::Prepare { epoch, revision, volumes, declares, pins, .. } => {
                let declared =
                    declares.then(|| self.fetch_images(machine, &revision.spec, pins.as_deref()));
                self.machines[machine].declarations.extend(declared.map(|it| (epoch, it)));
                self.machines[machine]
                    .directories
                    .extend(volumes.values().map(|it| it.top().path()));
                self.machines[machine].revisions.insert(epoch, revision);
                self.node_mut(machine).prepared.insert(epoch);
                self.prepare(machine, epoch);
            }
            Effect::Release(epoch) => {
                self.node_mut(machine).prepared.remove(&epoch);
                self.machines[machine].declarations.remove(&epoch);
            }
            Effect::Erase { id, directory } => self.erase(machine, id, directory.path()),
            Effect::Mirror { id, directory, setup, step } => {
                self.take_mirror_step(machine, id, directory.path(), setup, step)
            }
            Effect::Offer(offers) => self.node_mut(machine).offers = offers,
            Effect::Copy { id, transfer, source } => self.copy(machine, id, transfer, source),
            Effect::Census(inquiry) => self.take_census(machine, inquiry),
            Effect::Route(table) => self.route(machine, table),
            Effect::AwaitQuiet { epoch, .. } => {
                // Some client may never hang up.
                let due = self.now + self.millis(0..=300);
                if self.chance(95) {
                    self.tell_node(machine, due, Input::Quiet(epoch));
                }
            }
            Effect::Probe(probe) => self.probe(machine, probe),
            Effect::PowerFence { id, timeout, .. } => self.power_fence(machine, id, timeout),
            Effect::Keeper(order) => self.order(machine, order),
            Effect::Directory(directory) => {
                self.node_mut(machine).peers.dialler.learn(&directory);
                self.machines[machine].directory = directory;
            }
            Effect::Connect(server) => self.dial(machine, server),
            Effect::Endpoints(name, endpoints) => self.learn_endpoints(machine, &name, endpoints),
            Effect::Event(event @ (LogEvent::Ignored { .. } | LogEvent::CannotApply { .. })) => {
                self.judge(Rule::Sanity, Err(format!("{}: {event}", self.machines[machine].name)));
            }
            Effect::Event(event @ LogEvent::Locked(_)) => {
                self.judge(Rule::Secrets, Err(event.to_string()))
            }
            Effect::Event(_) => {}
            Effect::Mark(mark) => self.trace.mark(mark),
        }
    }

    /// Runs `act` once the node's other effects have been carried out.
    fn in_turn(&mut self, machine: usize, act: impl FnOnce(&mut World) + Send + 'static) {
        let pid = self.node_mut(machine).pid;
        self.post(pid, self.now, act);
    }

    fn retire(&mut self, machine: usize) {
        self.trace.mark(super::WorldMark::NodeRetired);
        self.machines[machine].retired = true;
        self.stop_node(machine);
        if let Some(keeper) = &self.machines[machine].keeper {
            let shutdown = berth_core::keeper::Input::Shutdown { grace: Duration::from_secs(5) };
            self.tell_keeper(machine, keeper.pid, self.now, shutdown);
        }
    }

    fn erase(&mut self, machine: usize, id: VolumeId, path: String) {
        let (pid, due) = (self.node_mut(machine).pid, self.now + self.millis(0..=2000));
        self.post(pid, due, move |world| {
            let fails = world.machines[machine].health.driver_fails;
            if !fails {
                world.machines[machine].directories.remove(&path);
                world.data.erase(|place| *place == (machine, path.clone()));
                world.trace.mark(super::WorldMark::VolumeErased);
                world.record(Some(machine), Happening::Erased(path));
            }
            let result = if fails { Err("the driver failed".to_owned()) } else { Ok(()) };
            world.handle_node(machine, Input::Erased { id, result });
        });
    }

    fn prepare(&mut self, machine: usize, epoch: Epoch) {
        let due = self.now + self.millis(0..=10) + self.machines[machine].health.driver_delay;
        let super::Machine { health, revisions, last_port, .. } = &mut self.machines[machine];
        if health.driver_hangs {
            return self.node_mut(machine).hung.push(epoch);
        }
        let ports = revisions[&epoch].spec.template.ports.keys().map(|_| {
            *last_port += 1;
            *last_port
        });
        let result = if health.driver_fails {
            Err("the driver failed".to_owned())
        } else {
            Ok(ports.collect())
        };
        let declared = self.machines[machine].declarations.get(&epoch).cloned();
        self.tell_node(machine, due, Input::Prepared { epoch, result, declared });
    }

    fn watch_node(&mut self, machine: usize) {
        let me = self.machines[machine].id;
        let node = self.node_mut(machine);
        let leads = node.core.leader().filter(|&(id, _)| Some(id) == me).map(|(_, term)| term);
        let led = std::mem::replace(&mut node.leads, leads);
        let state = node.core.state().filter(|state| state.version() != node.observed).cloned();
        node.observed = state.as_ref().map_or(node.observed, State::version);
        match leads {
            _ if leads == led => {}
            Some(term) => {
                self.leader = self.leader.max((term, machine));
                self.record(Some(machine), Happening::Leads { term });
            }
            None => self.record(Some(machine), Happening::StoppedLeading),
        }
        if let Some(state) = state {
            self.observe(machine, state);
        }
    }

    fn set_node_timer(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        let Some(node) = &mut machine.node else {
            return;
        };
        let Some(due) = node.core.next_deadline().map(|at| machine.clock.when(at)) else {
            return;
        };
        node.spins = if due <= self.now { node.spins + 1 } else { 0 };
        if node.timer.is_some_and(|timer| timer <= due) {
            return;
        }
        if node.spins > MAX_SPINS {
            let detail = format!("{} spins: its next deadline stays in the past", machine.name);
            return self.judge(Rule::Sanity, Err(detail));
        }
        node.timer = Some(due);
        let pid = node.pid;
        self.post(pid, due, move |world| {
            if world.node_mut(index).timer.take_if(|timer| *timer == due).is_some() {
                world.handle_node(index, Input::Timer);
            }
        });
    }
}
