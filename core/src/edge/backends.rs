//! Which backend a proxy tries next. Requests take the backends in turn, and one that has just
//! failed to take a connection is shunned: it is tried only after all the others.
//!
//! All of a proxy's threads choose at once, so what changes is atomic, and nothing takes a lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use crate::model::Instant;
use crate::model::spec::{ProxyTerms, RetryCase};

const SHUNNED_FOR: Duration = Duration::from_secs(1);

/// A shell's own record of a backend, which it carries over from one table of routes to the next.
pub trait Backend {
    fn standing(&self) -> &Standing;
}

/// What a proxy knows of one backend that bears on its choice.
#[derive(Default)]
pub struct Standing {
    withdrawn: AtomicBool,
    /// An `Instant`, in nanoseconds.
    shunned_until: AtomicU64,
}

/// The backends of one route.
pub struct Choice<B> {
    backends: Vec<Arc<B>>,
    next: AtomicUsize,
}

/// The tries of one request or connection. Each is at another backend.
pub struct Tries<'a, B> {
    backends: &'a [Arc<B>],
    terms: &'a ProxyTerms,
    first: usize,
    made: Vec<usize>,
    began: Instant,
}

impl Standing {
    /// From now on the backend gets no try, even from a request that has begun.
    pub fn withdraw(&self) {
        self.withdrawn.store(true, Relaxed);
    }

    #[inline]
    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn.load(Relaxed)
    }

    #[inline]
    pub fn connected(&self) {
        self.shunned_until.store(0, Relaxed);
    }

    pub fn failed_to_connect(&self, now: Instant) {
        self.shunned_until.store((now + SHUNNED_FOR).nanos(), Relaxed);
    }

    #[inline]
    fn is_shunned(&self, now: Instant) -> bool {
        now.nanos() < self.shunned_until.load(Relaxed)
    }
}

impl<B> Default for Choice<B> {
    fn default() -> Self {
        Self { backends: Vec::new(), next: AtomicUsize::new(0) }
    }
}

impl<B: Backend> Choice<B> {
    pub fn new(backends: Vec<Arc<B>>) -> Self {
        Self { backends, next: AtomicUsize::new(0) }
    }

    pub fn tries<'a>(&'a self, terms: &'a ProxyTerms, now: Instant) -> Tries<'a, B> {
        let first = self.next.fetch_add(1, Relaxed);
        Tries { backends: &self.backends, terms, first, made: Vec::new(), began: now }
    }
}

impl<'a, B: Backend> Tries<'a, B> {
    /// Returns `None` if the route has no backend left.
    pub fn first(&mut self) -> Option<&'a Arc<B>> {
        self.pick(self.began)
    }

    /// Picks the backend for a retry, if the terms allow one. `repeats` means that the last try
    /// sent something that must not be sent twice.
    pub fn after(&mut self, case: RetryCase, repeats: bool, now: Instant) -> Option<&'a Arc<B>> {
        let (made, spent) = (self.made.len() as u32, now.since(self.began));
        self.terms.allows_retry(case, made, spent, repeats).then(|| self.pick(now))?
    }

    fn pick(&mut self, now: Instant) -> Option<&'a Arc<B>> {
        let backends = self.backends;
        let standing = |at: usize| backends[at].standing();
        let order = (0..backends.len()).map(|step| self.first.wrapping_add(step) % backends.len());
        let mut left = order.filter(|at| !self.made.contains(at) && !standing(*at).is_withdrawn());
        let at = left.clone().find(|&at| !standing(at).is_shunned(now)).or_else(|| left.next())?;
        self.made.push(at);
        Some(&backends[at])
    }
}
