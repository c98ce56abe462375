//! The version floor. Every member is at the floor's level or the next, and nothing that only the
//! next knows is proposed, so a node can go back until an operator raises the floor.

use super::revise_directory;
use crate::model::Release;
use crate::model::refusal::MembershipRefusal;
use crate::rules::monitor;
use crate::state::{Changes, Member, State};

pub(crate) fn check_release(state: &State, release: &Release) -> Result<(), MembershipRefusal> {
    release.check(state.head.floor)
}

/// Raises the floor by one level, once every member is above it. With every member at the floor,
/// there is nothing to do.
pub(super) fn raise_floor(
    state: &mut State,
    changes: &mut Changes,
) -> Result<(), MembershipRefusal> {
    let floor = state.head.floor;
    let at_floor = |member: &&Member| member.profile.release.level <= floor;
    let behind = state.members.remaining().find(at_floor);
    if state.members.remaining().all(|member| at_floor(&member)) {
        return Ok(());
    }
    behind.map_or(Ok(()), |it| Err(MembershipRefusal::NodeNotUpgraded(it.name.clone())))?;
    state.head.floor += 1;
    revise_directory(state);
    // The new level may anchor a grant, and read a schedule otherwise.
    for id in Vec::from_iter(state.workloads.iter().map(|workload| workload.id)) {
        monitor::edit_slots(state, id, changes, |_, _| {});
        changes.workloads.push(id);
    }
    Ok(())
}
