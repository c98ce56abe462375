//! What the status says of the groups that wait for room.

use berth_core::leader;
use berth_core::model::Name;
use berth_core::state::{Queued, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::StatusQuery;
use super::workload::chosen_name;
use crate::error::{ApiError, Problem};
use crate::words::format_second;

/// Only this many groups of one answer get a reason, since each reason takes a run of the planner.
const MAX_REASONS: usize = 32;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueuedGroup {
    pub id: u64,
    pub namespace: String,
    pub workloads: Vec<String>,
    pub priority: i32,
    /// The group's position in the whole cluster's queue, from 1.
    pub position: usize,
    #[schemars(extend("format" = "date-time"))]
    pub since: String,
    /// Why the group would be refused now. `None` if it fits, or is too far down the answer.
    pub reason: Option<Problem>,
}

/// Returns the queued groups that the query asks for, in the order in which they are tried.
pub(super) fn chosen(state: &State, query: &StatusQuery) -> Vec<QueuedGroup> {
    let name = chosen_name(state, query);
    let passes = |filter: &Option<Name>, name: &Name| filter.as_ref().is_none_or(|it| it == name);
    let groups = state.queue.iter().zip(1..).filter(|(Queued { group, .. }, _)| {
        passes(&query.namespace, &group.namespace)
            && group.specs.iter().any(|spec| passes(&name, &spec.name))
    });
    let describe = |(index, (queued, position)): (usize, (&Queued, usize))| {
        let refusal = (index < MAX_REASONS)
            .then(|| leader::preview(state, &queued.group, Default::default()).err())
            .flatten();
        QueuedGroup {
            id: queued.id.0,
            namespace: queued.group.namespace.to_string(),
            workloads: queued.group.specs.iter().map(|spec| spec.name.to_string()).collect(),
            priority: queued.priority(),
            position,
            since: format_second(state, queued.since),
            reason: refusal.map(|refusal| ApiError::from(refusal).problem),
        }
    };
    groups.enumerate().map(describe).collect()
}
