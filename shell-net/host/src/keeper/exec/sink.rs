//! Writing to a pipe or a terminal. A slow reader holds back the writer, and nothing else.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::os::sys;

/// A file that a command's output is copied to. It is `None` for /dev/null, which cannot be waited
/// on.
pub(crate) struct Sink(Option<AsyncFd<OwnedFd>>);

pub(crate) fn unblocked(file: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(&file, true)?;
    sys::watch_file(file)
}

impl Sink {
    pub fn new(file: &OwnedFd) -> Self {
        Self(file.try_clone().and_then(unblocked).ok())
    }

    pub async fn write(&self, bytes: &[u8]) {
        write(self.0.as_ref(), bytes).await;
    }
}

/// Writes all the bytes, or drops them if the file has no reader.
pub(super) async fn write(file: Option<&AsyncFd<OwnedFd>>, mut bytes: &[u8]) {
    while let Some(file) = file.filter(|_| !bytes.is_empty()) {
        let write = |file: &OwnedFd| Ok(rustix::io::write(file, bytes)?);
        let Ok(count) = file.async_io(Interest::WRITABLE, write).await else { return };
        bytes = &bytes[count..];
    }
}
