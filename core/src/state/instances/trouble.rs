//! A slot's memory of its failures, which sends it on to other nodes and slows its retries.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::spec::STABLE_AFTER;
use crate::model::{ClusterTime, Epoch, NodeId, backoff};
use crate::state::{Failure, Instance, Phase, Placement};

/// A start that has failed on this many nodes has failed everywhere.
const MAX_FAILED_NODES: usize = 8;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trouble {
    pub last: Blame,
    pub at: ClusterTime,
    pub count: u32,
    /// The nodes on which the slot has failed, the latest last.
    pub nodes: Vec<NodeId>,
    /// The slot had nowhere left to go but a node where it had failed.
    pub exhausted: bool,
}

/// A failure, and enough to find the logs of what failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blame {
    pub slot: u32,
    pub node: NodeId,
    pub epoch: Epoch,
    pub revision: u32,
    pub failure: Failure,
}

impl Placement {
    pub(crate) fn blame(&self, failure: Failure) -> Blame {
        let Self { slot, node, epoch, .. } = *self;
        Blame { slot, node, epoch, revision: self.revision.number, failure }
    }
}

impl Trouble {
    /// When the slot may be tried again. The first failure is followed up at once, and later ones
    /// ever more slowly.
    pub fn retry_at(&self) -> ClusterTime {
        let earlier = self.count.checked_sub(2);
        self.at + earlier.map_or(Duration::ZERO, |count| backoff(FIRST_RETRY, LAST_RETRY, count))
    }
}

impl Instance {
    pub(crate) fn failed_nodes(&self) -> &[NodeId] {
        self.trouble.as_ref().map_or(&[], |trouble| &trouble.nodes)
    }

    /// When the slot's failures are forgotten, if it stays up.
    pub(crate) fn forgiven_at(&self) -> Option<ClusterTime> {
        Some(self.trouble.as_ref()?.at.max(self.current()?.up_since?) + STABLE_AFTER)
    }

    pub(crate) fn abandon_hold(&mut self, reason: String, now: ClusterTime) {
        if let Some(hold) = self.drop_hold() {
            self.remember(hold.blame(Failure::preparing(reason)), now);
        }
    }

    pub(crate) fn remember(&mut self, last: Blame, at: ClusterTime) {
        let (count, mut nodes, mut exhausted) = (self.trouble.take())
            .map_or((0, Vec::new(), false), |old| (old.count, old.nodes, old.exhausted));
        nodes.retain(|&node| node != last.node);
        if nodes.len() == MAX_FAILED_NODES {
            nodes.remove(0);
        }
        nodes.push(last.node);
        exhausted |= nodes.len() == MAX_FAILED_NODES;
        let count = count.saturating_add(1);
        self.trouble = Some(Box::new(Trouble { last, at, count, nodes, exhausted }));
    }

    /// Forgets the slot's failures, and tells its nodes to try again what has failed there.
    pub(crate) fn retry(&mut self) {
        self.forget_failures();
        // A standby that is tried again in place needs no successor, which could wait for ever.
        if self.current().is_some_and(|grant| grant.revision.standby && grant.failure().is_some()) {
            self.drop_hold();
        }
        let down = self.placements.iter_mut().filter(|one| one.is_granted() && !one.is_sound());
        down.for_each(|grant| grant.orders.order_retry());
    }

    pub(crate) fn forget_failures(&mut self) {
        self.trouble = None;
        self.retry_stops();
    }

    pub(crate) fn retry_stops(&mut self) {
        for placement in self.placements.iter_mut().filter(|one| one.stop_failure().is_some()) {
            placement.phase = Phase::Revoked { failure: None };
            placement.orders.order_retry();
        }
    }
}
