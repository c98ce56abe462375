//! Where the node's own log goes. A thread writes it, so a reader that has stopped costs lines, and
//! never the lease.

use std::sync::OnceLock;

use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder, WorkerGuard};

const MAX_WAITING_LINES: usize = 4096;

static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();

/// Dropping this gives the waiting lines a moment to be written.
pub struct Flush(Option<WorkerGuard>);

pub fn to_standard_error() -> (NonBlocking, Flush) {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(MAX_WAITING_LINES);
    let (writer, guard) = builder.finish(std::io::stderr());
    DROPPED.set(writer.error_counter()).ok();
    (writer, Flush(Some(guard)))
}

pub fn dropped_lines() -> u64 {
    DROPPED.get().map_or(0, |count| count.dropped_lines() as u64)
}

impl Drop for Flush {
    fn drop(&mut self) {
        // With a full queue the guard would complain on standard output, which may be the same pipe.
        self.0.take_if(|_| dropped_lines() > 0).into_iter().for_each(std::mem::forget);
    }
}
