//! A script that starts the real server dies of the stop signal, and does not pass it on. In a
//! container all else dies with it, and an adopted one's children go to a stranger. So such a *wrapper*
//! is held still, while the programs beneath it get the signal and their time.

use std::os::fd::OwnedFd;

use berth_core::model::Found;
use procfs::process::Process;
use rustix::process::{Pid, Signal, pidfd_send_signal};

use crate::os::process::{children, identify, open_pidfd};
use crate::os::sys;

/// The wrappers that are held. Dropping this lets them go on.
#[derive(Default)]
pub(super) struct Wrappers(Vec<OwnedFd>);

impl Wrappers {
    /// Returns once the programs that this process wraps have ended, and at once if it wraps none.
    /// It is for the caller to signal the process itself.
    pub async fn stop_wrapped(pid: Pid, signal: i32) -> Self {
        let (mut held, mut stopping) = (Self::default(), Vec::new());
        let Some(signal) = Signal::from_named_raw(signal) else { return held };
        let top = identify(pid.as_raw_pid() as u32).ok().flatten();
        let mut next = Vec::from_iter(top.clone());
        while let Some(found) = next.pop() {
            let (&Found::Process { pid, .. }, Ok(Some(pidfd))) = (&found, open_pidfd(&found))
            else {
                continue;
            };
            let wraps = !heeds(pid, signal) && !children(pid).is_empty();
            let is_held = wraps && pidfd_send_signal(&pidfd, Signal::STOP).is_ok();
            let is_signalled = top != Some(found) && pidfd_send_signal(&pidfd, signal).is_ok();
            if is_held {
                next.extend(children(pid));
                held.0.push(pidfd);
            } else if is_signalled {
                stopping.extend(sys::watch_file(pidfd));
            }
        }
        for pidfd in stopping {
            drop(pidfd.readable().await);
        }
        held
    }
}

impl Drop for Wrappers {
    fn drop(&mut self) {
        self.0.iter().for_each(|pidfd| _ = pidfd_send_signal(pidfd, Signal::CONT));
    }
}

/// Whether the process catches, blocks or ignores the signal.
fn heeds(pid: u32, signal: Signal) -> bool {
    let status = Process::new(pid as i32).and_then(|process| process.status());
    status.is_ok_and(|it| (it.sigcgt | it.sigblk | it.sigign) >> (signal.as_raw() - 1) & 1 == 1)
}
