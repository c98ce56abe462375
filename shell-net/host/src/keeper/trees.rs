//! The keeper's side of every process tree. A workload starts only once its init's pid is known
//! here, so a kill is never too early, and `Exited` is given only once that init is reaped.
//! The core decides whether anything is left of the tree then.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::Context;
use berth_core::format::{Format, Level};
use berth_core::keeper::{Enclosure, InitEnd, Input, Launch, Limits, Remains};
use berth_core::model::{Epoch, Exit, Instant, Part, TreeId};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use super::driver;
use super::spawner::Spawner;
use crate::cgroup::{self, Cgroups};
use crate::logs::{Capture, LogSource, Pipe, Stream};
use crate::os::channel::{Channel, ChildReport, DriverTerms, pack};
use crate::os::isolation::Isolation;
use crate::record;
use crate::setting::exit_of;

type Inputs = VecDeque<Input>;

pub(super) struct LiveTrees {
    isolation: Isolation,
    spawner: Spawner,
    capture: Capture,
    cgroups: Cgroups,
    trees: BTreeMap<TreeId, LiveTree>,
    /// Resources that may be up, and have no driver until they are next told to stop.
    abandoned: BTreeMap<TreeId, Launch>,
}

/// What a keeper has of its trees after an exec.
#[derive(Serialize, Deserialize)]
pub(super) struct TreesEstate {
    /// The soft limit on open files that the node was started with.
    file_limit: Option<u64>,
    pipes: Vec<Pipe>,
    cgroups: cgroup::CgroupsEstate,
    trees: BTreeMap<TreeId, LiveTree>,
    abandoned: BTreeMap<TreeId, Launch>,
}

#[derive(Serialize, Deserialize)]
struct LiveTree {
    isolation: Isolation,
    channel: Channel,
    /// The launch is kept until the init is ready for it, and after that only if the tree has a
    /// driver.
    launch: Option<Box<Launch>>,
    /// This is set if the driver is only to stop the resource. If it succeeds, this is the exit
    /// that is reported.
    cleans: Option<Exit>,
    /// A child of the keeper, so the pid is safe to signal until it is reaped.
    #[serde(with = "crate::os::sys::pid")]
    init: Option<Pid>,
    #[serde(with = "crate::os::sys::pid")]
    workload: Option<Pid>,
    /// Whether a report is awaited. The last one is read only when the init is reaped.
    starting: bool,
    exit: Option<Exit>,
    stop_failure: Option<String>,
}

impl LiveTrees {
    pub fn new(dir: &Path) -> io::Result<Self> {
        let file_limit = process::getrlimit(Resource::Nofile).current;
        let (pipes, cgroups, trees, abandoned) = Default::default();
        Self::resume(dir, TreesEstate { file_limit, pipes, cgroups, trees, abandoned })
    }

    pub fn resume(
        dir: &Path,
        TreesEstate { file_limit, pipes, cgroups, trees, abandoned }: TreesEstate,
    ) -> io::Result<Self> {
        let isolation = Isolation::given().unwrap_or_else(Isolation::best);
        let maximum = process::getrlimit(Resource::Nofile).maximum;
        // A tree takes four of the keeper's open files, and the usual soft limit is 1,024.
        process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let spawner = Spawner::start(dir, Rlimit { current: file_limit, maximum })?;
        let (capture, cgroups) = (Capture::start(dir.into(), pipes)?, Cgroups::start(cgroups)?);
        Ok(Self { isolation, spawner, capture, cgroups, trees, abandoned })
    }

    /// Whether nothing is under way that an exec would lose.
    pub fn is_at_rest(&self) -> bool {
        self.starting().next().is_none() && self.cgroups.is_ready()
    }

    /// Whether a keeper of this level could read what each was launched with.
    pub fn fit(&self, level: Level) -> bool {
        let kept = self.trees.values().filter_map(|tree| tree.launch.as_deref());
        kept.chain(self.abandoned.values()).all(|launch| record::is_readable_at(launch, level))
    }

    /// Gives up the trees, which must be at rest, for an exec. Returns `None`, and changes nothing,
    /// if the logs' disk does not answer.
    pub fn bequeath(&mut self) -> Option<TreesEstate> {
        let (pipes, cgroups) = (self.capture.give_up()?, self.cgroups.bequeath());
        let (trees, abandoned) =
            (std::mem::take(&mut self.trees), std::mem::take(&mut self.abandoned));
        Some(TreesEstate {
            file_limit: self.spawner.file_limit.current,
            pipes,
            cgroups,
            trees,
            abandoned,
        })
    }

    pub fn inherit(&mut self, launch: Launch) {
        self.abandoned.insert(launch.tree, launch);
    }

    pub fn spawn(&mut self, launch: Launch, inputs: &mut Inputs) {
        let id = launch.tree;
        if let Err(cause) = self.request(&launch, None) {
            inputs.push_back(Input::Exited { tree: id, exit: Exit::NotStarted(cause.to_string()) });
        }
    }

