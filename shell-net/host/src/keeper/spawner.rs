//! The process that clones inits, so that the keeper never waits for a clone. It has one thread and
//! its memory hardly changes, so an init needs no exec and shares almost every page with it.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit, Signal};

use super::init;
use crate::os::channel::Channel;
use crate::os::isolation::{IdMaps, Isolation};
use crate::os::sys;

pub(super) struct Spawner {
    dir: PathBuf,
    /// The limit on open files that the node was started with, and that workloads get.
    pub file_limit: Rlimit,
    channel: Channel,
    /// The inits' ends of the channels that the spawner has yet to take. Dropping one tells the
    /// keeper that its init did not start.
    waiting: VecDeque<(Isolation, Channel)>,
}

impl Spawner {
    /// Call this and `flush` on the main thread, which becomes the parent of every init.
    pub fn start(dir: &Path, file_limit: Rlimit) -> io::Result<Self> {
        let dir = std::path::absolute(dir)?;
        let channel = fork(&dir, file_limit)?;
        Ok(Self { dir, file_limit, channel, waiting: VecDeque::new() })
    }

    /// Returns the channel on which the new init will report.
    pub fn request(&mut self, isolation: Isolation) -> io::Result<Channel> {
        let (ours, theirs) = Channel::pair()?;
        self.waiting.push_back((isolation, theirs));
        self.flush();
        Ok(ours)
    }

    /// Returns the spawner's socket while requests wait. Call `flush` when it can be written to.
    pub fn busy(&self) -> Option<BorrowedFd<'_>> {
        (!self.waiting.is_empty()).then(|| self.channel.as_fd())
    }

    pub fn flush(&mut self) {
        while let Some((isolation, next)) = self.waiting.pop_front() {
            let ask = |spawner: &Channel| {
                spawner.send(<&str>::from(isolation).as_bytes(), &[next.as_fd()])
            };
            match ask(&self.channel).map_err(|error| error.kind()) {
                Err(io::ErrorKind::WouldBlock) => {
                    return self.waiting.push_front((isolation, next));
                }
                Err(io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
                    if let Ok(channel) = fork(&self.dir, self.file_limit) {
                        ask(&channel).ok();
                        self.channel = channel;
                    }
                }
                Ok(()) | Err(_) => {}
            }
        }
    }
}

fn fork(dir: &Path, file_limit: Rlimit) -> io::Result<Channel> {
    let (ours, theirs) = Channel::pair()?;
    sys::fork(&[theirs.as_fd()], || serve(&theirs, dir, file_limit).is_ok())?;
    Ok(ours)
}

/// Runs the spawner's process. It ends with an error when the keeper is gone.
fn serve(requests: &Channel, dir: &Path, file_limit: Rlimit) -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(c"berth-spawner")?;
    rustix::process::setrlimit(Resource::Nofile, file_limit)?;
    let maps = IdMaps::new();
    loop {
        let request = requests.receive()?;
        let isolation = String::from_utf8_lossy(&request.bytes).parse::<Isolation>();
        let isolation = isolation.map_err(io::Error::other)?;
        for channel in request.files.into_iter().map(Channel) {
            let cloned = sys::clone(isolation.clone_flags() | libc::CLONE_PARENT, || {
                // An init that held `requests` open would hide the spawner's death from the keeper.
                sys::close_files(&[channel.as_fd()]).is_ok()
                    && init::run(&channel, dir, isolation, &maps)
            });
            if let Err(error) = cloned {
                channel.report_failure(&anyhow::Error::new(error).context("cannot make a process"));
            }
        }
    }
}
