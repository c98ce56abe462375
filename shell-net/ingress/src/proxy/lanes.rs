//! The threads that serve connections. A connection stays on one, and so do those that it makes to
//! backends: a request that passes between threads spends much of its time on waking them.
//!
//! They leave one core to the node, so that no load on them delays a lease's renewal. A low priority
//! would do that too, but each backend that a lane wakes would then interrupt it.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

const MAX_LANES: usize = 16;

static CORES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
pub(super) static COUNT: LazyLock<usize> = LazyLock::new(|| (*CORES - 1).clamp(1, MAX_LANES));

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

pub(crate) struct Lanes {
    all: Vec<Handle>,
    next: AtomicUsize,
}

/// Returns the number of the lane that the caller runs on.
pub(super) fn current() -> usize {
    CURRENT.get()
}

impl Lanes {
    pub fn start(stop: &CancellationToken) -> io::Result<Self> {
        let start = |number| {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let (handle, stop) = (runtime.handle().clone(), stop.clone());
            thread::Builder::new().name("berth-proxy".into()).spawn(move || {
                if *CORES == 1 {
                    yield_to_the_node();
                }
                CURRENT.set(number);
                runtime.block_on(stop.cancelled());
            })?;
            Ok(handle)
        };
        let all = (0..*COUNT).map(start).collect::<io::Result<_>>()?;
        Ok(Self { all, next: AtomicUsize::new(0) })
    }

    /// Returns each lane in turn.
    pub fn next(&self) -> &Handle {
        &self.all[self.next.fetch_add(1, Relaxed) % self.all.len()]
    }
}

const NICENESS: i32 = 5;

/// Lowers the calling thread's priority. On Linux each thread has a niceness of its own.
pub(crate) fn yield_to_the_node() {
    rustix::process::nice(NICENESS).ok();
}