    pub fn terminate(&mut self, id: TreeId, inputs: &mut Inputs) {
        self.signal(id, Signal::TERM, inputs);
    }

    pub fn kill(&mut self, id: TreeId, inputs: &mut Inputs) {
        let fatal = self.trees.get(&id).map(|tree| match tree.driven() {
            Some(launch) => driver::fatal_signal(launch),
            None => tree.isolation.fatal_signal(),
        });
        self.signal(id, fatal.unwrap_or(Signal::KILL), inputs);
    }

    pub fn limit(&mut self, epoch: Epoch, limits: Limits) {
        self.cgroups.limit(epoch, limits);
        let trees = self.trees.iter_mut().filter(|(id, _)| id.epoch == epoch);
        trees.for_each(|(_, tree)| tree.amend(|launch| launch.limits = limits));
    }

    pub fn extend(&mut self, id: TreeId, until: Option<Instant>) {
        self.trees.get_mut(&id).into_iter().for_each(|tree| tree.amend(|it| it.until = until));
    }

    pub fn let_go(&self, id: TreeId) {
        if let Some((tree, &Launch { until, limits, .. })) =
            self.trees.get(&id).and_then(|it| Some((it, it.driven()?)))
        {
            tree.channel.send(&DriverTerms { until, limits, let_go: true }.encode(), &[]).ok();
        }
    }

    pub fn forget(&mut self, epoch: Epoch) {
        self.cgroups.remove(epoch);
    }

    /// Hands an exec's channel to the tree's init, or says on it why not.
    pub fn enter(&self, id: TreeId, node: &Channel) {
        let running = self.trees.get(&id).filter(|tree| !tree.starting);
        let passed = running.context("the instance is not running").and_then(|tree| {
            tree.channel.pass(&[node.as_fd()]).context("the instance takes no command now")
        });
        passed.unwrap_or_else(|cause| node.report_failure(&cause));
    }

    /// Returns the channels of the trees that are starting. Call `hear` when one can be read.
    pub fn starting(&self) -> impl Iterator<Item = (TreeId, BorrowedFd<'_>)> {
        let starting = self.trees.iter().filter(|(_, tree)| tree.starting);
        starting.map(|(&id, tree)| (id, tree.channel.as_fd()))
    }

