//! Making a server a voter or a learner.

use crate::model::refusal::Refusal;
use crate::model::{NodeId, RaftRole};
use crate::state::{Changes, Member, State};

const ZONE_LABEL: &str = "zone";

pub(super) fn set_raft_role(
    state: &mut State,
    node: NodeId,
    role: RaftRole,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    let old = state.members.get(node).and_then(|member| member.raft_role);
    Refusal::unless(old.is_some_and(|old| old != role))?;
    Refusal::unless(role == RaftRole::Voter || state.members.voters().count() > 1)?;
    state.members.edit(node, changes, |member| member.raft_role = Some(role));
    changes.raft_roles.push((node, Some(role)));
    Ok(())
}

/// How many voters there are in the server's zone.
pub(crate) fn voters_beside(state: &State, server: &Member) -> usize {
    let zone = server.profile.labels.get(ZONE_LABEL);
    state.members.voters().filter(|voter| voter.profile.labels.get(ZONE_LABEL) == zone).count()
}
