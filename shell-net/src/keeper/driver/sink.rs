//! A pipe or a terminal that a driver writes to. A slow reader holds back the writer, and nothing else.

use std::io;
use std::os::fd::OwnedFd;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::keeper::sys;

/// `None` for /dev/null, which cannot be waited on.
pub(super) struct Sink(Option<AsyncFd<OwnedFd>>);

pub(super) fn unblocked(file: &OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    rustix::io::ioctl_fionbio(file, true)?;
    sys::watch_file(file.try_clone()?)
}

impl Sink {
    pub fn new(file: &OwnedFd) -> Self {
        Self(unblocked(file).ok())
    }

    /// What has no reader is dropped.
    pub async fn write(&self, mut bytes: &[u8]) {
        while let Some(file) = self.0.as_ref().filter(|_| !bytes.is_empty()) {
            let write = |file: &OwnedFd| Ok(rustix::io::write(file, bytes)?);
            let Ok(count) = file.async_io(Interest::WRITABLE, write).await else { return };
            bytes = &bytes[count..];
        }
    }
}
