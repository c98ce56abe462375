//! The driver of a container. The engine starts the container, and carries its output and its stop
//! signal. With a [`leash`] or a [`guard`], killing the container does not depend on the engine.

mod attendant;
mod body;
mod confined;
pub(super) mod guard;
mod inside;
pub(super) mod leash;
mod tether;

use std::cell::{Cell, OnceCell, RefCell};
use std::time::Duration;

use anyhow::{Context, bail};
use berth_core::model::{Exit, spec};
use bollard::errors::Error;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{AttachContainerOptions, KillContainerOptions};
use futures_util::StreamExt;
use rustix::process::Pid;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

pub(super) use inside::{Guest, Inside};

use super::wrappers::Wrappers;
use super::{Brief, Driver};
use crate::engine::{cause, has_status, within};
use crate::keeper::engine_site;
use crate::keeper::exec::Sink;
use crate::mounts::stage::Stage;
use crate::os::channel::{Channel, DriverTerms};
use crate::sandbox::disk::Disk;
use crate::sandbox::gateway;
use inside::{EngineOutput, pump};
use leash::Leash;
use tether::{Rendezvous, Tether};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Once either the end of the output or the exit code has come, the other has this long.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// A guarded container that is dead and not removed by then is left to the node's sweep.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(5);
const SIGNAL_TRIES: usize = 10;
const SIGNAL_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Container<'a> {
    brief: &'a Brief<'a>,
    spec: &'a spec::Container,
    terms: watch::Receiver<DriverTerms>,
    inside: OnceCell<Inside>,
    /// It holds the container's own process 1 if there is a leash, and otherwise its guard's.
    tether: OnceCell<Tether>,
    leash: OnceCell<Leash>,
    stage: OnceCell<Stage>,
    disk: OnceCell<Disk>,
    output: RefCell<Option<EngineOutput>>,
    /// Whether the engine may have been told to start the container.
    begun: Cell<bool>,
}

impl<'a> Container<'a> {
    pub fn new(
        brief: &'a Brief,
        spec: &'a spec::Container,
        terms: watch::Receiver<DriverTerms>,
    ) -> Self {
        let (inside, tether, leash, stage, disk, output) = Default::default();
        Self {
            brief,
            spec,
            terms,
            inside,
            tether,
            leash,
            stage,
            disk,
            output,
            begun: Cell::new(brief.cleans),
        }
    }

    async fn connect(&self) -> anyhow::Result<&Inside> {
        if self.inside.get().is_none() {
            self.inside.set(Inside::of(self.brief, self.brief.launch.tree).await?).ok();
        }
        Ok(self.connected())
    }

    fn has_subpath(&self) -> bool {
        self.brief.launch.binds.iter().any(|bind| bind.subpath.is_some())
    }

    fn connected(&self) -> &Inside {
        self.inside.get().expect("it has been checked")
    }

