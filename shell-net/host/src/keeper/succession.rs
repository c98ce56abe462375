//! The keeper's upgrade. It execs the binary of a node that asks, and so stays the same process, the
//! parent of the same inits. What it knows goes in a memory file, and its open files stay open.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use berth_core::format::Format;
use berth_core::keeper::Keeper;
use berth_core::model::Instant;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Signal};
use rustix::time::{
    TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use serde::{Deserialize, Serialize};

use super::home::Home;
use super::watchdog::Watchdog;
use super::{once_at, trees};
use crate::os::channel::{pack, unpack};
use crate::os::sys;

const VARIABLE: &str = "BERTH_KEEPER_ESTATE";
const THIS_BINARY: &str = "/proc/self/exe";

#[derive(Serialize, Deserialize)]
pub(super) struct Estate {
    pub keeper: Keeper,
    pub trees: trees::TreesEstate,
    pub watchdog: Option<Watchdog>,
    pub home: Home,
    pub sentry: Sentry,
}

/// A process that stands in for the self-kill timer, which an exec deletes, until this is dropped.
#[derive(Serialize, Deserialize)]
pub(super) struct Sentry(#[serde(with = "sys::carried")] OwnedFd);

/// Another binary, which reads this one's [`Estate`].
pub(super) struct Heir(File);

impl Format for Estate {
    const NAME: &'static str = "state of a keeper";
    const VERSION: u8 = 1;
}

impl Estate {
    /// Returns what this process left itself before its exec, or `None` if it was not a keeper
    /// then.
    pub fn inherit() -> anyhow::Result<Option<Self>> {
        let Ok(number) = std::env::var(VARIABLE) else { return Ok(None) };
        Ok(Some(Self::decode(&unpack(sys::carried::claim(number.parse()?)?)?)?))
    }

    /// Execs the heir, or failing that this binary again. It returns only if neither can be run.
    pub fn leave_to(&self, Heir(heir): &Heir) -> anyhow::Result<()> {
        let estate = pack(&self.encode())?;
        let number = sys::carried::keep_open(estate.as_fd())?;
        let run = |binary: &str| {
            let arguments = std::env::args_os().skip(1);
            Command::new(binary)
                .arg0("berth")
                .args(arguments)
                .env(VARIABLE, number.to_string())
                .exec()
        };
        run(&format!("/proc/self/fd/{}", heir.as_raw_fd()));
        Err(run(THIS_BINARY).into())
    }
}

impl Heir {
    /// Opens this binary, as a node offers it, with the versions of [`Estate`] that it reads.
    pub fn offer() -> io::Result<(File, Vec<u8>)> {
        Ok((File::open(THIS_BINARY)?, vec![Estate::VERSION]))
    }

    pub fn accept(binary: OwnedFd, reads: &[u8]) -> Option<Self> {
        let binary = File::from(binary);
        let [new, own] = [binary.metadata().ok()?, fs::metadata(THIS_BINARY).ok()?];
        let differs = (new.dev(), new.ino()) != (own.dev(), own.ino());
        (differs && reads.contains(&Estate::VERSION)).then_some(Self(binary))
    }
}

impl Sentry {
    pub fn post(kill_at: Option<Instant>) -> io::Result<Self> {
        let ((relieved, relief), keeper) = (io::pipe()?, process::getpid());
        let timer = timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?;
        timerfd_settime(&timer, TimerfdTimerFlags::ABSTIME, &once_at(kill_at))?;
        let files = [relieved.as_fd(), timer.as_fd()];
        sys::fork(&files, || {
            let mut files = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN));
            while poll(&mut files, None).is_err() {}
            !files[0].revents().is_empty() || process::kill_process(keeper, Signal::KILL).is_ok()
        })?;
        Ok(Self(relief.into()))
    }
}
