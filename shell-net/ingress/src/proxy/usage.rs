//! Whether a workload with an idle time-out is in use.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

#[derive(Default)]
pub(crate) struct TrafficUsage {
    open: AtomicUsize,
    ended: AtomicBool,
}

/// A request or a connection, for as long as it lasts.
pub(crate) struct Visit(Arc<TrafficUsage>);

impl TrafficUsage {
    pub fn visit(self: &Arc<Self>) -> Visit {
        self.open.fetch_add(1, Relaxed);
        Visit(self.clone())
    }

    /// Whether the workload has been used since the last call.
    pub fn take(&self) -> bool {
        (self.open.load(Relaxed) > 0) | self.ended.swap(false, Relaxed)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.ended.store(true, Relaxed);
        self.0.open.fetch_sub(1, Relaxed);
    }
}
