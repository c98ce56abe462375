//! A live switch moves an instance by its own commands, so it may be running under a mere hold.

use crate::format::Level;
use crate::state::{Instance, InstanceKey, Placement, Reason, State};

/// The slot's hold, if some of its instance may have been moved there. Level 1 takes no note of that.
pub(crate) fn migration_target<'a>(state: &State, instance: &'a Instance) -> Option<&'a Placement> {
    instance.hold().filter(|hold| {
        let migration = state.workloads.known(hold.revision.workload).migration();
        let is_under_way = migration.is_some_and(|it| it.key == hold.key())
            && instance.last_start != Some(hold.node);
        hold.migrated || (is_under_way && state.level() > Level::One)
    })
}

/// The grant that such a hold has become, if its node was lost before it said that it had taken over.
fn unheard_grant<'a>(state: &State, instance: &'a Instance) -> Option<&'a Placement> {
    instance.placements.iter().find(|it| {
        it.migrated
            && it.condition().is_some_and(|condition| condition.sequence == 0)
            && !state.members.is_live(it.node)
    })
}

/// If an edit ends either, nothing supervises what has arrived there, and nothing can confirm its
/// stop. So the slot is stopped and frozen, and starts again only on an operator's word.
pub(super) fn follow(state: &mut State, key: InstanceKey, old: &Instance, new: &mut Instance) {
    let has_ended = |it: &Placement| new.placement(it.epoch).is_none();
    if old.placements.iter().any(has_ended)
        && let Some(lost) = migration_target(state, old).or_else(|| unheard_grant(state, old))
        && has_ended(lost)
    {
        let granted = new.placements.iter().filter(|it| it.is_granted());
        Vec::from_iter(granted.map(|it| it.epoch)).into_iter().for_each(|it| new.revoke(it));
        new.freeze();
        let (slot, node) = (key.slot, state.members.name_of(lost.node));
        let note = format!(
            "slot {slot} may have migrated to {node}, and cannot be taken over there, so it is \
             stopped and frozen: unfreeze it once nothing of it runs there"
        );
        state.tell_of(key.workload, None, Reason::InstanceFailed, note);
    }
}
