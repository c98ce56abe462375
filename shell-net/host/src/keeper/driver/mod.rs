//! The drivers of everything but a process on the node. Each runs in its tree's init, in the
//! machine's own namespaces, so none can hold up the keeper or another.
//!
//! However a resource ends, its driver's `stop` has the last word: the keeper hears that the resource
//! is gone only if that succeeds. If it fails, or the driver dies, a new driver is made only to stop.

mod address;
mod adopted;
mod announce;
mod container;
mod script;
mod volume;
mod wrappers;

use std::cell::Cell;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use berth_core::format::Format;
use berth_core::keeper::{Enclosure, Launch};
use berth_core::model::spec::Driver as Kind;
use berth_core::model::{Exit, Found};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use rustix::process::{self, Signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;

pub use container::guard::run_guard;
pub use container::leash::run_gate;

use crate::os::channel::{Channel, ChildReport, DriverTerms, words};
use crate::os::sys::{self, Signals};
use crate::record::ResourceRecord;
use crate::setting::Setting;

/// How one kind of resource is started, watched and stopped. Any call may be dropped half-way, and
/// is then followed by `stop`.
trait Driver {
    /// Finds what would make the start fail, and changes nothing.
    async fn check(&self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Whether the resource that is to be adopted still runs. It changes nothing.
    async fn is_there(&self) -> anyhow::Result<bool> {
        Ok(false)
    }

    /// Starts the resource, and returns once it is up, with its pid if it has one.
    async fn start(&self) -> anyhow::Result<Option<u32>>;

    /// Keeps the resource up, and returns if it ends.
    async fn watch(&self) -> Exit {
        std::future::pending().await
    }

    /// Sends a program its stop signal, after which `watch` is awaited. Returns false if the
    /// resource is not a program.
    async fn signal(&self) -> bool {
        false
    }

    /// Runs the command that `berth exec` asks for on this channel.
    async fn exec(&self, node: Channel) {
        node.report_failure(&anyhow!("the resource is not a process or a container"));
    }

    /// Stops the resource, and succeeds only if nothing of it is left. It must work without
    /// `start`, and take a bounded time.
    async fn stop(&self) -> anyhow::Result<()>;
}

/// What an init is given to run, whether by itself or through a driver.
pub(super) struct Brief<'a> {
    pub launch: Launch,
    /// Whether an earlier driver started the resource, so that it is only to be stopped.
    pub cleans: bool,
    pub dir: &'a Path,
    /// This is how commands start on the machine. Only a plain process and a script have one.
    pub setting: Option<Arc<Setting>>,
    pub output: [OwnedFd; 2],
}

pub(super) fn needs_setting(launch: &Launch) -> bool {
    matches!(launch.driver, Kind::Script { .. }) && launch.place == Enclosure::Machine
}

/// Returns the signal that makes a driver end its resource at once. A guarded container needs only
/// that its driver is gone, so SIGKILL does for that.
pub(super) fn fatal_signal(launch: &Launch) -> Signal {
    match &launch.driver {
        Kind::Container(container) if container.is_guarded() && launch.adopts().is_none() => {
            Signal::KILL
        }
        Kind::Volume { .. } => Signal::KILL,
        _ => Signal::HUP,
    }
}

/// Turns the calling init into the resource's driver. It makes no thread, since a script's commands
/// are forked from it.
pub(super) fn run(brief: &Brief, channel: &Channel, signals: Signals) -> anyhow::Result<()> {
    rustix::thread::set_name(c"berth-driver")?;
    // A script's daemons are the machine's to reap.
    process::set_child_subreaper(None)?;
    process::set_parent_process_death_signal(Some(fatal_signal(&brief.launch)))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let Launch { until, limits, .. } = brief.launch;
    let (news, terms) = watch::channel(DriverTerms { until, limits, let_go: false });
    let last_word = runtime.block_on(async {
        let keeper = Channel(channel.0.try_clone()?);
        rustix::io::ioctl_fionbio(&keeper, true)?;
        let arrivals = sys::watch_file(signals.as_fd().try_clone_to_owned()?)?;
        let line = KeeperLine { keeper: sys::watch_channel(keeper)?, signals, arrivals, news };
        Ok::<_, anyhow::Error>(match &brief.launch.driver {
            Kind::Address { ip, prefix, interface } => {
                line.drive(brief, address::Address::new(*ip, *prefix, interface, terms)?).await
            }
            Kind::Volume { .. } => line.drive(brief, volume::Volume::new(&brief.launch)?).await,
            Kind::Script { start, stop, .. } => {
                line.drive(brief, script::Script::new(brief, start, stop)).await
            }
            Kind::Container(spec) => {
                line.drive(brief, container::Container::new(brief, spec, terms)).await
            }
            Kind::Process { command } => match brief.launch.adopts() {
                Some(found @ &Found::Process { pid, .. }) => {
                    line.drive(brief, adopted::Adopted::new(found, pid, brief.launch.stop_signal))
                        .await
                }
                _ => line.drive(brief, container::Guest::new(brief, command)).await,
            },
            Kind::Sync { .. } | Kind::Task { .. } => unreachable!("each run of these is a process"),
        })
    })?;
    Ok(channel.report(&last_word)?)
}

#[derive(Debug, thiserror::Error)]
#[error("what was to be taken over is not there")]
struct Absent;

/// A driver's line to its keeper.
struct KeeperLine {
    keeper: AsyncFd<Channel>,
    signals: Signals,
    /// This is readable whenever `signals` is.
    arrivals: AsyncFd<OwnedFd>,
    news: watch::Sender<DriverTerms>,
}

impl KeeperLine {
    async fn drive(&self, brief: &Brief<'_>, driver: impl Driver) -> ChildReport {
        let (exit, record) = match self.begin(brief, &driver).await {
            Ok(None) if brief.cleans => return ChildReport::Ended(Exit::Interrupted),
            Ok(record) if brief.cleans => (Exit::Interrupted, record),
            Ok(record) => (self.supervise(&driver).await, record),
            Err(cause) if cause.is::<Absent>() => return ChildReport::Ended(Exit::Absent),
            Err(cause) => return ChildReport::Ended(Exit::NotStarted(words(&cause))),
        };
        let stopped = if exit == Exit::LetGo { Ok(()) } else { driver.stop().await };
        match (stopped, exit) {
            (Ok(()), exit) => {
                record.into_iter().for_each(ResourceRecord::remove);
                ChildReport::Ended(exit)
            }
            (Err(cause), Exit::NotStarted(first)) => {
                ChildReport::StopFailed(words(&anyhow!("{first}, and then {cause:#}")))
            }
            (Err(cause), _) => ChildReport::StopFailed(words(&cause)),
        }
    }

    async fn begin(
        &self,
        brief: &Brief<'_>,
        driver: &impl Driver,
    ) -> anyhow::Result<Option<ResourceRecord>> {
        if brief.cleans {
            let patience = brief.launch.stop_timeout + script::LEAST_STOP_TIMEOUT;
            let taken = tokio::time::timeout(
                patience,
                ResourceRecord::take_over(brief.dir, brief.launch.tree),
            );
            return Ok(taken.await.context("an earlier attempt to stop it has not ended")??);
        }
        let check = async {
            driver.check().await?;
            anyhow::ensure!(brief.launch.adopts().is_none() || driver.is_there().await?, Absent);
            Ok(())
        };
        tokio::select! {
            biased;
            _ = self.next_signal() => anyhow::bail!("it was stopped first"),
            checked = check => checked?,
        }
        let record =
            brief.launch.is_recorded().then(|| ResourceRecord::write(brief.dir, &brief.launch));
        let record = record.transpose()?;
        // If the keeper has died, the next keeper may have looked for records already.
        if self.next_signal().now_or_never().is_some() {
            record.into_iter().for_each(ResourceRecord::remove);
            anyhow::bail!("it was stopped first");
        }
        Ok(record)
    }

    /// Starts the resource, and watches it until it ends or is told to.
    async fn supervise(&self, driver: &impl Driver) -> Exit {
        let up = Cell::new(false);
        let life = async {
            match driver.start().await {
                Ok(pid) => self.keeper.get_ref().report(&ChildReport::Up(pid)).ok(),
                Err(cause) => return Exit::NotStarted(words(&cause)),
            };
            up.set(true);
            driver.watch().await
        };
        let told = async {
            if self.next_signal().await != Signal::HUP && up.get() {
                tokio::select! {
                    false = driver.signal() => {}
                    () = async { while self.next_signal().await != Signal::HUP {} } => {}
                }
            }
            Exit::Interrupted
        };
        tokio::select! {
            biased;
            exit = told => exit,
            exit = life => exit,
            exit = self.listen(driver) => exit,
        }
    }

    /// Takes execs and new terms from the keeper, until the keeper is gone or lets the resource go.
    async fn listen(&self, driver: &impl Driver) -> Exit {
        let mut execs = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(()) = execs.next() => {}
                received = self.keeper.async_io(Interest::READABLE, Channel::receive) => {
                    let Ok(received) = received else { return Exit::Interrupted };
                    execs.extend(received.files.into_iter().map(|node| driver.exec(Channel(node))));
                    if let Ok(terms) = DriverTerms::decode(&received.bytes) {
                        if terms.let_go {
                            return Exit::LetGo;
                        }
                        self.news.send_replace(terms);
                    }
                }
            }
        }
    }

    /// Waits for a signal to stop. SIGHUP means at once, and any other allows the resource its
    /// time.
    async fn next_signal(&self) -> Signal {
        loop {
            match self.signals.next() {
                Some(Signal::CHILD) => {}
                Some(signal) => return signal,
                None => self.arrivals.readable().await.iter_mut().for_each(|it| it.clear_ready()),
            }
        }
    }
}