    /// Returns the spawner's socket while requests wait. Call `ask_spawner` when it can be written
    /// to.
    pub fn busy_spawner(&self) -> Option<BorrowedFd<'_>> {
        self.spawner.busy()
    }

    pub fn ask_spawner(&mut self) {
        self.spawner.flush();
    }

    pub fn hear(&mut self, id: TreeId, inputs: &mut Inputs) {
        let Some(tree) = self.trees.get_mut(&id) else { return };
        loop {
            let received = match tree.channel.receive() {
                Ok(received) => received,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                // The init closed with a message unread. Its own last report may still follow.
                Err(error) if error.kind() == io::ErrorKind::ConnectionReset => continue,
                Err(_) => break,
            };
            let sender = received.sender.map(|sender| sender.pid);
            match ChildReport::decode(&received.bytes) {
                Ok(ChildReport::Ready) => tree.release(sender, &self.capture, &mut self.cgroups),
                Ok(ChildReport::Forked) => tree.workload = sender,
                Ok(ChildReport::Started) => {
                    tree.starting = false;
                    let pid = tree.workload.map(|pid| pid.as_raw_pid() as u32);
                    inputs.extend(pid.map(|pid| Input::Spawned { tree: id, pid }));
                }
                Ok(ChildReport::Up(pid)) => {
                    tree.starting = false;
                    let pid = pid.or(tree.init.map(|pid| pid.as_raw_pid() as u32));
                    inputs.extend(pid.map(|pid| Input::Spawned { tree: id, pid }));
                }
                Ok(ChildReport::StopFailed(cause)) => tree.stop_failure = Some(cause),
                Ok(ChildReport::Ended(exit)) => _ = tree.exit.get_or_insert(exit),
                Err(_) => {}
            }
        }
        tree.starting = false;
        if tree.init.is_none() {
            self.end(id, Exit::NotStarted("its init did not start".into()), inputs);
        }
    }

    pub fn reap(&mut self, inputs: &mut Inputs) {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if self.tree_of(pid).is_none() {
                // The dead child's `Ready` may be unread. It is read now, so that it cannot name
                // the pid later, when the pid is free.
                let starting: Vec<_> = self.starting().map(|(id, _)| id).collect();
                starting.into_iter().for_each(|id| self.hear(id, inputs));
            }
            let Some(id) = self.tree_of(pid) else { continue };
            self.hear(id, inputs);
            if self.trees[&id].isolation == Isolation::Session
                && status.signaled()
                && let Some(workload) = self.trees[&id].workload
            {
                process::kill_process_group(workload, Signal::KILL).ok();
            }
            self.end(id, exit_of(status), inputs);
        }
    }

    pub fn finish(self) {
        self.capture.finish();
        self.cgroups.finish();
    }

    fn request(&mut self, launch: &Launch, cleans: Option<Exit>) -> io::Result<()> {
        // In a PID namespace, the system call to reboot would end only that namespace.
        let apart = launch.place == Enclosure::Apart && launch.tree.part != Part::MachineAction;
        let isolation =
            if apart && !launch.is_driven() { self.isolation } else { Isolation::Session };
        let tree = LiveTree {
            isolation,
            channel: self.spawner.request(isolation)?,
            launch: Some(Box::new(launch.clone())),
            cleans,
            init: None,
            workload: None,
            starting: true,
            exit: None,
            stop_failure: None,
        };
        self.trees.insert(launch.tree, tree);
        Ok(())
    }

    fn signal(&mut self, id: TreeId, signal: Signal, inputs: &mut Inputs) {
        if let Some(launch) = self.abandoned.remove(&id) {
            return self.clean(launch, Exit::Interrupted, inputs);
        }
        // A tree that is being cleaned up ends in a bounded time, and cannot be hurried.
        let Some(tree) = self.trees.get(&id).filter(|tree| tree.cleans.is_none()) else { return };
        match tree.init {
            Some(init) => {
                if let Err(error) = process::kill_process(init, signal) {
                    let reason = format!("cannot signal process {init}: {error}");
                    inputs.push_back(Input::StopFailed { tree: id, reason });
                }
                process::kill_process(init, Signal::CONT).ok();
            }
            // The tree's init will find the channel closed, and start nothing.
            None => self.end(id, Exit::NotStarted("it was stopped first".into()), inputs),
        }
    }

    fn end(&mut self, id: TreeId, status: Exit, inputs: &mut Inputs) {
        let Some(tree) = self.trees.remove(&id) else { return };
        let end = InitEnd {
            tree: id,
            launch: tree.launch,
            released: tree.init.is_some(),
            cleans: tree.cleans,
            reported: tree.exit,
            stop_failure: tree.stop_failure,
            status,
        };
        match end.remains() {
            Remains::Nothing(exit) => inputs.push_back(Input::Exited { tree: id, exit }),
            Remains::Stranded(reason) => inputs.push_back(Input::StopFailed { tree: id, reason }),
            Remains::Unknown(launch, exit) => self.clean(*launch, exit, inputs),
            Remains::Abandoned(launch, reason) => self.abandon(*launch, reason, inputs),
        }
    }

    fn clean(&mut self, launch: Launch, exit: Exit, inputs: &mut Inputs) {
        if let Err(error) = self.request(&launch, Some(exit)) {
            self.abandon(launch, format!("cannot make a process: {error}"), inputs);
        }
    }

    fn abandon(&mut self, launch: Launch, reason: String, inputs: &mut Inputs) {
        inputs.push_back(Input::StopFailed { tree: launch.tree, reason });
        self.inherit(launch);
    }

    fn tree_of(&self, init: Pid) -> Option<TreeId> {
        self.trees.iter().find(|(_, tree)| tree.init == Some(init)).map(|(&id, _)| id)
    }
}

impl LiveTree {
    fn driven(&self) -> Option<&Launch> {
        self.launch.as_deref().filter(|launch| launch.is_driven())
    }

    /// Changes the launch, and sends a driver its new terms. A driver that does not read is not
    /// waited for.
    fn amend(&mut self, edit: impl FnOnce(&mut Launch)) {
        let Some(launch) = self.launch.as_deref_mut() else { return };
        edit(launch);
        if self.init.is_some() {
            let terms = DriverTerms { until: launch.until, limits: launch.limits, let_go: false };
            self.channel.send(&terms.encode(), &[]).ok();
        }
    }

    /// Lets the init start the workload.
    fn release(&mut self, init: Option<Pid>, capture: &Capture, cgroups: &mut Cgroups) {
        let (Some(init), Some(launch)) = (init, self.launch.take()) else { return };
        self.init = Some(init);
        self.launch = launch.is_driven().then(|| launch.clone());
        if let Err(error) = self.send(*launch, capture, cgroups) {
            self.exit = Some(Exit::NotStarted(error.to_string()));
            rustix::net::shutdown(&self.channel, rustix::net::Shutdown::Write).ok();
        }
    }

    fn send(&self, launch: Launch, capture: &Capture, cgroups: &mut Cgroups) -> anyhow::Result<()> {
        let file = pack(&postcard::to_stdvec(&(&launch, self.cleans.is_some()))?)?;
        let Launch { tree: TreeId { epoch, .. }, workload, slot, resource, .. } = launch;
        let cgroup = cgroups.admit(epoch, launch.limits)?;
        let source = LogSource { workload, slot, epoch };
        let output = |stream| match launch.logged {
            true => capture.pipe(&source, resource.clone(), stream),
            false => File::options().write(true).open("/dev/null").map(OwnedFd::from),
        };
        let (stdout, stderr) = (output(Stream::Stdout)?, output(Stream::Stderr)?);
        Ok(self.channel.pass(&[file.as_fd(), cgroup.as_fd(), stdout.as_fd(), stderr.as_fd()])?)
    }
}
