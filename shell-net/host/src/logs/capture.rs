//! The keeper's thread that reads every instance's pipes and stamps their lines. Nothing that the
//! deadline loop calls here waits for the disk.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SendError, Sender, SyncSender, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use berth_base::clock;
use berth_core::model::Name;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::files::{LineHead, LogSource};
use super::writer::LogWriter;
use super::{MAX_LINE_BYTES, RETENTION, Stream};

const READ_BYTES: usize = 32 << 10;
/// How long a line may be without its end before it is shown.
const UNFINISHED_DELAY: Duration = Duration::from_millis(500);
const EVENTS_AT_ONCE: usize = 64;
/// How long a keeper that is quitting waits for the last lines to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The deadline loop waits this long for the thread, so it must be less than the delay of the
/// self-kill timer.
const GIVE_UP_TIMEOUT: Duration = Duration::from_millis(50);

pub(crate) struct Capture {
    pipes: Sender<Arrival>,
    bell: Arc<OwnedFd>,
    /// This channel closes when the thread ends.
    running: Receiver<()>,
}

enum Arrival {
    Pipe(Pipe),
    GiveUp(SyncSender<HashMap<u64, Pipe>>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pipe {
    source: LogSource,
    resource: Option<Name>,
    stream: Stream,
    #[serde(with = "crate::os::sys::carried")]
    file: File,
    /// The start of a line whose end has not come.
    partial: Vec<u8>,
    /// When `partial` is to be written as it is, unless its end has come by then.
    #[serde(skip)]
    show_at: Option<Instant>,
    /// How often this line has been written so. Each wait is twice the last, so that a line of dots
    /// does not fill the log.
    #[serde(skip)]
    shown: u32,
}

impl Capture {
    /// Starts the thread. `open` has the pipes that were given up before an exec.
    pub fn start(node_dir: PathBuf, open: Vec<Pipe>) -> io::Result<Self> {
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (pipes, arrivals) = mpsc::channel();
        let sources = open.iter().map(|pipe| pipe.source.clone()).collect();
        open.into_iter().for_each(|pipe| _ = pipes.send(Arrival::Pipe(pipe)));
        let (alive, running) = mpsc::channel();
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        watch(&poller, &*bell)?;
        let their_bell = bell.clone();
        thread::Builder::new().name("logs".into()).spawn(move || {
            let _alive = alive;
            pump(&poller, &their_bell, &arrivals, LogWriter::new(node_dir, RETENTION, &sources));
        })?;
        Ok(Self { pipes, bell, running })
    }

    /// Makes a pipe, and returns the end to write to. The pipe is read until every copy of that end
    /// is closed.
    pub fn pipe(
        &self,
        source: &LogSource,
        resource: Option<Name>,
        stream: Stream,
    ) -> io::Result<OwnedFd> {
        let (reader, writer) = io::pipe()?;
        let file = OwnedFd::from(reader).into();
        let pipe = Pipe {
            source: source.clone(),
            resource,
            stream,
            file,
            partial: Vec::new(),
            show_at: None,
            shown: 0,
        };
        self.pipes
            .send(Arrival::Pipe(pipe))
            .map_err(|_| io::Error::other("log capture has stopped"))?;
        ring(&self.bell);
        Ok(writer.into())
    }

    /// Ends the thread and returns its pipes. If the thread does not answer in time, this returns
    /// `None` and the thread carries on.
    pub fn give_up(&self) -> Option<Vec<Pipe>> {
        let (reply, pipes) = mpsc::sync_channel(0);
        self.pipes.send(Arrival::GiveUp(reply)).ok()?;
        ring(&self.bell);
        Some(pipes.recv_timeout(GIVE_UP_TIMEOUT).ok()?.into_values().collect())
    }

    pub fn finish(self) {
        drop(self.pipes);
        ring(&self.bell);
        self.running.recv_timeout(FLUSH_TIMEOUT).ok();
    }
}

fn ring(bell: &OwnedFd) {
    rustix::io::write(bell, &1u64.to_ne_bytes()).expect("an eventfd counts to 2^64");
}

fn watch(poller: &OwnedFd, fd: &(impl AsRawFd + std::os::fd::AsFd)) -> io::Result<()> {
    Ok(epoll::add(poller, fd, EventData::new_u64(fd.as_raw_fd() as u64), EventFlags::IN)?)
}

fn pump(poller: &OwnedFd, bell: &OwnedFd, arrivals: &Receiver<Arrival>, mut writer: LogWriter) {
    let (mut pipes, mut next_show) = (HashMap::<u64, Pipe>::new(), None::<Instant>);
    let mut events = Vec::with_capacity(EVENTS_AT_ONCE);
    let (mut buffer, mut records) = (vec![0; READ_BYTES], Vec::new());
    loop {
        rustix::io::read(bell, &mut [0; 8]).ok();
        match arrivals.try_recv() {
            Ok(Arrival::GiveUp(reply)) => {
                let Err(SendError(unwanted)) = reply.send(pipes) else { return };
                pipes = unwanted;
                continue;
            }
            Ok(Arrival::Pipe(pipe)) => {
                if watch(poller, &pipe.file).is_ok() {
                    writer.retain(&pipe.source);
                    pipes.insert(pipe.file.as_raw_fd() as u64, pipe);
                }
                continue;
            }
            Err(TryRecvError::Disconnected) if pipes.is_empty() => return,
            Err(_) => {}
        }
        let now = Instant::now();
        if next_show.is_some_and(|at| at <= now) {
            for pipe in pipes.values_mut() {
                if pipe.show_at.take_if(|at| *at <= now).is_some() {
                    pipe.shown += 1;
                    records.clear();
                    pipe.head(true).encode(&pipe.partial, &mut records);
                    writer.append(&pipe.source, &records);
                }
            }
            next_show = pipes.values().filter_map(|pipe| pipe.show_at).min();
        }
        let wait = next_show.and_then(|at| at.saturating_duration_since(now).try_into().ok());
        match epoll::wait(poller, spare_capacity(&mut events), wait.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => panic!("cannot wait for output: {error}"),
        }
        for key in events.drain(..).map(|event| event.data.u64()) {
            let Some(pipe) = pipes.get_mut(&key) else { continue };
            let count = pipe.file.read(&mut buffer).unwrap_or(0);
            records.clear();
            pipe.take(&buffer[..count], &mut records);
            writer.append(&pipe.source, &records);
            next_show = next_show.into_iter().chain(pipe.show_at).min();
            if count == 0 {
                epoll::delete(poller, &pipe.file).ok();
                writer.release(pipes.remove(&key).expect("it was just read").source);
            }
        }
    }
}

impl Pipe {
    /// Turns what was read into stamped lines. Empty `bytes` mean the end of the pipe, which also
    /// ends the last line.
    fn take(&mut self, bytes: &[u8], records: &mut Vec<u8>) {
        let head = self.head(false);
        let joined = [&self.partial, bytes].concat();
        let mut rest = &joined[..];
        while let Some((line, after)) = split_line(rest) {
            head.encode(line, records);
            rest = after;
        }
        if bytes.is_empty() && !rest.is_empty() {
            head.encode(rest, records);
        }
        let is_same_line = rest.len() == joined.len();
        let show_at = self.show_at.filter(|_| is_same_line);
        self.shown = if is_same_line { self.shown } else { 0 };
        let delay = UNFINISHED_DELAY * (1 << self.shown.min(8));
        self.show_at = (!rest.is_empty()).then(|| show_at.unwrap_or(Instant::now() + delay));
        self.partial = rest.to_vec();
    }

    fn head(&self, is_unfinished: bool) -> LineHead<'_> {
        let resource = self.resource.as_ref().map(Name::as_str);
        LineHead { time: clock::now().wall, stream: self.stream, resource, is_unfinished }
    }
}

/// Splits off the first line, or returns `None` if the line may still grow.
fn split_line(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    if let Some(end) = bytes.iter().take(MAX_LINE_BYTES + 1).position(|&byte| byte == b'\n') {
        let line = &bytes[..end];
        return Some((line.strip_suffix(b"\r").unwrap_or(line), &bytes[end + 1..]));
    }
    bytes.get(MAX_LINE_BYTES)?;
    let starts_character = |&at: &usize| bytes[at] & 0xc0 != 0x80;
    let end = (MAX_LINE_BYTES - 3..=MAX_LINE_BYTES).rfind(starts_character);
    Some(bytes.split_at(end.unwrap_or(MAX_LINE_BYTES)))
}
