//! The keeper's upgrade. It execs the binary of a node that asks, and so stays the same process, the
//! parent of the same inits. What it knows goes in a memory file, and its open files stay open.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use berth_core::format::{Format, Level};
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

/// Another binary, which the keeper is to become.
pub(super) struct Heir {
    binary: File,
    /// The newest that both binaries know.
    pub level: Level,
}

impl Format for Estate {
    const NAME: &'static str = "state of a keeper";
}

impl Estate {
    /// Returns what this process left itself before its exec, or `None` if it was not a keeper
    /// then.
    pub fn inherit() -> anyhow::Result<Option<Self>> {
        let Ok(number) = std::env::var(VARIABLE) else { return Ok(None) };
        Self::read(sys::carried::claim(number.parse()?)?).map(Some)
    }

    fn read(file: OwnedFd) -> anyhow::Result<Self> {
        Ok(Self::decode(&unpack(file)?)?)
    }

    /// Execs the heir, or failing that this binary again. It returns only if neither can be run.
    pub fn leave_to(&self, heir: &Heir) -> anyhow::Result<()> {
        let (level, bytes) = self.encode_oldest();
        let estate = pack(&bytes)?;
        let number = sys::carried::keep_open(estate.as_fd())?;
        let run = |binary: &str| {
            let arguments = std::env::args_os().skip(1);
            Command::new(binary)
                .arg0("berth")
                .args(arguments)
                .env(VARIABLE, number.to_string())
                .exec()
        };
        // An heir that could not read the estate would end, and every instance with it.
        if level <= heir.level {
            run(&format!("/proc/self/fd/{}", heir.binary.as_raw_fd()));
        }
        Err(run(THIS_BINARY).into())
    }
}

impl Heir {
    /// Opens this binary, as a node offers it, with the levels that it reads.
    pub fn offer() -> io::Result<(File, Vec<u8>)> {
        Ok((File::open(THIS_BINARY)?, Level::ALL.map(|level| level as u8).into()))
    }

    pub fn accept(binary: OwnedFd, reads: &[u8]) -> Option<Self> {
        let binary = File::from(binary);
        let [new, own] = [binary.metadata().ok()?, fs::metadata(THIS_BINARY).ok()?];
        let differs = (new.dev(), new.ino()) != (own.dev(), own.ino());
        let level = Level::ALL.into_iter().rfind(|&level| reads.contains(&(level as u8)))?;
        differs.then_some(Self { binary, level })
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

#[cfg(test)]
mod tests {
    use std::os::fd::IntoRawFd;

    use berth_core::format::fixtures;

    use super::*;

    /// The fixtures' open files have these numbers.
    const FILES: std::ops::Range<i32> = 700..764;

    #[test]
    fn a_hand_over_extends_its_released_format() {
        let close_the_rest = || FILES.for_each(|number| drop(sys::carried::claim(number)));
        let open_all = || {
            close_the_rest();
            for number in FILES {
                let file =
                    rustix::io::fcntl_dupfd_cloexec(File::open("/dev/null").unwrap(), number);
                let file = file.unwrap();
                assert_eq!(sys::carried::keep_open(file.as_fd()).unwrap(), number);
                _ = file.into_raw_fd();
            }
        };
        for bytes in fixtures::values(Estate::NAME) {
            fixtures::check_value::<Estate>(&bytes, open_all);
        }
        close_the_rest();
    }

    #[test]
    fn a_hand_over_of_a_later_release_is_refused_by_name() {
        for (later, cause) in [([3, 0], "format version 3"), ([2, 99], "a variant of Estate")] {
            let refusal = Estate::read(pack(&later).unwrap().into()).err().unwrap().to_string();
            assert!(refusal.contains("state of a keeper") && refusal.contains(cause), "{refusal}");
        }
    }

    #[test]
    fn an_heir_is_accepted_at_the_newest_level_that_both_know() {
        let level =
            |reads| Heir::accept(tempfile::tempfile().unwrap().into(), reads).map(|it| it.level);
        assert_eq!(
            [&[1][..], &[1, 2, 3], &[3]].map(level),
            [Some(Level::One), Some(Level::Two), None]
        );
    }
}
