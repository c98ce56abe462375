//! How old each node's copy of a sync's data is, and whether that breaches its `max_delay`.

use serde::{Deserialize, Serialize};

use super::Errand;
use crate::event::Reason;
use crate::membership::NodeId;
use crate::name::Name;
use crate::state::{Changes, State};
use crate::time::{ClusterTime, WallTime};
use crate::workload::{Driver, Workload, WorkloadId};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SyncCopy {
    /// When the last sync that succeeded began, or when the sync was declared or started.
    pub as_of: ClusterTime,
    pub rpo_breached_at: Option<WallTime>,
}

impl Workload {
    pub fn rpo_breaches(&self) -> impl Iterator<Item = (&Name, NodeId, WallTime)> {
        let copies = self.monitor.copies.iter();
        copies.filter_map(|((sync, node), copy)| Some((sync, *node, copy.rpo_breached_at?)))
    }
}

impl State {
    /// The copy that will be too old first, and when. A node that has the instance has the original.
    pub(super) fn next_breach(&self, workload: &Workload) -> Option<(ClusterTime, (Name, NodeId))> {
        let copies = workload.monitor.copies.iter().filter(|_| workload.is_active());
        let breaches = copies.filter_map(|(key @ (sync, node), copy)| {
            let Driver::Sync { max_delay, .. } = workload.spec().template.resource(sync)?.driver
            else {
                return None;
            };
            let mut slots =
                self.instances_of(workload.id).filter_map(|(_, instance)| instance.current());
            let source =
                slots.next().is_some_and(|grant| grant.node == *node && !grant.revision.standby);
            Some((
                copy.as_of + max_delay.filter(|_| copy.rpo_breached_at.is_none() && !source)?,
                key,
            ))
        });
        breaches.min().map(|(at, key)| (at, key.clone()))
    }

    pub(super) fn record_breach(
        &mut self,
        id: WorkloadId,
        key: (Name, NodeId),
        changes: &mut Changes,
    ) {
        let note = format!(
            "the copy of {} on {} is older than its max_delay",
            key.0,
            self.node_name(key.1)
        );
        self.tell_of(id, None, Reason::RpoBreached, note);
        let wall = Some(self.head.wall);
        self.edit_monitor(id, changes, |monitor| {
            _ = monitor.copies.entry(key).and_modify(|copy| copy.rpo_breached_at = wall)
        });
    }

    pub(super) fn record_copy(&mut self, sync: &Errand, target: NodeId, changes: &mut Changes) {
        let fresh = SyncCopy { as_of: sync.since, rpo_breached_at: None };
        self.edit_monitor(sync.revision.workload, changes, |monitor| {
            for node in [sync.node, target] {
                monitor
                    .copies
                    .entry((sync.resource().id.clone(), node))
                    .and_modify(|copy| *copy = fresh);
            }
        });
    }
}
