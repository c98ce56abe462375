//! Putting a group in the queue, and admitting it from there. A queued group has its names, and no
//! room.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::refusal::{PlacementRefusal, Refusal};
use crate::model::spec::Group;
use crate::model::{MAX_QUEUED_GROUPS, Place, QueueId};
use crate::rules::workload;
use crate::state::{Changes, Outcome, Queued, State, Subject};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum QueueCommand {
    Enqueue(Group),
    Admit(QueueId, Vec<Place>),
}

pub(crate) fn execute_queue(
    state: &mut State,
    command: &QueueCommand,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    state.atomically(changes, |state, changes| match command {
        QueueCommand::Enqueue(group) => enqueue(state, group, changes),
        QueueCommand::Admit(id, places) => {
            let queued = state.queue.records().find(|queued| queued.id == *id).cloned();
            workload::admit(state, &queued.ok_or(Refusal::Overtaken)?.group, places, changes)
        }
    })
}

fn enqueue(state: &mut State, group: &Group, changes: &mut Changes) -> Result<Outcome, Refusal> {
    // Everything but room must be in order now, the quota included.
    workload::declare(&mut state.clone(), group, Default::default(), &mut Changes::default())?;
    if let Some(same) = group
        .names()
        .next()
        .and_then(|name| state.queue.of_workload(&name))
        .filter(|queued| queued.group == *group)
    {
        return Ok(Outcome::Queued(same.id));
    }
    state.queue.supersede(group, changes)?;
    if state.queue.len() >= MAX_QUEUED_GROUPS {
        return Err(PlacementRefusal::QueueFull.into());
    }
    let id = QueueId(state.head.version.0);
    state.queue.insert(Arc::new(Queued { id, group: group.clone(), since: state.head.time }));
    changes.touch(Subject::Queued(id, group.namespace.clone()));
    changes.room_freed = true;
    Ok(Outcome::Queued(id))
}
