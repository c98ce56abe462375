//! Processes that Berth did not start. One is known by its pid, the tick at which it started and the
//! boot, and is held by a pidfd, so a pid that has been used again is never taken for it.

use std::os::fd::OwnedFd;

use berth_core::model::Found;
use procfs::process::Process;
use procfs::{ProcError, ProcResult};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// Identifies the process with this pid. Returns `None` if there is none, or it has ended.
pub(crate) fn identify(pid: u32) -> anyhow::Result<Option<Found>> {
    let stat = unless_gone(Process::new(pid as i32).and_then(|process| process.stat()))?;
    let boot =
        u128::from_str_radix(&procfs::sys::kernel::random::boot_id()?.trim().replace('-', ""), 16)?;
    // A process whose first thread has ended is shown as a zombie, and runs on.
    let running = stat.filter(|stat| stat.state != 'Z' || stat.num_threads > 1);
    Ok(running.map(|stat| Found::Process { pid, started: stat.starttime, boot }))
}

/// Opens a pidfd, or returns `None` unless the pid is still the process that was found.
pub(crate) fn open_pidfd(found: &Found) -> anyhow::Result<Option<OwnedFd>> {
    let &Found::Process { pid, .. } = found else { return Ok(None) };
    let Some(number) = pid.try_into().ok().and_then(Pid::from_raw) else { return Ok(None) };
    // The pidfd is opened first, so the process that is then identified is the one that it refers
    // to.
    match pidfd_open(number, PidfdFlags::empty()) {
        Ok(pidfd) => Ok((identify(pid)?.as_ref() == Some(found)).then_some(pidfd)),
        Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub(crate) fn children(parent: u32) -> Vec<Found> {
    let tasks = Process::new(parent as i32).and_then(|process| process.tasks());
    let pids =
        tasks.into_iter().flatten().flatten().flat_map(|task| task.children().unwrap_or_default());
    let known = |child| identify(child).ok().flatten().filter(|_| parent_of(child) == Some(parent));
    pids.filter_map(known).collect()
}

/// Returns a process's children, their children, and so on.
pub(crate) fn descendants(pid: u32) -> Vec<Found> {
    let (mut found, mut looked) = (children(pid), 0);
    while let Some(&Found::Process { pid, .. }) = found.get(looked) {
        found.extend(children(pid));
        looked += 1;
    }
    found
}

pub(crate) fn parent_of(pid: u32) -> Option<u32> {
    Process::new(pid as i32).ok()?.stat().ok()?.ppid.try_into().ok().filter(|&parent| parent > 0)
}

pub(crate) fn unless_gone<T>(result: ProcResult<T>) -> ProcResult<Option<T>> {
    match result {
        Err(ProcError::NotFound(_)) => Ok(None),
        other => other.map(Some),
    }
}
