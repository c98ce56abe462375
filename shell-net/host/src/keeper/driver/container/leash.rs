//! The leash fences a container whose own program is process 1. The driver traces that process with
//! `PTRACE_O_EXITKILL`, so the kernel kills it when the driver ends, as that does with its keeper.
//!
//! The container starts as a *gate*, which becomes the program only once it is traced. So one that the
//! engine starts too late runs nothing. Every thread is traced, since any may take the process over by
//! an exec.

use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, OnceLock, mpsc};

use anyhow::{Context, bail, ensure};
use bollard::models::ContainerCreateBody;
use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
use procfs::process::Process;
use rustix::process::{self, Pid, Signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::tether::{self, Tether};
use crate::engine::{Engine, cause};
use crate::os::sys::{self, Pause};

pub(super) const SOCKET: &str = "/berth/tether/socket";
const FAULTS: [i32; 7] = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP];

pub(super) struct Leash {
    /// The signal for which the process was killed.
    fatal: Arc<OnceLock<i32>>,
}

/// Runs this process as a gate. It returns only if it has not become the program.
pub fn run_gate() -> anyhow::Result<()> {
    ensure!(process::getpid().is_init(), "only a node runs this");
    let (mut driver, mut bytes) = (tether::call(SOCKET)?, Vec::new());
    driver.read_to_end(&mut bytes)?;
    let (program, arguments): (String, Vec<String>) = postcard::from_bytes(&bytes)?;
    let failure = Command::new(program).args(arguments).exec();
    write!(driver, "{failure}")?;
    Err(failure.into())
}

/// The command line that the engine would run for this container.
pub(super) async fn command_line(
    engine: &Engine,
    body: &ContainerCreateBody,
) -> anyhow::Result<Vec<String>> {
    let image = engine.api.inspect_image(body.image.as_deref().unwrap_or_default());
    let image = image.await.map_err(cause)?.config.unwrap_or_default();
    let (entrypoint, command) = match body.entrypoint.clone() {
        None => (image.entrypoint, body.cmd.clone().or(image.cmd)),
        given => (given, body.cmd.clone()),
    };
    // An entrypoint of one empty word is none.
    Ok(entrypoint.filter(|words| words != &[""]).into_iter().chain(command).flatten().collect())
}

/// Has the gate become the program.
pub(super) async fn open_gate(tether: &Tether, line: &[String]) -> anyhow::Result<()> {
    let (program, arguments) =
        line.split_first().context("neither it nor its image has a command")?;
    let mut gate = UnixStream::from_std(tether.socket.as_fd().try_clone_to_owned()?.into())?;
    gate.write_all(&postcard::to_stdvec(&(program, arguments))?).await?;
    gate.shutdown().await?;
    let mut failure = String::new();
    gate.read_to_string(&mut failure).await?;
    match failure.as_str() {
        "" => Ok(()),
        _ => bail!("cannot run {program}: {failure}"),
    }
}

impl Leash {
    pub fn attach(tether: &Tether, stop_signal: i32) -> anyhow::Result<Self> {
        let pid = tether.socket.peer_cred()?.pid().and_then(Pid::from_raw);
        let pid = pid.context("it is outside the node's PID namespace")?;
        let (process, fatal) =
            (tether.process.get_ref().try_clone()?, Arc::<OnceLock<_>>::default());
        let ((tell, seized), leash) = (mpsc::channel(), Self { fatal: fatal.clone() });
        // A tracer is one thread.
        std::thread::Builder::new().name("berth-leash".into()).spawn(move || {
            tell.send(sys::seize(pid)).ok();
            follow(&process, stop_signal, &fatal);
        })?;
        seized.recv()??;
        Ok(leash)
    }

    /// The exit code that a shell would give, if the process has been killed for a signal.
    pub fn exit_code(&self) -> Option<i64> {
        self.fatal.get().map(|&signal| 128 + i64::from(signal))
    }
}

/// Passes every signal on, for as long as any thread is traced.
///
/// The kernel spares a process 1 the signals that it does not catch. It would so sit out its stop
/// signal, and, being traced, repeat a fault for ever. So for those it is killed.
fn follow(process: &OwnedFd, stop_signal: i32, fatal: &OnceLock<i32>) {
    let kill = || _ = process::pidfd_send_signal(process, Signal::KILL);
    while let Some((thread, pause)) = sys::next_pause() {
        if let Pause::Signal(signal) = pause
            && (FAULTS.contains(&signal) || signal == stop_signal)
            && is_left_to_the_kernel(thread, signal)
        {
            fatal.set(signal).ok();
            kill();
        }
        sys::resume(thread, pause);
    }
    // Whatever is left has slipped the leash.
    kill();
}

fn is_left_to_the_kernel(thread: Pid, signal: i32) -> bool {
    let status = Process::new(thread.as_raw_pid()).and_then(|it| it.status());
    status.is_ok_and(|it| (it.sigcgt | it.sigign) >> (signal - 1) & 1 == 0)
}
