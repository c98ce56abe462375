//! What service DNS answers from: the servers' latest word on each name that has been asked for. It
//! is used again for as long as its records live, and for longer while no server answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{FullName, Instant};
use crate::wire::Endpoints;

pub const RECORD_TTL: Duration = Duration::from_secs(1);
/// Queries wait for a server until this long after the lookup, and then get what is known.
const PATIENCE: Duration = Duration::from_millis(500);
const MAX_NAMES: usize = 4096;

/// Each name has a `W`, with which the shell wakes the queries that wait for that name.
#[derive(Default)]
pub struct NameCache<W> {
    names: BTreeMap<FullName, Entry<W>>,
}

struct Entry<W> {
    looked_up_at: Instant,
    /// The latest answer, and when it came.
    known: Option<(Arc<Endpoints>, Instant)>,
    waker: W,
}

/// An open query. It is satisfied by an answer that comes after the lookup which it shares.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    looked_up_at: Instant,
}

pub struct Asked<'a, W> {
    pub query: Query,
    /// Whether the shell must now give its node an `Input::Lookup`.
    pub look_up: bool,
    pub waker: &'a W,
}

#[derive(Clone, Debug)]
pub enum Resolution {
    /// A server has given this since the query's lookup.
    Fresh(Arc<Endpoints>),
    /// No server has answered in time. This is the last answer, if there has ever been one.
    Stale(Option<Arc<Endpoints>>),
    /// Ask again when the name's waker is woken, or at this time.
    Wait(Instant),
}

impl<W: Default> NameCache<W> {
    /// Opens a query. Returns `None` if the cache is full of names whose records still live.
    pub fn ask(&mut self, name: &FullName, now: Instant) -> Option<Asked<'_, W>> {
        let has_run_out = |entry: &Entry<W>| now.since(entry.looked_up_at) >= RECORD_TTL;
        let look_up = self.names.get(name).is_none_or(has_run_out);
        if self.names.len() >= MAX_NAMES && !self.names.contains_key(name) {
            let oldest = self.names.iter().min_by_key(|(_, entry)| entry.looked_up_at);
            let oldest = oldest.filter(|(_, entry)| has_run_out(entry))?.0.clone();
            self.names.remove(&oldest);
        }
        let new = || Entry { looked_up_at: now, known: None, waker: W::default() };
        let entry = self.names.entry(name.clone()).or_insert_with(new);
        if look_up {
            entry.looked_up_at = now;
        }
        let query = Query { looked_up_at: entry.looked_up_at };
        Some(Asked { query, look_up, waker: &entry.waker })
    }

    /// Takes a server's answer, and returns the waker to wake. Two servers answer each lookup, and
    /// one that is behind must not bring back an instance that has gone.
    pub fn learn(&mut self, name: &FullName, endpoints: Endpoints, now: Instant) -> Option<&W> {
        let entry = self.names.get_mut(name)?;
        if entry.known.as_ref().is_some_and(|(known, _)| endpoints.version < known.version) {
            return None;
        }
        entry.known = Some((Arc::new(endpoints), now));
        Some(&entry.waker)
    }

    pub fn resolve(&self, name: &FullName, query: Query, now: Instant) -> Resolution {
        let deadline = query.looked_up_at + PATIENCE;
        match self.names.get(name).and_then(|entry| entry.known.clone()) {
            Some((endpoints, came)) if came >= query.looked_up_at => Resolution::Fresh(endpoints),
            _ if now < deadline => Resolution::Wait(deadline),
            known => Resolution::Stale(known.map(|(endpoints, _)| endpoints)),
        }
    }
}
