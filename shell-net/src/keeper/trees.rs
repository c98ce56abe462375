//! The keeper's side of every process tree. A workload starts only once its init's pid is known
//! here, so a kill is never too early, and `Exited` is given only once that init is reaped.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use anyhow::Context;
use berth_core::format::Format;
use berth_core::keeper::{Exit, Input, Launch};
use berth_core::monitor::Epoch;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

use super::cgroup::{Cgroups, Limits};
use super::channel::{Channel, Report, pack};
use super::exec::Target;
use super::isolation::Isolation;
use super::setting::exit_of;
use super::spawner::Spawner;
use crate::logs::{Capture, Source, Stream};

type Inputs = VecDeque<Input>;

pub(super) struct Trees {
    isolation: Isolation,
    spawner: Spawner,
    capture: Capture,
    cgroups: Cgroups,
    trees: BTreeMap<Epoch, Tree>,
}

struct Tree {
    channel: Channel,
    /// Until the init is ready for it.
    launch: Option<Launch>,
    /// A child of the keeper, so the pid is safe to signal until it is reaped.
    init: Option<Pid>,
    workload: Option<Pid>,
    /// Whether a report is awaited. The last one is read only when the init is reaped.
    starting: bool,
    exit: Option<Exit>,
}

impl Trees {
    pub fn new(dir: &Path) -> io::Result<Self> {
        let isolation = Isolation::given().unwrap_or_else(Isolation::best);
        let limit = process::getrlimit(Resource::Nofile);
        // A tree takes four files here, and the usual soft limit is 1,024.
        process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
        let spawner = Spawner::start(isolation, limit)?;
        Ok(Self {
            isolation,
            spawner,
            capture: Capture::start(dir.into())?,
            cgroups: Cgroups::start()?,
            trees: BTreeMap::new(),
        })
    }

    pub fn spawn(&mut self, launch: Launch, inputs: &mut Inputs) {
        let epoch = launch.epoch;
        match self.spawner.request() {
            Ok(channel) => {
                let (launch, starting) = (Some(launch), true);
                let tree =
                    Tree { channel, launch, init: None, workload: None, starting, exit: None };
                self.trees.insert(epoch, tree);
            }
            Err(error) => {
                inputs.push_back(Input::Exited { epoch, exit: Exit::NotStarted(error.to_string()) })
            }
        }
    }

    pub fn terminate(&mut self, epoch: Epoch, inputs: &mut Inputs) {
        self.signal(epoch, Signal::TERM, inputs);
    }

    pub fn kill(&mut self, epoch: Epoch, inputs: &mut Inputs) {
        self.signal(epoch, self.isolation.fatal_signal(), inputs);
    }

    pub fn limit(&self, epoch: Epoch, limits: Limits) {
        self.cgroups.limit(epoch, limits);
    }

    /// Hands an exec's channel to the tree's init, or says on it why not.
    pub fn enter(&self, target: &Target, node: &Channel) {
        let running = self.trees.get(&target.epoch).filter(|tree| !tree.starting);
        let passed = running.context("the instance is not running").and_then(|tree| {
            tree.channel.pass(&[node.as_fd()]).context("the instance takes no command now")
        });
        passed.unwrap_or_else(|cause| node.report_failure(&cause));
    }

    /// Call `hear` when one of these can be read.
    pub fn starting(&self) -> impl Iterator<Item = (Epoch, BorrowedFd<'_>)> {
        let starting = self.trees.iter().filter(|(_, tree)| tree.starting);
        starting.map(|(&epoch, tree)| (epoch, tree.channel.as_fd()))
    }

