//! The parent of one exec's command, inside the tree. If the node goes first, it ends the command
//! with all that the command started. What a command leaves behind by itself stays with the tree.

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::ensure;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use super::{HANGUP_GRACE, Request};
use crate::keeper::init::kill_descendants;
use crate::os::channel::{Channel, ChildReport};
use crate::os::sys::{self, Signals};
use crate::setting::{Setting, StandardStreams};

/// Forks an attendant for one exec. The init that calls this waits for nothing.
pub(crate) fn attend(node: &Channel, setting: &Arc<Setting>) {
    let (init, kept) = (process::getpid(), Vec::from_iter(setting.files().chain([node.as_fd()])));
    let child = || run(node, setting, init).inspect_err(|cause| node.report_failure(cause)).is_ok();
    if let Err(error) = sys::fork(&kept, child) {
        node.report_failure(&anyhow::Error::new(error).context("cannot make a process"));
    }
}

fn run(node: &Channel, setting: &Arc<Setting>, init: Pid) -> anyhow::Result<()> {
    rustix::thread::set_name(super::ATTENDANT)?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let signals = Signals::block()?;
    // Without a namespace, nothing else would end the command if the init were killed.
    process::set_parent_process_death_signal(Some(Signal::HUP))?;
    ensure!(process::getppid() == Some(init), "the instance has ended");
    // A node that has given up waiting does not answer, and then nothing is run.
    node.report(&ChildReport::Ready)?;
    let (request, files) = Request::unpack(node.receive()?)?;
    let streams =
        StandardStreams { files, terminal: request.terminal.map(|terminal| terminal.kind) };
    let command = setting.spawn(&request.command, &[], streams, node)?;
    node.report(&ChildReport::Started).ok();

    if !await_end(node, setting, &signals, command) {
        kill_descendants(command);
    }
    Ok(())
}

/// Returns true if the command ended by itself, and the node has been told.
fn await_end(node: &Channel, setting: &Setting, signals: &Signals, command: Pid) -> bool {
    while let Some(signal) = signals.wait(Some(node.as_fd())) {
        if signal == Signal::HUP {
            return false;
        }
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == command {
                return node.report(&ChildReport::Ended(setting.exit(status))).is_ok();
            }
        }
    }
    hang_up(command).ok();
    false
}

fn hang_up(command: Pid) -> anyhow::Result<()> {
    let ended = process::pidfd_open(command, PidfdFlags::empty())?;
    process::kill_process_group(command, Signal::HUP)?;
    poll(&mut [PollFd::new(&ended, PollFlags::IN)], Some(&HANGUP_GRACE.try_into()?))?;
    Ok(())
}
