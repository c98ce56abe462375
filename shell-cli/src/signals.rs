//! The signals that stop a command which would otherwise run for ever.

use procfs::process::Process;
use tokio::signal::unix::{SignalKind, signal};

pub(crate) fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // `nohup` has it ignored, and a handler would undo that. It is the first of the mask.
    let is_ignored = Process::myself()?.status()?.sigign & 1 != 0;
    let mut hangup = (!is_ignored).then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            Some(()) = async { hangup.as_mut()?.recv().await } => {}
        }
    })
}
