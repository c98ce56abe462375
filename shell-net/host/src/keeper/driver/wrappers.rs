//! A script that starts the real server dies of the stop signal, and does not pass it on. In a
//! container all else dies with it, and an adopted one's children go to a stranger. So such a *wrapper*
//! is held still, while the programs beneath it get the signal and their time.

use std::os::fd::OwnedFd;
use std::time::Duration;

use berth_core::model::Found;
use futures_util::future::join_all;
use procfs::process::{FDTarget, Process};
use rustix::process::{Pid, Signal, pidfd_send_signal};
use tokio::time::timeout;

use crate::os::process::{children, identify, open_pidfd};
use crate::os::sys;

const SHELLS: [&str; 4] = ["bash", "busybox", "dash", "sh"];
/// The reader of a pipe has this long to end by itself once its writer has.
const DRAIN_TIME: Duration = Duration::from_secs(1);

/// The wrappers that are held. Dropping this lets them go on.
#[derive(Default)]
pub(super) struct Wrappers(Vec<OwnedFd>);

impl Wrappers {
    /// Returns once the programs that this process wraps have ended, and at once if it wraps none.
    /// It is for the caller to signal the process itself.
    pub async fn stop_wrapped(pid: Pid, signal: i32) -> Self {
        let (mut held, mut programs) = (Self::default(), Vec::new());
        let Some(signal) = Signal::from_named_raw(signal) else { return held };
        let top = identify(pid.as_raw_pid() as u32).ok().flatten();
        let mut next = Vec::from_iter(top.clone());
        while let Some(found) = next.pop() {
            let (&Found::Process { pid, .. }, Ok(Some(pidfd))) = (&found, open_pidfd(&found))
            else {
                continue;
            };
            let (wraps, is_top) =
                (!heeds(pid, signal) && !children(pid).is_empty(), top == Some(found));
            if wraps && pidfd_send_signal(&pidfd, Signal::STOP).is_ok() {
                if !is_top {
                    pidfd_send_signal(&pidfd, signal).ok();
                }
                next.extend(children(pid));
                held.0.push(pidfd);
            } else if !is_top {
                programs.extend(sys::watch_file(pidfd).map(|pidfd| (reads_a_pipe(pid), pidfd)));
            }
        }
        // What a server writes while it stops must still have a reader, and time to pass through it.
        let (readers, writers): (Vec<_>, Vec<_>) = programs.into_iter().partition(|it| it.0);
        for (programs, pause) in [(&writers, false), (&readers, !writers.is_empty())] {
            let each = || programs.iter().map(|(_, pidfd)| pidfd);
            if pause {
                timeout(DRAIN_TIME, join_all(each().map(|it| it.readable()))).await.ok();
            }
            for pidfd in
                Vec::from_iter(each().filter(|pidfd| pidfd_send_signal(pidfd, signal).is_ok()))
            {
                drop(pidfd.readable().await);
            }
        }
        held
    }
}

impl Drop for Wrappers {
    fn drop(&mut self) {
        self.0.iter().for_each(|pidfd| _ = pidfd_send_signal(pidfd, Signal::CONT));
    }
}

/// Whether the process acts on the signal. A shell catches the terminal's signals by itself, and then
/// leaves them to its command, which a terminal would have signalled too.
fn heeds(pid: u32, signal: Signal) -> bool {
    let Ok(process) = Process::new(pid as i32) else { return false };
    let is_shell = || process.exe().is_ok_and(|path| SHELLS.iter().any(|it| path.ends_with(it)));
    process.status().is_ok_and(|it| (it.sigcgt | it.sigblk) >> (signal.as_raw() - 1) & 1 == 1)
        && !([Signal::INT, Signal::QUIT].contains(&signal) && is_shell())
}

fn reads_a_pipe(pid: u32) -> bool {
    let input = Process::new(pid as i32).and_then(|process| process.fd_from_fd(0));
    input.is_ok_and(|input| matches!(input.target, FDTarget::Pipe(_)))
}
