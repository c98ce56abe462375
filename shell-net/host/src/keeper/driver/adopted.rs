//! A process that a backfill found. It is not the keeper's child, so its output and its exit code are
//! out of reach, and its own children are known only by looking.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::Context;
use berth_core::model::{Exit, Found};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, pidfd_send_signal};
use tokio::io::unix::AsyncFd;
use tokio::time::timeout;

use super::Driver;
use super::wrappers::Wrappers;
use crate::os::channel::Channel;
use crate::os::process::{descendants, identify, open_pidfd};
use crate::os::sys;

const LOOK_INTERVAL: Duration = Duration::from_secs(2);
const KILL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Adopted<'a> {
    found: &'a Found,
    pid: u32,
    stop_signal: i32,
    pidfd: OnceCell<AsyncFd<OwnedFd>>,
    /// The descendants that the process has been seen to have. They are killed with it.
    family: RefCell<BTreeSet<Found>>,
}

impl<'a> Adopted<'a> {
    pub fn new(found: &'a Found, pid: u32, stop_signal: i32) -> Self {
        Self { found, pid, stop_signal, pidfd: OnceCell::new(), family: RefCell::default() }
    }

    fn look(&self) {
        let is_there = |one: &Found| matches!(*one, Found::Process { pid, .. } if identify(pid).is_ok_and(|now| now.as_ref() == Some(one)));
        let (children, mut family) = (descendants(self.pid), self.family.borrow_mut());
        family.retain(is_there);
        if is_there(self.found) {
            family.extend(children);
        }
    }
}

impl Driver for Adopted<'_> {
    async fn is_there(&self) -> anyhow::Result<bool> {
        let pidfd = open_pidfd(self.found)?.map(sys::watch_file).transpose()?;
        Ok(pidfd.is_some_and(|pidfd| self.pidfd.set(pidfd).is_ok()))
    }

    async fn start(&self) -> anyhow::Result<Option<u32>> {
        Ok(Some(self.pid))
    }

    async fn watch(&self) -> Exit {
        let pidfd = self.pidfd.get().expect("it was there");
        loop {
            self.look();
            if timeout(LOOK_INTERVAL, pidfd.readable()).await.is_ok() {
                return Exit::Vanished(format!("the adopted process {} has ended", self.pid));
            }
        }
    }

    async fn signal(&self) -> bool {
        self.look();
        let still_there = open_pidfd(self.found).ok().flatten().and(Pid::from_raw(self.pid as i32));
        let Some(pid) = still_there else { return false };
        let _wrappers = Wrappers::stop_wrapped(pid, self.stop_signal).await;
        let signal = Signal::from_named_raw(self.stop_signal).unwrap_or(Signal::TERM);
        self.pidfd.get().is_some_and(|pidfd| pidfd_send_signal(pidfd, signal).is_ok())
    }

    async fn exec(&self, node: Channel) {
        node.report_failure(&anyhow::anyhow!(
            "an adopted process takes no command until it is restarted"
        ));
    }

    async fn stop(&self) -> anyhow::Result<()> {
        self.look();
        let mut dying = Vec::new();
        for one in [self.found].into_iter().chain(&self.family.take()) {
            let Some(pidfd) = open_pidfd(one)? else { continue };
            match pidfd_send_signal(&pidfd, Signal::KILL) {
                Ok(()) | Err(Errno::SRCH) => dying.push(sys::watch_file(pidfd)?),
                Err(error) => return Err(error).context("cannot kill the adopted process"),
            }
        }
        for pidfd in dying {
            drop(
                timeout(KILL_TIMEOUT, pidfd.readable())
                    .await
                    .context("the adopted process outlives SIGKILL")??,
            );
        }
        Ok(())
    }
}
