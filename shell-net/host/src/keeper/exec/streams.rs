//! The node's ends of an exec's pipes or pseudo-terminal. Neither direction waits for the other,
//! and a slow reader holds the writer back.

use std::io;
use std::os::fd::OwnedFd;

use anyhow::Context;
use bytes::Bytes;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{SpecialCodeIndex, Winsize, tcgetattr, tcsetwinsize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::{Receiver, Sender};
use tokio_util::sync::CancellationToken;

use super::sink::{unblocked, write};
use super::{CHUNK_BYTES, Input, Output, Size, Terminal};

/// The most that a pipe can be made to hold, by default. More than this after the command's end
/// comes from a process that the command left behind.
const MAX_UNREAD_BYTES: usize = 1 << 20;

type StreamEnd = AsyncFd<OwnedFd>;

pub(super) struct Streams {
    stdin: StreamEnd,
    stdout: StreamEnd,
    stderr: Option<StreamEnd>,
    /// The command's end of the terminal is kept open here, so that the terminal outlasts a moment
    /// in which no process has it.
    terminal: Option<OwnedFd>,
}

impl Streams {
    /// Returns the node's ends, and the command's standard input, output and error.
    pub fn open(terminal: Option<&Terminal>) -> anyhow::Result<(Self, [OwnedFd; 3])> {
        match terminal {
            Some(terminal) => Self::terminal(terminal.size).context("cannot make a terminal"),
            None => Self::pipes().context("cannot make a pipe"),
        }
    }

    /// Copies in both directions until `over`, and then passes on what the command had already
    /// written.
    pub async fn carry(
        self,
        inputs: Receiver<Input>,
        outputs: &Sender<Output>,
        over: &CancellationToken,
    ) {
        let stderr = async { read(self.stderr.as_ref()?, Output::Stderr, outputs, over).await };
        tokio::join!(
            over.run_until_cancelled(feed(self.stdin, self.terminal.as_ref(), inputs)),
            read(&self.stdout, Output::Stdout, outputs, over),
            stderr,
        );
    }

    fn pipes() -> io::Result<(Self, [OwnedFd; 3])> {
        let pipe = || pipe_with(PipeFlags::CLOEXEC);
        let (stdin, stdout, stderr) = (pipe()?, pipe()?, pipe()?);
        let ours = Self {
            stdin: unblocked(stdin.1)?,
            stdout: unblocked(stdout.0)?,
            stderr: Some(unblocked(stderr.0)?),
            terminal: None,
        };
        Ok((ours, [stdin.0, stdout.1, stderr.1]))
    }

    fn terminal(size: Size) -> io::Result<(Self, [OwnedFd; 3])> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags)?;
        pty::unlockpt(&master)?;
        let terminal = pty::ioctl_tiocgptpeer(&master, flags)?;
        resize(&terminal, size)?;
        let theirs = [terminal.try_clone()?, terminal.try_clone()?, terminal.try_clone()?];
        let (stdin, stdout) = (unblocked(master.try_clone()?)?, unblocked(master)?);
        Ok((Self { stdin, stdout, stderr: None, terminal: Some(terminal) }, theirs))
    }
}

fn resize(terminal: &OwnedFd, Size { rows, columns }: Size) -> io::Result<()> {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(tcsetwinsize(terminal, size)?)
}

/// Input that the command no longer takes is dropped.
async fn feed(stdin: StreamEnd, terminal: Option<&OwnedFd>, mut inputs: Receiver<Input>) {
    let (mut stdin, mut mid_line) = (Some(stdin), false);
    while let Some(input) = inputs.recv().await {
        match input {
            Input::Stdin(bytes) => {
                mid_line = bytes.last().map_or(mid_line, |&last| !matches!(last, b'\n' | b'\r'));
                write(stdin.as_ref(), &bytes).await;
            }
            Input::EndOfStdin => {
                // A terminal's input can be ended only by Ctrl-D. In the middle of a line it takes
                // two, since the first only ends the line.
                if let Some(Ok(modes)) = terminal.map(tcgetattr) {
                    let keys = [modes.special_codes[SpecialCodeIndex::VEOF]; 2];
                    write(stdin.as_ref(), &keys[usize::from(!mid_line)..]).await;
                }
                stdin = None;
            }
            Input::Resize(size) => _ = terminal.map(|terminal| resize(terminal, size)),
        }
    }
}

async fn read(
    end: &StreamEnd,
    wrap: fn(Bytes) -> Output,
    outputs: &Sender<Output>,
    over: &CancellationToken,
) -> Option<()> {
    let (mut buffer, mut allowed) = (vec![0; CHUNK_BYTES], MAX_UNREAD_BYTES);
    while allowed > 0 {
        let mut read = |file: &OwnedFd| Ok(rustix::io::read(file, &mut buffer[..])?);
        let count = tokio::select! {
            biased;
            () = over.cancelled() => None,
            count = end.async_io(Interest::READABLE, &mut read) => Some(count),
        };
        let after_the_end = || read(end.get_ref()).inspect(|&n| allowed -= n.min(allowed));
        let count = count.unwrap_or_else(after_the_end).ok().filter(|&count| count > 0)?;
        outputs.send(wrap(Bytes::copy_from_slice(&buffer[..count]))).await.ok()?;
    }
    Some(())
}
