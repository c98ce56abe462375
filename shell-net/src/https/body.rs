//! A request's body must come in time, and is read to its end even if nobody wants it. Closing the
//! connection would break the write of a client that is still sending, which would never see why it
//! was refused.

use std::io;
use std::time::Duration;

use axum::body::Body;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyDataStream, BodyExt};
use hyper::body::{Body as _, Incoming};
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout, timeout_at};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(5);

/// What is left of a body. It is `None` once that has ended.
struct Rest(Option<BodyDataStream<Incoming>>);

pub(super) fn guarded(body: Incoming) -> Body {
    if body.is_end_stream() {
        return Body::empty();
    }
    let deadline = Instant::now() + BODY_TIMEOUT;
    let next = move |mut rest: Rest| async move {
        let mut data = rest.0.take()?;
        let chunk = match timeout_at(deadline, data.next()).await {
            Ok(chunk) => chunk?.map_err(io::Error::other),
            Err(elapsed) => Err(elapsed.into()),
        };
        rest.0 = chunk.is_ok().then_some(data);
        Some((chunk, rest))
    };
    Body::from_stream(stream::unfold(Rest(Some(body.into_data_stream())), next).fuse())
}

impl Drop for Rest {
    fn drop(&mut self) {
        if let (Some(mut data), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            let discard = async move { while let Some(Ok(_)) = data.next().await {} };
            runtime.spawn(timeout(LINGER, discard));
        }
    }
}
