//! Events: what has happened lately, for people to read. They are replicated, so every server tells
//! the same story, and nothing is decided by them.

use std::sync::Arc;

use imbl::Vector;
use serde::{Deserialize, Serialize};

use crate::membership::NodeId;
use crate::name::FullName;
use crate::state::State;
use crate::time::WallTime;

/// The oldest go to make room.
pub const MAX_EVENTS: usize = 2048;

crate::number! {
    /// From 1, with no gaps.
    EventId(u64)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub id: EventId,
    pub at: WallTime,
    pub reason: Reason,
    pub note: String,
    pub object: Object,
    /// The node on whose word it is known. `None` for a decision of the cluster.
    pub reporter: Option<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Object {
    Workload(FullName),
    Node(NodeId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    OrchestrationBegan,
    OrchestrationSucceeded,
    OrchestrationFailed,
    OrchestrationAborted,
    InstanceUp,
    InstanceDegraded,
    InstanceFailed,
    InstanceStopped,
    StopFailed,
    RunSucceeded,
    RunFailed,
    RunSkipped,
    RpoBreached,
    Expired,
    NodeReady,
    NodeLost,
    NodeFenced,
    FenceFailed,
    NodeJoined,
    NodeRemoved,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Events(pub Vector<Arc<Event>>);

impl Reason {
    /// Whether an operator should look into it.
    pub fn is_warning(self) -> bool {
        match self {
            Self::OrchestrationBegan
            | Self::OrchestrationSucceeded
            | Self::OrchestrationAborted
            | Self::InstanceUp
            | Self::InstanceStopped
            | Self::RunSucceeded
            | Self::Expired
            | Self::NodeJoined
            | Self::NodeRemoved
            | Self::NodeReady => false,
            Self::OrchestrationFailed
            | Self::InstanceDegraded
            | Self::InstanceFailed
            | Self::StopFailed
            | Self::RunFailed
            | Self::RunSkipped
            | Self::RpoBreached
            | Self::NodeLost
            | Self::NodeFenced
            | Self::FenceFailed => true,
        }
    }
}

impl State {
    /// Oldest first.
    pub fn events_after(&self, after: EventId) -> impl DoubleEndedIterator<Item = &Event> {
        let first = self.events.0.front().map_or(0, |event| event.id.0);
        let seen = after.0.saturating_add(1).saturating_sub(first).min(MAX_EVENTS as u64);
        (seen as usize..self.events.0.len()).map(|index| self.events.0[index].as_ref())
    }

    /// Zero if there has been none.
    pub fn last_event(&self) -> EventId {
        self.events.0.back().map_or(EventId(0), |event| event.id)
    }

    pub(crate) fn tell(
        &mut self,
        object: Object,
        reporter: Option<NodeId>,
        reason: Reason,
        note: String,
    ) {
        let (id, at) = (EventId(self.last_event().0 + 1), self.head.wall);
        if self.events.0.len() == MAX_EVENTS {
            self.events.0.pop_front();
        }
        self.events.0.push_back(Arc::new(Event { id, at, reason, note, object, reporter }));
    }
}
