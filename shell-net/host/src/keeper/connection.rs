//! The keeper's end of its connection to the node. It never blocks: notices queue, and a node that
//! lets too many pile up is dropped, to learn the state afresh when it attaches again.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use berth_core::format::Format;
use berth_core::keeper::{Input, Notice, Order};
use bytes::{Buf, BytesMut};
use rustix::event::PollFlags;
use tokio_util::codec::{Decoder, Encoder, LengthDelimitedCodec};

const MAX_FRAME_BYTES: usize = 8 << 20;
const MAX_QUEUED_BYTES: usize = 8 << 20;
const READ_BYTES: usize = 16 << 10;

pub(super) struct Connection {
    stream: UnixStream,
    codec: LengthDelimitedCodec,
    incoming: BytesMut,
    outgoing: BytesMut,
}

pub(super) fn codec() -> LengthDelimitedCodec {
    LengthDelimitedCodec::builder().max_frame_length(MAX_FRAME_BYTES).new_codec()
}

impl Connection {
    /// The stream must be non-blocking.
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, codec: codec(), incoming: BytesMut::new(), outgoing: BytesMut::new() }
    }

    pub fn queue(&mut self, notice: &Notice) {
        if self.outgoing.len() > MAX_QUEUED_BYTES
            || self.codec.encode(notice.encode(), &mut self.outgoing).is_err()
        {
            // This makes the next exchange fail, which ends the connection.
            self.stream.shutdown(std::net::Shutdown::Both).ok();
        }
    }

    /// Returns the events to poll for. Call `exchange` when the socket has one of them.
    pub fn interest(&self) -> PollFlags {
        if self.outgoing.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT }
    }

    /// Reads orders and writes notices, as far as the socket allows. An error ends the connection.
    pub fn exchange(&mut self, inputs: &mut VecDeque<Input>) -> anyhow::Result<()> {
        let mut buffer = [0; READ_BYTES];
        if let Some(count) = unless_blocked(self.stream.read(&mut buffer))? {
            anyhow::ensure!(count > 0, "the node has gone");
            self.incoming.extend_from_slice(&buffer[..count]);
        }
        while let Some(frame) = self.codec.decode(&mut self.incoming)? {
            inputs.push_back(Input::Order(Order::decode(&frame)?));
        }
        if !self.outgoing.is_empty() {
            let written = unless_blocked(self.stream.write(&self.outgoing))?;
            self.outgoing.advance(written.unwrap_or(0));
        }
        Ok(())
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