    /// Call `ask_spawner` when this can be written to.
    pub fn busy_spawner(&self) -> Option<BorrowedFd<'_>> {
        self.spawner.busy()
    }

    pub fn ask_spawner(&mut self) {
        self.spawner.flush();
    }

    pub fn hear(&mut self, epoch: Epoch, inputs: &mut Inputs) {
        let Some(tree) = self.trees.get_mut(&epoch) else { return };
        loop {
            let received = match tree.channel.receive() {
                Ok(received) => received,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                // The init left a message unread. Its own may still follow.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => continue,
                Err(_) => break,
            };
            let sender = received.sender.map(|sender| sender.pid);
            match Report::decode(&received.bytes) {
                Ok(Report::Ready) => tree.release(sender, &self.capture, &self.cgroups),
                Ok(Report::Forked) => tree.workload = sender,
                Ok(Report::Started) => {
                    tree.starting = false;
                    let pid = tree.workload.map(|pid| pid.as_raw_pid() as u32);
                    inputs.extend(pid.map(|pid| Input::Spawned { epoch, pid }));
                }
                Ok(Report::Ended(exit)) => _ = tree.exit.get_or_insert(exit),
                Err(_) => {}
            }
        }
        tree.starting = false;
        if tree.init.is_none() {
            self.end(epoch, Exit::NotStarted("its init did not start".into()), inputs);
        }
    }

    pub fn reap(&mut self, inputs: &mut Inputs) {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if self.epoch_of(pid).is_none() {
                // Its `Ready` may be unread, and must not name it later, when the pid is free.
                let starting: Vec<_> = self.starting().map(|(epoch, _)| epoch).collect();
                starting.into_iter().for_each(|epoch| self.hear(epoch, inputs));
            }
            let Some(epoch) = self.epoch_of(pid) else { continue };
            self.hear(epoch, inputs);
            if self.isolation == Isolation::Session
                && status.signaled()
                && let Some(workload) = self.trees[&epoch].workload
            {
                process::kill_process_group(workload, Signal::KILL).ok();
            }
            self.end(epoch, exit_of(status), inputs);
        }
    }

    pub fn finish(self) {
        self.capture.finish();
        self.cgroups.finish();
    }

    fn signal(&mut self, epoch: Epoch, signal: Signal, inputs: &mut Inputs) {
        match self.trees.get(&epoch).and_then(|tree| tree.init) {
            Some(init) => {
                process::kill_process(init, signal).ok();
                process::kill_process(init, Signal::CONT).ok();
            }
            // Its init will find the channel closed, and start nothing.
            None => self.end(epoch, Exit::NotStarted("it was stopped first".into()), inputs),
        }
    }

    fn end(&mut self, epoch: Epoch, unless_reported: Exit, inputs: &mut Inputs) {
        if let Some(tree) = self.trees.remove(&epoch) {
            self.cgroups.remove(epoch);
            inputs.push_back(Input::Exited { epoch, exit: tree.exit.unwrap_or(unless_reported) });
        }
    }

    fn epoch_of(&self, init: Pid) -> Option<Epoch> {
        self.trees.iter().find(|(_, tree)| tree.init == Some(init)).map(|(&epoch, _)| epoch)
    }
}

impl Tree {
    /// Lets the init start the workload.
    fn release(&mut self, init: Option<Pid>, capture: &Capture, cgroups: &Cgroups) {
        let (Some(init), Some(launch)) = (init, self.launch.take()) else { return };
        self.init = Some(init);
        if let Err(error) = self.send(launch, capture, cgroups) {
            self.exit = Some(Exit::NotStarted(error.to_string()));
            rustix::net::shutdown(&self.channel, rustix::net::Shutdown::Write).ok();
        }
    }

    fn send(&self, launch: Launch, capture: &Capture, cgroups: &Cgroups) -> anyhow::Result<()> {
        let file = pack(&postcard::to_stdvec(&launch)?)?;
        let cgroup = cgroups.admit(
            launch.epoch,
            Limits { weight: berth_core::placement::MilliCpu(100), ..Default::default() },
        )?;
        let source = Source { workload: launch.workload, slot: launch.slot, epoch: launch.epoch };
        let stdout = capture.pipe(&source, None, Stream::Stdout)?;
        let stderr = capture.pipe(&source, None, Stream::Stderr)?;
        Ok(self.channel.pass(&[file.as_fd(), cgroup.as_fd(), stdout.as_fd(), stderr.as_fd()])?)
    }
}
