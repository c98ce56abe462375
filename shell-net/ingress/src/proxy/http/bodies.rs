//! Bodies on their way through, within their route's limits. Nothing large is held.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::client::conn::http1::SendRequest;
use tokio::time::{Instant, Sleep, sleep};

use super::{Connection, OpenRequest};
use crate::proxy::routes::Turn;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;

/// A request's body.
pub(crate) enum Upload {
    Whole(Bytes),
    Streamed(Incoming, Arc<Gauge>),
}

/// How a streamed upload is getting on.
pub(crate) struct Gauge {
    connection: Arc<Connection>,
    began: Instant,
    /// The time from `began` to the upload's last piece.
    millis: AtomicU64,
    room: AtomicU64,
    pub ended: AtomicBool,
    pub overflowed: AtomicBool,
}

pub(super) enum ResponseBody {
    Own(Bytes),
    Relayed(Download),
}

pub(super) struct Download {
    body: Incoming,
    /// The connection to the backend, which goes back to its pool once the body has been read.
    sender: Option<SendRequest<Upload>>,
    turn: Turn,
    open: OpenRequest,
    read_timeout: Duration,
    waiting: Option<Pin<Box<Sleep>>>,
}

impl Gauge {
    pub(super) fn new(connection: Arc<Connection>, room: u64) -> Self {
        let (millis, ended, overflowed) = Default::default();
        Self { connection, began: Instant::now(), millis, room: room.into(), ended, overflowed }
    }

    pub fn last_piece_at(&self) -> Instant {
        self.began + Duration::from_millis(self.millis.load(Relaxed))
    }

    pub fn stir(&self) {
        self.millis.store(self.began.elapsed().as_millis() as u64, Relaxed);
        self.connection.progress.fetch_add(1, Relaxed);
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Polled {
        let (body, gauge) = match self.get_mut() {
            Self::Whole(bytes) => return whole(bytes),
            Self::Streamed(body, gauge) => (body, gauge),
        };
        let frame = ready!(Pin::new(&mut *body).poll_frame(context)).transpose()?;
        let length = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len) as u64;
        gauge.stir();
        gauge.ended.store(frame.is_none() || body.is_end_stream(), Relaxed);
        if gauge.room.fetch_sub(length, Relaxed) < length {
            gauge.overflowed.store(true, Relaxed);
            return Poll::Ready(Some(Err("the body is too large".into())));
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Streamed(body, _) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed(body, _) => body.size_hint(),
        }
    }
}

impl ResponseBody {
    pub fn own(text: String) -> Self {
        Self::Own(text.into())
    }

    pub fn relayed(
        body: Incoming,
        sender: Option<SendRequest<Upload>>,
        turn: Turn,
        open: OpenRequest,
        read_timeout: Duration,
    ) -> Self {
        let mut download = Download { body, sender, turn, open, read_timeout, waiting: None };
        if download.body.is_end_stream() {
            download.finish();
        }
        Self::Relayed(download)
    }
}

impl Download {
    fn finish(&mut self) {
        self.sender.take().into_iter().for_each(|sender| self.turn.0.pool.put(sender));
    }

    fn poll(&mut self, context: &mut Context) -> Polled {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            ready!(
                self.waiting
                    .get_or_insert_with(|| Box::pin(sleep(self.read_timeout)))
                    .as_mut()
                    .poll(context)
            );
            return Poll::Ready(Some(Err("the instance has stopped answering".into())));
        };
        let frame = frame.transpose()?;
        self.waiting = None;
        self.open.connection.progress.fetch_add(1, Relaxed);
        if frame.is_none() || self.body.is_end_stream() {
            self.finish();
        }
        Poll::Ready(frame.map(Ok))
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Polled {
        match self.get_mut() {
            Self::Own(bytes) => whole(bytes),
            Self::Relayed(download) => download.poll(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Own(bytes) => bytes.is_empty(),
            Self::Relayed(download) => download.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Own(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Relayed(download) => download.body.size_hint(),
        }
    }
}

fn whole(bytes: &mut Bytes) -> Polled {
    Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes)))))
}
