//! The first process of a tree. It starts the workload, passes SIGTERM on to it, reaps orphans, and
//! reports how it ended. When the init is gone, so is the tree.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::process::{Command, Stdio};

use anyhow::{Context, anyhow};
use berth_core::format::Format;
use berth_core::keeper::{Exit, Launch};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::channel::{Channel, Report};
use super::isolation::{IdMaps, Isolation};
use super::sys::{self, Signals};

/// All that a keeper and its workloads get of the node's environment, with `LC_*`.
const INHERITED: [&str; 9] =
    ["HOME", "LANG", "LANGUAGE", "LOGNAME", "PATH", "SHELL", "TMPDIR", "TZ", "USER"];

pub(super) fn run(channel: &Channel, isolation: Isolation, maps: &IdMaps) -> bool {
    let ended = start(channel, isolation, maps).map(|(workload, signals)| {
        channel.report(&Report::Started).ok();
        let exit = supervise(workload, &signals, isolation);
        channel.report(&Report::Ended(exit)).ok();
        if isolation == Isolation::Session {
            kill_descendants(workload);
        }
    });
    ended.inspect_err(|cause| channel.report_failure(cause)).is_ok()
}

pub(super) fn inherited_environment() -> impl Iterator<Item = (OsString, OsString)> {
    let inherited = |name: &str| INHERITED.contains(&name) || name.starts_with("LC_");
    std::env::vars_os().filter(move |(name, _)| name.to_str().is_some_and(inherited))
}

pub(super) fn exit_of(status: WaitStatus) -> Exit {
    match status.terminating_signal() {
        Some(signal) => Exit::Signal(signal),
        None => Exit::Code(status.exit_status().expect("it was not stopped or continued")),
    }
}

fn start(channel: &Channel, isolation: Isolation, maps: &IdMaps) -> anyhow::Result<(Pid, Signals)> {
    rustix::thread::set_name(c"berth-init")?;
    process::setsid()?;
    isolation.enter(maps).context("cannot set up its namespaces")?;
    let signals = Signals::block()?;
    // The keeper's answer proves that it outlived this call, and that it knows whom to kill.
    process::set_parent_process_death_signal(Some(isolation.fatal_signal()))?;
    channel.report(&Report::Ready)?;
    let files = channel.receive()?.files.try_into();
    let [launch, stdout, stderr] = files.map_err(|_| anyhow!("too many open files"))?;

    let launch = read_launch(launch.into())?;
    let (program, arguments) = launch.command.split_first().context("its command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(inherited_environment()).envs(&launch.env);
    command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    sys::in_own_session(&mut command);
    let greeting = Report::Forked.encode().into();
    sys::as_workload(&mut command, Channel(channel.0.try_clone()?), greeting);
    let workload = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound if program.contains('/') && fs::metadata(program).is_ok() => {
            anyhow!("the interpreter of {program} is missing")
        }
        io::ErrorKind::NotFound => anyhow!("no such program: {program}"),
        _ => anyhow!("cannot run {program}: {error}"),
    })?;
    Ok((Pid::from_child(&workload), signals))
}

fn read_launch(mut file: File) -> anyhow::Result<Launch> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(postcard::from_bytes(&bytes)?)
}

fn supervise(workload: Pid, signals: &Signals, isolation: Isolation) -> Exit {
    loop {
        let signal = signals.wait();
        if signal == isolation.fatal_signal() {
            return Exit::Signal(Signal::KILL.as_raw());
        }
        if signal != Signal::CHILD {
            process::kill_process(workload, signal).ok();
        }
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == workload {
                return exit_of(status);
            }
        }
    }
}

/// Without a namespace. Each child that dies leaves its own children to this subreaper.
fn kill_descendants(workload: Pid) {
    process::kill_process_group(workload, Signal::KILL).ok();
    loop {
        let children = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
        for child in children.split(' ').filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
            process::kill_process(child, Signal::KILL).ok();
        }
        if process::wait(WaitOptions::empty()).is_err_and(|error| error == Errno::CHILD) {
            return;
        }
    }
}
