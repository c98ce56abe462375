//! A request may be refused before its body is read. Closing the connection then would break the
//! write of a client that is still sending, which would never see why it was refused.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::extract::Request;
use axum::http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use futures_util::{StreamExt, stream};
use tokio::runtime::Handle;
use tokio::time::timeout;

const LINGER: Duration = Duration::from_secs(5);

/// What is left of a body. It is `None` once that has ended.
struct Rest(Option<BodyDataStream>);

pub(super) async fn discard_later(request: Request) -> Request {
    if ![CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| request.headers().contains_key(name))
    {
        return request;
    }
    request.map(|body| {
        Body::from_stream(
            stream::unfold(Rest(Some(body.into_data_stream())), async |mut rest| {
                let mut data = rest.0.take()?;
                let chunk = data.next().await?;
                rest.0 = chunk.is_ok().then_some(data);
                Some((chunk, rest))
            })
            .fuse(),
        )
    })
}

impl Drop for Rest {
    fn drop(&mut self) {
        if let (Some(mut data), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            let discard = async move { while let Some(Ok(_)) = data.next().await {} };
            runtime.spawn(timeout(LINGER, discard));
        }
    }
}
