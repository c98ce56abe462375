//! Sending a snapshot in chunks. A transfer may take any time, as long as it makes progress.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use super::Output;
use crate::model::{Instant, Mark, NodeId};

const RESEND_INTERVAL: Duration = Duration::from_millis(500);
/// A transfer is given up after this many unanswered sends of one chunk.
const MAX_SENDS: u32 = 10;

/// Identifies a transfer. A term has one sender, so the term and the index determine the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TransferId {
    pub term: u64,
    pub index: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub id: TransferId,
    offset: u64,
    last: bool,
    bytes: Bytes,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum ChunkAck {
    /// The receiver has the bytes up to this offset, and wants the rest.
    Received(TransferId, u64),
    /// The receiver's log now reaches the snapshot.
    Installed(TransferId),
}

pub(super) struct Senders {
    chunk_bytes: usize,
    transfers: BTreeMap<NodeId, Sending>,
}

struct Sending {
    id: TransferId,
    bytes: Bytes,
    offset: usize,
    sends: u32,
    send_at: Instant,
}

impl Senders {
    pub fn new(chunk_bytes: usize) -> Self {
        Self { chunk_bytes, transfers: BTreeMap::new() }
    }

    pub fn start(&mut self, to: NodeId, id: TransferId, bytes: Bytes) {
        self.transfers
            .insert(to, Sending { id, bytes, offset: 0, sends: 0, send_at: Instant::ZERO });
    }

    pub fn is_sending_to(&self, node: NodeId) -> bool {
        self.transfers.contains_key(&node)
    }

    pub fn clear(&mut self) {
        self.transfers.clear();
    }

    /// Returns the index of the oldest snapshot that is being sent. The log must keep what follows
    /// it, or the receiver would need another snapshot at once.
    pub fn oldest_index(&self) -> Option<u64> {
        self.transfers.values().map(|sending| sending.id.index).min()
    }

    /// Takes an acknowledgement, and returns true if it completes the transfer.
    pub fn acknowledge(&mut self, from: NodeId, ack: ChunkAck) -> bool {
        match (self.transfers.get_mut(&from), ack) {
            (Some(sending), ChunkAck::Installed(id)) if sending.id == id => {
                self.transfers.remove(&from).is_some()
            }
            (Some(sending), ChunkAck::Received(id, offset)) if sending.id == id => {
                let offset = usize::try_from(offset).unwrap_or(usize::MAX).min(sending.bytes.len());
                // Only an acknowledgement of progress sends the next chunk at once, so that
                // duplicated ones cannot multiply the traffic.
                if offset > sending.offset && offset < sending.bytes.len() {
                    sending.send_at = Instant::ZERO;
                }
                sending.offset = offset;
                sending.sends = 0;
                false
            }
            _ => false,
        }
    }

    /// Sends what is due, and returns the receivers that it gives up on.
    pub fn poll(&mut self, now: Instant, out: &mut impl Output) -> Vec<NodeId> {
        let silent = self.transfers.extract_if(.., |_, s| s.sends >= MAX_SENDS && s.send_at <= now);
        let failed = silent.map(|(to, _)| to).collect();
        for (&to, sending) in self.transfers.iter_mut().filter(|(_, s)| s.send_at <= now) {
            if sending.sends > 0 {
                out.mark(Mark::SnapshotChunkResent);
            }
            let end = sending.bytes.len().min(sending.offset + self.chunk_bytes);
            let chunk = Chunk {
                id: sending.id,
                offset: sending.offset as u64,
                last: end == sending.bytes.len(),
                bytes: sending.bytes.slice(sending.offset..end),
            };
            out.chunk(to, chunk);
            sending.sends += 1;
            sending.send_at = now + RESEND_INTERVAL;
        }
        failed
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.transfers.values().map(|sending| sending.send_at).min()
    }
}

pub(super) struct Receiver {
    pub id: TransferId,
    bytes: BytesMut,
    received: u64,
    complete: bool,
}

impl Receiver {
    pub fn new(id: TransferId) -> Self {
        Self { id, bytes: BytesMut::new(), received: 0, complete: false }
    }

    /// Takes a chunk, and returns the whole snapshot if this chunk completes it. That happens once.
    pub fn receive(&mut self, from: NodeId, chunk: &Chunk, out: &mut impl Output) -> Option<Bytes> {
        let expected = !self.complete && chunk.offset == self.received;
        if expected {
            self.bytes.extend_from_slice(&chunk.bytes);
            self.received += chunk.bytes.len() as u64;
            self.complete = chunk.last;
        }
        out.chunk_ack(from, ChunkAck::Received(self.id, self.received));
        (expected && chunk.last).then(|| std::mem::take(&mut self.bytes).freeze())
    }
}
