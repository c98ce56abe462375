//! The guard: process 1 of a container of its own, whose PID namespace the workload's container
//! joins. It lives for as long as its socket to the driver is open, and when it ends the kernel kills
//! all else in that namespace. The driver dies with the keeper, so neither the node nor the engine has
//! a part in fencing, and a container that the engine starts too late finds no namespace to join.
//!
//! The guard is this same program, mounted with its libraries into an image that has no files.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use berth_core::keeper::Limits;
use bollard::models::{ContainerCreateBody, HostConfig};
use futures_util::StreamExt;
use rustix::process::{self, DumpableBehavior, PidfdFlags, Signal};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::UnixListener;

use super::body::{bind, unlogged};
use super::create;
use crate::engine::{Engine, GUARD_IMAGE, cause};
use crate::keeper::driver::Brief;
use crate::os::channel::Channel;
use crate::os::sys;
use crate::record;

const PROGRAM: &str = "/berth";
const SOCKET: &str = "/driver.sock";

pub(super) struct Guard {
    socket: AsyncFd<Channel>,
    /// The guard's pidfd, which is readable only once every process of the namespace is gone.
    process: AsyncFd<OwnedFd>,
}

/// The path of the socket by which a guard reaches its driver. Dropping this removes the path.
struct Rendezvous(PathBuf);

/// Runs this process as a guard. A driver of an earlier version may be at the other end.
pub fn run_guard() -> anyhow::Result<()> {
    // The workload shares the guard's PID namespace, and must not trace the guard or reach its
    // socket.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    sys::discard_children();
    let mut driver = UnixStream::connect(SOCKET).context("only a node runs this")?;
    let itself = process::pidfd_open(process::getpid(), PidfdFlags::empty())?;
    Channel(driver.try_clone()?.into()).pass(&[itself.as_fd()])?;
    io::copy(&mut driver.by_ref(), &mut io::sink())?;
    Ok(())
}

pub(super) fn name(container: &str) -> String {
    format!("{container}.guard")
}

/// Returns how long a container is given to die once its guard is gone, which is several times what
/// the kill margin allows.
pub(super) fn time_to_die(limits: Limits) -> Duration {
    let gibibytes = limits.memory.map_or(0, |memory| memory.0 >> 30);
    Duration::from_millis(1000 + 200 * gibibytes)
}

impl Guard {
    /// Starts a guard, and returns it with its container's id once it has connected.
    pub async fn start(
        engine: &Engine,
        container: &str,
        brief: &Brief<'_>,
        labels: HashMap<String, String>,
    ) -> anyhow::Result<(Self, String)> {
        let (listener, rendezvous) = listen(brief)?;
        let id = create(engine, &name(container), body(&rendezvous.0, labels)?).await?;
        engine.api.start_container(&id, None).await.map_err(cause)?;
        let mut ends = Box::pin(engine.api.wait_container(&id, None));
        let stream = tokio::select! {
            biased;
            accepted = listener.accept() => accepted?.0.into_std()?,
            _ = ends.next() => return Err(anyhow!("it ended before it reached the node")),
        };
        let socket = sys::watch_channel(Channel(stream.into()))?;
        let mut greeting = socket.async_io(Interest::READABLE, Channel::receive).await?;
        let process = sys::watch_file(greeting.files.pop().context("it did not say who it is")?)?;
        drop(ends);
        Ok((Self { socket, process }, id))
    }

    pub async fn ended(&self) {
        drop(self.process.readable().await);
    }

    pub async fn kill(&self) {
        rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both).ok();
        process::pidfd_send_signal(&self.process, Signal::KILL).ok();
        self.ended().await;
    }
}

impl Drop for Rendezvous {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

/// Listens for the guard, in a directory that only the node's user can enter.
fn listen(brief: &Brief) -> io::Result<(UnixListener, Rendezvous)> {
    let (directory, name) =
        (record::directory(brief.dir), record::name(brief.launch.tree) + ".sock");
    let rendezvous = Rendezvous(directory.canonicalize()?.join(&name));
    fs::remove_file(&rendezvous.0).ok();
    // A socket's address holds only 107 bytes.
    let open = File::open(&directory)?;
    let listener = UnixListener::bind(format!("/proc/self/fd/{}/{name}", open.as_raw_fd()))?;
    fs::set_permissions(&rendezvous.0, Permissions::from_mode(0o666))?;
    Ok((listener, rendezvous))
}

fn body(socket: &Path, labels: HashMap<String, String>) -> io::Result<ContainerCreateBody> {
    let program = std::env::current_exe()?.to_string_lossy().into_owned();
    // After an upgrade the running program is marked as deleted, and the new one is at its path.
    let program = program.strip_suffix(" (deleted)").unwrap_or(&program);
    let libraries = sys::loaded_libraries();
    let directories: BTreeSet<_> =
        libraries.iter().filter_map(|path| Some(path.rsplit_once('/')?.0)).collect();
    let mut mounts = vec![bind(program, PROGRAM, true), bind(socket, SOCKET, false)];
    mounts.extend(libraries.iter().map(|path| bind(path, path, true)));
    Ok(ContainerCreateBody {
        image: Some(GUARD_IMAGE.to_owned()),
        entrypoint: Some(vec![PROGRAM.to_owned(), "guard".to_owned()]),
        env: Some(vec![format!("LD_LIBRARY_PATH={}", Vec::from_iter(directories).join(":"))]),
        user: Some(format!("{}:{}", process::geteuid().as_raw(), process::getegid().as_raw())),
        labels: Some(labels),
        network_disabled: Some(true),
        host_config: Some(HostConfig {
            mounts: Some(mounts),
            network_mode: Some("none".to_owned()),
            auto_remove: Some(true),
            init: Some(false),
            readonly_rootfs: Some(true),
            cap_drop: Some(vec!["ALL".to_owned()]),
            log_config: Some(unlogged()),
            ..Default::default()
        }),
        ..Default::default()
    })
}
