//! One `berth exec` in a container. To the node it looks like the attendant of a process: it takes
//! the same pipes or terminal, and copies between those and the engine.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::Context;
use bollard::query_parameters::ResizeExecOptions;
use rustix::process::Signal;
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::time::{sleep, timeout};

use super::inside::{EngineInput, Inside, pump};
use crate::keeper::exec::{CHUNK_BYTES, HANGUP_GRACE, Request, Sink, unblocked};
use crate::os::channel::{Channel, ChildReport};
use crate::os::sys;

const RESIZE_POLL: Duration = Duration::from_millis(100);

pub(super) async fn attend(node: Channel, inside: &Inside) {
    let unblocked = rustix::io::ioctl_fionbio(&node, true).is_ok();
    let Some(node) = sys::watch_channel(node).ok().filter(|_| unblocked) else { return };
    if let Err(cause) = run(&node, inside).await {
        node.get_ref().report_failure(&cause);
    }
}

async fn run(node: &AsyncFd<Channel>, inside: &Inside) -> anyhow::Result<()> {
    let hear = async || node.async_io(Interest::READABLE, Channel::receive).await;
    node.get_ref().report(&ChildReport::Ready)?;
    let (request, [stdin, stdout, stderr]) = Request::unpack(hear().await?)?;
    let Request { command: words, terminal, .. } = request;
    if terminal.is_some() {
        // The container has a terminal of its own, which echoes and makes signals.
        let mut modes = tcgetattr(&stdin)?;
        modes.make_raw();
        tcsetattr(&stdin, OptionalActions::Now, &modes)?;
    }
    let env = Vec::from_iter(terminal.iter().map(|it| ("TERM".to_owned(), it.kind.clone())));
    let begun = inside.begin(&words, &env, true, terminal.map(|it| it.size)).await?;
    let (command, input, output) = begun.context("the instance has ended")?;
    node.get_ref().report(&ChildReport::Started)?;

    let end = async {
        pump(output, &[&stdout, &stderr].map(Sink::new)).await;
        command.exit().await
    };
    let serve = async {
        _ = tokio::join!(feed(&stdin, input), follow_size(&stdin, inside, &command.id));
        std::future::pending().await
    };
    tokio::select! {
        exit = end => node.get_ref().report(&ChildReport::Ended(exit))?,
        () = serve => {}
        _ = hear() => {
            command.signal_group(Signal::HUP);
            timeout(HANGUP_GRACE, command.ended()).await.ok();
        }
    }
    Ok(())
}

async fn feed(stdin: &OwnedFd, mut input: EngineInput) -> std::io::Result<()> {
    let (stdin, mut buffer) = (unblocked(stdin.try_clone()?)?, vec![0; CHUNK_BYTES]);
    loop {
        let read = |file: &OwnedFd| Ok(rustix::io::read(file, &mut buffer[..])?);
        match stdin.async_io(Interest::READABLE, read).await? {
            0 => return input.shutdown().await,
            count => input.write_all(&buffer[..count]).await?,
        }
    }
}

/// Polls the terminal's size and passes it on. The terminal controls no process here, so no signal
/// tells of a new size.
async fn follow_size(terminal: &OwnedFd, inside: &Inside, exec: &str) {
    let mut told = None;
    while let Ok(size) = tcgetwinsize(terminal) {
        let (h, w) = (size.ws_row.into(), size.ws_col.into());
        if told != Some((h, w))
            && inside.engine.api.resize_exec(exec, ResizeExecOptions { h, w }).await.is_ok()
        {
            told = Some((h, w));
        }
        sleep(RESIZE_POLL).await;
    }
}
