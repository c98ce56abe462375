//! The connections to one backend. Each lane has its own.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use berth_core::model::spec::{ProxyTerms, RetryCase};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::{Sleep, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::bodies::Upload;
use super::wire::BackendWire;
use super::{MAX_HEAD_BYTES, MAX_HEADERS, WINDOW_BYTES};
use crate::proxy::lanes;
use crate::proxy::routes::Backend;

/// Each lane keeps at most this many connections to one backend.
const MAX_KEPT: usize = 128;
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// One connection of HTTP/2 carries at most this many requests at once.
const MAX_STREAMS: usize = 64;

/// A connection, for one request.
pub(super) enum Link {
    Own(OwnLink),
    Shared(Arc<SharedLink>),
}

/// A connection of HTTP/1.1. Dropping it ends an upload that its backend has stopped reading.
pub(super) struct OwnLink {
    pub sender: http1::SendRequest<Upload>,
    /// Each request moves this on, which costs less than a timer of its own.
    pub timer: Pin<Box<Sleep>>,
    _task: AbortOnDropHandle<hyper::Result<()>>,
}

/// A connection of HTTP/2.
pub(super) struct SharedLink {
    pub sender: http2::SendRequest<Upload>,
    /// How many streams its backend allows. A request beyond them would wait for another to end.
    allowed: Arc<AtomicUsize>,
}

impl SharedLink {
    /// The pool has one clone, and each request another.
    fn has_room(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) <= MAX_STREAMS.min(self.allowed.load(Relaxed))
    }
}

#[derive(Default)]
struct Kept {
    /// Each has when it was last used, and the latest is last.
    idle: Vec<(OwnLink, Instant)>,
    shared: Vec<Arc<SharedLink>>,
}

pub(crate) struct Pool(Box<[Mutex<Kept>]>);

impl Default for Pool {
    fn default() -> Self {
        Self((0..*lanes::COUNT).map(|_| Mutex::default()).collect())
    }
}

impl Pool {
    /// Takes a connection with room for a request. One of HTTP/1.1 has been idle for less than `most`.
    pub(super) fn take(&self, is_http2: bool, most: Duration) -> Option<Link> {
        let Kept { idle, shared } = &mut *self.kept(lanes::current());
        if is_http2 {
            shared.retain(|it| !it.sender.is_closed());
            return shared.iter().find(|it| it.has_room()).cloned().map(Link::Shared);
        }
        while idle.pop_if(|(link, _)| link.sender.is_closed()).is_some() {}
        idle.pop_if(|(_, since)| since.elapsed() < most).map(|(link, _)| Link::Own(link))
    }

    pub(super) fn put(&self, link: Link) {
        let Link::Own(link) = link else { return };
        let (idle, now) = (&mut self.kept(lanes::current()).idle, Instant::now());
        if idle.len() >= MAX_KEPT
            || idle.first().is_some_and(|(_, since)| now - *since > IDLE_TIMEOUT)
        {
            idle.remove(0);
        }
        idle.push((link, now));
    }

    /// Gives a connection that has failed no more requests.
    pub(super) fn discard(&self, link: &Link) {
        if let Link::Shared(link) = link {
            self.kept(lanes::current()).shared.retain(|it| !Arc::ptr_eq(it, link));
        }
    }

    pub fn clear(&self) {
        (0..self.0.len()).for_each(|lane| *self.kept(lane) = Kept::default());
    }

    fn kept(&self, lane: usize) -> MutexGuard<'_, Kept> {
        self.0[lane].lock().expect("nothing panics under this lock")
    }
}

pub(super) async fn connect(
    backend: &Backend,
    terms: &ProxyTerms,
    is_http2: bool,
) -> Result<Link, RetryCase> {
    let socket = backend.connect(terms).await?;
    if !is_http2 {
        let (sender, connection) = http1::Builder::new()
            .max_buf_size(MAX_HEAD_BYTES)
            .max_headers(MAX_HEADERS)
            .allow_obsolete_multiline_headers_in_responses(true)
            .title_case_headers(true)
            .writev(false)
            .handshake(TokioIo::new(BackendWire(socket)))
            .await
            .or(Err(RetryCase::Error))?;
        let _task = AbortOnDropHandle::new(tokio::spawn(connection.with_upgrades()));
        return Ok(Link::Own(OwnLink {
            sender,
            timer: Box::pin(sleep(terms.read_timeout)),
            _task,
        }));
    }
    // Every stream may fill its window, so that one slow client holds up no other.
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(WINDOW_BYTES * (MAX_STREAMS as u32 + 1))
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_send_buf_size(MAX_HEAD_BYTES)
        .handshake(TokioIo::new(socket))
        .await
        .or(Err(RetryCase::Error))?;
    let (allowed, mut connection) = (Arc::new(AtomicUsize::new(1)), connection);
    let told = allowed.clone();
    tokio::spawn(poll_fn(move |context| {
        let polled = Pin::new(&mut connection).poll(context);
        told.store(connection.current_max_send_streams(), Relaxed);
        polled
    }));
    let (sender, shared) =
        (Arc::new(SharedLink { sender, allowed }), &mut backend.pool.kept(lanes::current()).shared);
    // Requests that came together have each dialled, and one connection with room is enough.
    if shared.len() < MAX_KEPT && !shared.iter().any(SharedLink::has_room) {
        shared.push(sender.clone());
    }
    Ok(Link::Shared(sender))
}
