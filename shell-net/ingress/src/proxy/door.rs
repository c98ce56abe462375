//! One routed port of a workload, from one table to the next: where it leads now, what is open
//! through it, and who waits at it for an instance.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use berth_core::edge::{Room, Share};
use berth_core::model::FullName;
use berth_core::state::routing::Rest;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use super::routes::Route;
use crate::metrics::Meter;

pub(crate) struct Door {
    pub workload: FullName,
    pub meter: Meter,
    route: watch::Sender<Arc<Route>>,
    room: Arc<Room>,
    share: Share,
    /// A visit has ended since the last look.
    was_used: AtomicBool,
    knocked: Arc<Notify>,
}

/// A request, a connection or a UDP client, for as long as it lasts.
pub(crate) struct Visit(pub Arc<Door>);

impl Door {
    pub fn new(workload: FullName, meter: Meter, room: Arc<Room>, knocked: Arc<Notify>) -> Self {
        let (route, share, was_used) = Default::default();
        Self { workload, meter, route, room, share, was_used, knocked }
    }

    pub fn lead_to(&self, route: Route) {
        self.route.send_replace(Arc::new(route));
    }

    pub fn close(&self) {
        self.lead_to(Route::default());
        self.meter.retire();
    }

    pub fn route(&self) -> Arc<Route> {
        self.route.borrow().clone()
    }

    /// Returns `None` if the route has had its share of the proxy.
    pub fn visit(self: Arc<Self>) -> Option<Visit> {
        self.room.take(&self.share).then(|| Visit(self))
    }

    /// Whether it has been used since the last call.
    pub fn has_been_used(&self) -> bool {
        (self.share.taken() > 0) | self.was_used.swap(false, Relaxed)
    }
}

impl Visit {
    /// Call this when `tried` had no backend to offer. It returns another route to try, if a later
    /// table has brought one, and waits for that if the workload sleeps or is waking.
    pub async fn next_route(&self, tried: &Arc<Route>, since: Instant) -> Option<Arc<Route>> {
        let mut routes = self.0.route.subscribe();
        if Arc::ptr_eq(&routes.borrow_and_update(), tried) {
            match tried.rest {
                Rest::Never => return None,
                Rest::Asleep => self.0.knocked.notify_one(),
                Rest::Awake => {}
            }
            timeout_at(since + tried.terms.read_timeout, routes.changed()).await.ok()?.ok()?;
        }
        Some(self.0.route())
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if !self.0.was_used.load(Relaxed) {
            self.0.was_used.store(true, Relaxed);
        }
        self.0.room.give_back(&self.0.share);
    }
}