    async fn attach(&self) -> Result<EngineOutput, Error> {
        let Inside { engine, container, .. } = self.connected();
        let options = AttachContainerOptions {
            stream: true,
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        Ok(engine.api.attach_container(container, Some(options)).await?.output)
    }

    async fn create(&self, body: ContainerCreateBody) -> anyhow::Result<()> {
        let Inside { engine, container, .. } = self.connected();
        engine.create(container, body).await?;
        self.output.replace(Some(self.attach().await.map_err(cause)?));
        self.begun.set(true);
        Ok(())
    }

    /// Returns false, and leaves nothing, if the container cannot be put on a leash. Its own program
    /// has then not run.
    async fn start_on_leash(&self, mut body: ContainerCreateBody) -> anyhow::Result<bool> {
        let Inside { engine, container, .. } = self.connected();
        let line = leash::command_line(engine, &body).await?;
        let rendezvous = Rendezvous::new(self.brief)?;
        rendezvous.equip(&mut body, "gate", leash::SOCKET)?;
        self.create(body).await?;
        let attach = |it| Ok((Leash::attach(&it, self.brief.launch.stop_signal)?, it));
        let (leash, tether) = match rendezvous.start(engine, container).await.and_then(attach) {
            Ok(attached) => attached,
            Err(cause) => {
                let line = format!(
                    "berth: this is not process 1, since it can have no leash: {cause:#}\n"
                );
                rustix::io::write(&self.brief.output[1], line.as_bytes()).ok();
                return self.remove().await.map(|()| false);
            }
        };
        self.leash.set(leash).ok();
        self.open_gateway().await?;
        leash::open_gate(self.tether.get_or_init(|| tether), &line).await.map(|()| true)
    }

    async fn open_gateway(&self) -> anyhow::Result<()> {
        let (Inside { container, .. }, Brief { launch, dir, .. }) = (self.connected(), self.brief);
        if !gateway::is_needed(launch) {
            return Ok(());
        }
        let Some(pid) = self.process().await? else { return Ok(()) };
        let network = std::fs::File::open(format!("/proc/{pid}/ns/net"));
        // If it has ended meanwhile, the pid may be another's.
        if self.process().await? != Some(pid) {
            return Ok(());
        }
        let network = network.with_context(|| format!("cannot find the network of {container}"))?;
        gateway::open(network.into(), launch, dir).await
    }

    /// Copies the container's output until it exits. An engine that restarts may keep its
    /// containers, so a broken connection is made again.
    async fn follow(&self) -> Exit {
        let Inside { engine, container, .. } = self.connected();
        let sinks = self.brief.output.each_ref().map(Sink::new);
        loop {
            let output = self.output.take();
            let mut copy = Box::pin(async {
                if let Some(output) = output {
                    pump(output, &sinks).await;
                }
            });
            let mut ends = Box::pin(engine.api.wait_container(container, None));
            let end = tokio::select! {
                () = &mut copy => ends.next().await,
                end = ends.next() => (timeout(DRAIN_TIMEOUT, copy).await, end).1,
            };
            match end {
                Some(Ok(end)) => return self.exit(end.status_code).await,
                Some(Err(Error::DockerContainerWaitError { code, .. })) => {
                    return self.exit(code).await;
                }
                Some(Err(error)) if has_status(&error, &[404]) => {
                    return Exit::Vanished("its container was removed".to_owned());
                }
                Some(Err(_)) | None => sleep(RETRY_INTERVAL).await,
            }
            self.output.replace(self.attach().await.ok());
        }
    }

    async fn exit(&self, code: i64) -> Exit {
        let Inside { engine, container, .. } = self.connected();
        let code = self.leash.get().and_then(Leash::exit_code).unwrap_or(code);
        let killed =
            async || engine.api.inspect_container(container, None).await.ok()?.state?.oom_killed;
        let starved = code == 137 && timeout(DRAIN_TIMEOUT, killed()).await == Ok(Some(true));
        if starved { Exit::OutOfMemory } else { Exit::Code(code as i32) }
    }

    /// Passes each change of limits to the engine. One that it refuses, such as a limit below what
    /// is in use, is tried again.
    async fn follow_limits(&self) -> Exit {
        let Inside { engine, container, .. } = self.connected();
        let (mut terms, mut applied) = (self.terms.clone(), self.brief.launch.limits);
        let mut told = None;
        loop {
            let changed = terms.wait_for(|terms| terms.limits != applied).await.map(|it| it.limits);
            let Ok(limits) = changed else { return Exit::Interrupted };
            match engine.api.update_container(container, body::update(limits)).await {
                Ok(()) => applied = limits,
                Err(error) => {
                    if told.replace(limits) != Some(limits) {
                        let cause = cause(error);
                        let line =
                            format!("berth: its new limits are not in force yet: {cause:#}\n");
                        rustix::io::write(&self.brief.output[1], line.as_bytes()).ok();
                    }
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
    }

    /// Returns the pid of the container's process, if it runs.
    async fn process(&self) -> anyhow::Result<Option<u32>> {
        let Inside { engine, container, .. } = self.connect().await?;
        match engine.api.inspect_container(container, None).await {
            Err(error) if has_status(&error, &[404]) => Ok(None),
            found => Ok(found
                .map_err(cause)?
                .state
                .and_then(|it| it.pid?.try_into().ok())
                .filter(|&pid| pid > 0)),
        }
    }

    async fn stop_wrapped(&self) -> Option<Wrappers> {
        let Inside { engine, container, .. } = self.connected();
        let found = timeout(DRAIN_TIMEOUT, engine.api.inspect_container(container, None))
            .await
            .ok()?
            .ok()?;
        let pid = Pid::from_raw(found.state?.pid?.try_into().ok()?)?;
        inside::open(pid, &found.id?)?;
        Some(Wrappers::stop_wrapped(pid, self.brief.launch.stop_signal).await)
    }

    /// Stops an adopted container, which is not Berth's to remove. A stop also suspends its restart
    /// policy.
    async fn stop_adopted(&self) -> anyhow::Result<()> {
        let Inside { engine, container, .. } = self.connect().await?;
        let options = bollard::query_parameters::StopContainerOptions { t: Some(0), signal: None };
        match engine.api.stop_container(container, Some(options)).await {
            Err(error) if !has_status(&error, &[304, 404]) => Err(cause(error)),
            Ok(()) | Err(_) => Ok(()),
        }
    }

    async fn remove(&self) -> anyhow::Result<()> {
        let Inside { engine, container, .. } = self.connect().await?;
        engine.remove(container).await?;
        engine.remove(&guard::name(container)).await
    }
}

impl Driver for Container<'_> {
    async fn check(&self) -> anyhow::Result<()> {
        self.connect().await.map(drop)
    }

    async fn is_there(&self) -> anyhow::Result<bool> {
        Ok(self.process().await?.is_some())
    }

    async fn start(&self) -> anyhow::Result<Option<u32>> {
        if self.brief.launch.adopts().is_some() {
            self.output.replace(self.attach().await.ok());
            return Ok(self.process().await.unwrap_or_default());
        }
        let (Inside { engine, container, .. }, launch) = (self.connected(), &self.brief.launch);
        let labels = engine.labels(&launch.workload, launch.tree);
        if self.has_subpath()
            && let Some(stage) = Stage::of(&engine_site(self.brief.dir).socket, container).await?
        {
            self.stage.set(stage).ok();
        }
        let mut body = body::create(launch, self.spec, self.brief.dir, labels, self.stage.get())?;
        if let Some(ip) = launch.overlay {
            body::join_slice(&mut body, engine.overlay_network(ip).await?, ip, &launch.names);
        } else if !launch.names.is_empty() {
            let network = engine.namespace_network(&launch.workload.namespace).await?;
            body::join_by_names(&mut body, network, &launch.names);
        }
        self.remove().await?;
        if let Some(confinement) = &launch.confinement {
            let image = engine.api.inspect_image(&self.spec.image).await.map_err(cause)?;
            let volumes = image.config.and_then(|it| it.volumes).unwrap_or_default();
            let disk = Disk::open(launch, confinement, self.brief.dir)?;
            let disk = self.disk.get_or_init(|| disk);
            confined::confine(&mut body, launch, &confinement.sandbox, disk, volumes);
        }
        if self.spec.command == spec::IDLE {
            tether::start_as_berth(&mut body, spec::IDLE[1])?;
        }
        if self.spec.is_guarded() {
            // A sandbox's command is often a `sleep`, under which orphans would use up its pids.
            let needs_init = self.spec.init || launch.confinement.is_some();
            let may_be_leashed = rustix::process::geteuid().is_root() && !needs_init;
            if may_be_leashed && self.start_on_leash(body.clone()).await? {
                return self.process().await;
            }
            let (guard, id) = guard::start(engine, container, self.brief, body.labels.clone())
                .await
                .context("cannot start its guard")?;
            self.tether.set(guard).ok();
            body.host_config.get_or_insert_default().pid_mode = Some(format!("container:{id}"));
        }
        self.create(body).await?;
        engine.api.start_container(container, None).await.map_err(cause)?;
        self.open_gateway().await?;
        self.process().await
    }

    async fn watch(&self) -> Exit {
        let unguarded = async {
            match self.tether.get().filter(|_| self.leash.get().is_none()) {
                Some(guard) => guard.ended().await,
                None => std::future::pending().await,
            }
            sleep(DRAIN_TIMEOUT).await;
            Exit::Vanished("its guard has ended".to_owned())
        };
        tokio::select! {
            exit = self.follow() => exit,
            exit = unguarded => exit,
            exit = self.follow_limits() => exit,
        }
    }

    async fn signal(&self) -> bool {
        let Inside { engine, container, .. } = self.connected();
        let _wrappers = self.stop_wrapped().await;
        let options = KillContainerOptions { signal: self.brief.launch.stop_signal.to_string() };
        // 404 and 409 say that it has ended.
        for _ in 0..SIGNAL_TRIES {
            match engine.api.kill_container(container, Some(options.clone())).await {
                Err(error) if !has_status(&error, &[404, 409]) => sleep(SIGNAL_PAUSE).await,
                _ => break,
            }
        }
        true
    }

    async fn exec(&self, node: Channel) {
        attendant::attend(node, self.connected()).await;
    }

    async fn stop(&self) -> anyhow::Result<()> {
        if self.brief.launch.adopts().is_some() {
            return within(REMOVAL_TIMEOUT, self.stop_adopted()).await?;
        }
        Rendezvous::clear(self.brief);
        if self.brief.cleans && self.has_subpath() {
            let (site, launch) = (engine_site(self.brief.dir), &self.brief.launch);
            if let Ok(container) = site.name(&launch.workload, launch.tree) {
                Stage::clear(&site.socket, &container).await;
            }
        }
        let removal = async || within(REMOVAL_TIMEOUT, self.remove()).await?;
        match (self.tether.get(), self.spec.is_guarded()) {
            (Some(tether), _) => {
                let dead = timeout(REMOVAL_TIMEOUT, tether.kill()).await.is_ok();
                removal().await.or_else(|cause| if dead { Ok(()) } else { Err(cause) })
            }
            (None, _) if !self.begun.get() => removal().await.or(Ok(())),
            // Its process 1 ended with the earlier driver. If the engine cannot confirm that the
            // container is gone, this waits longer than a kill takes.
            (None, true) => {
                let dying = sleep(tether::time_to_die(self.brief.launch.limits));
                if removal().await.is_err() {
                    dying.await;
                }
                Ok(())
            }
            (None, false) => match removal().await {
                Err(cause) => bail!("its container may still be running: {cause:#}"),
                removed => removed,
            },
        }
    }
}
