//! A server's batching of its workers' renewals to the leader. A delay here only makes the leader
//! count from later, which is safe.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::{Instant, NodeId, Renewal};
use crate::wire::{Body, Outbox, ToLeader};

/// The least time between two batches.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Relay {
    /// The newest renewal of each worker. They wait here while there is no leader.
    waiting: BTreeMap<NodeId, Renewal>,
    next_batch: Instant,
}

impl Relay {
    pub fn push(&mut self, node: NodeId, renewal: Renewal) {
        self.waiting.insert(node, renewal);
    }

    pub fn flush(&mut self, leader: Option<NodeId>, now: Instant, out: &mut Outbox) {
        if let Some(leader) = leader
            && !self.waiting.is_empty()
            && self.next_batch <= now
        {
            let batch = std::mem::take(&mut self.waiting).into_iter().collect();
            out.send(leader, Body::ToLeader(ToLeader::Renewals(batch)));
            self.next_batch = now + BATCH_INTERVAL;
        }
    }

    pub fn next_deadline(&self, leader: Option<NodeId>) -> Option<Instant> {
        (leader.is_some() && !self.waiting.is_empty()).then_some(self.next_batch)
    }
}
