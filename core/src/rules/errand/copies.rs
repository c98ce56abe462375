//! Recording a sync's copies, and the breach of its `max_delay`.

use crate::model::spec::Driver;
use crate::model::{ClusterTime, Name, NodeId, WorkloadId};
use crate::state::{Changes, Errand, Reason, State, SyncCopy, Workload};

/// The copy that will be too old first, and when. The node that has the instance is left out, since
/// it has the original.
pub(crate) fn next_breach(
    state: &State,
    workload: &Workload,
) -> Option<(ClusterTime, (Name, NodeId))> {
    let copies = workload.monitor.copies.iter().filter(|_| workload.is_active());
    let breaches = copies.filter_map(|(key @ (sync, node), copy)| {
        let Driver::Sync { max_delay, .. } = workload.spec().template.resource(sync)?.driver else {
            return None;
        };
        let mut slots =
            state.instances.of(workload.id).filter_map(|(_, instance)| instance.current());
        let source =
            slots.next().is_some_and(|grant| grant.node == *node && !grant.revision.standby);
        Some((copy.as_of + max_delay.filter(|_| copy.rpo_breached_at.is_none() && !source)?, key))
    });
    breaches.min().map(|(at, key)| (at, key.clone()))
}

pub(crate) fn record_breach(
    state: &mut State,
    id: WorkloadId,
    key: (Name, NodeId),
    changes: &mut Changes,
) {
    let note = format!(
        "the copy of {} on {} is older than its max_delay",
        key.0,
        state.members.name_of(key.1)
    );
    state.tell_of(id, None, Reason::RpoBreached, note);
    let wall = Some(state.head.wall);
    state.workloads.edit_monitor(id, changes, |monitor| {
        _ = monitor.copies.entry(key).and_modify(|copy| copy.rpo_breached_at = wall)
    });
}

pub(super) fn record_copy(state: &mut State, sync: &Errand, target: NodeId, changes: &mut Changes) {
    let fresh = SyncCopy { as_of: sync.since, rpo_breached_at: None };
    state.workloads.edit_monitor(sync.revision.workload, changes, |monitor| {
        for node in [sync.node, target] {
            monitor
                .copies
                .entry((sync.resource().id.clone(), node))
                .and_modify(|copy| *copy = fresh);
        }
    });
}
