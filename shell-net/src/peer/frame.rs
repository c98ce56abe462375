//! Frames on a QUIC stream: a length of four bytes, then that much of a versioned format.

use berth_core::format::{Format, FormatError, Level};
use quinn::{RecvStream, SendStream};
use tokio::io::AsyncReadExt;

/// The most that is set aside for a frame before its bytes have come.
const FIRST_ALLOCATION_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub(super) enum FrameError {
    #[error("the stream ended")]
    Ended,
    #[error("a frame of {claimed} bytes is over the limit of {limit}")]
    TooLarge { claimed: usize, limit: usize },
    #[error(transparent)]
    Format(#[from] FormatError),
}

pub(super) async fn read<T: Format>(
    stream: &mut RecvStream,
    limit: usize,
) -> Result<T, FrameError> {
    let claimed = stream.read_u32().await.map_err(|_| FrameError::Ended)? as usize;
    if claimed > limit {
        return Err(FrameError::TooLarge { claimed, limit });
    }
    let mut body = Vec::with_capacity(claimed.min(FIRST_ALLOCATION_BYTES));
    match stream.take(claimed as u64).read_to_end(&mut body).await {
        Ok(read) if read == claimed => Ok(T::decode(&body)?),
        _ => Err(FrameError::Ended),
    }
}

pub(super) async fn write(
    stream: &mut SendStream,
    value: impl Format,
    floor: Level,
) -> anyhow::Result<()> {
    let body = value.encode_at(floor)?;
    let length = u32::try_from(body.len())?.to_be_bytes();
    Ok(stream.write_all_chunks(&mut [length.to_vec().into(), body]).await?)
}
