//! Which nodes a roster has now, and whether the published one still matches them.

use crate::model::refusal::BackfillRefusal;
use crate::model::{check_labels, hash};
use crate::state::State;
use crate::state::backfill::{REGION_LABEL, Roster, RosterNode};

/// The roster that this entry would publish.
pub(super) fn current_roster(state: &State, home_region: &str) -> Result<Roster, BackfillRefusal> {
    let as_label = [(REGION_LABEL.to_owned(), home_region.to_owned())].into();
    if home_region.is_empty() || check_labels(&as_label).is_err() {
        return Err(BackfillRefusal::InvalidRegion);
    }
    let floor = state.floor();
    if let Some(old) = state.members.remaining().find(|it| it.profile.release.level < floor) {
        return Err(BackfillRefusal::NodeBelowFloor(old.name.clone()));
    }
    let nodes = state.members.remaining().map(|member| RosterNode {
        id: member.id,
        name: member.name.clone(),
        region: member.profile.labels.get(REGION_LABEL).map_or(home_region, |it| it).to_owned(),
        census_key: member.keys.census,
    });
    Ok(Roster {
        revision: state.version(),
        home_region: home_region.to_owned(),
        floor_digest: hash(&floor),
        nodes: nodes.collect(),
    })
}

/// The published roster, and whether its nodes are still the cluster's members. It is refused if
/// the floor has changed since.
pub(super) fn published_roster(
    state: &State,
) -> Result<(&std::sync::Arc<Roster>, bool), BackfillRefusal> {
    let published = state.backfill.roster().ok_or(BackfillRefusal::RosterUnpublished)?;
    let current = current_roster(state, &published.home_region)?;
    match current.floor_digest == published.floor_digest {
        true => Ok((published, current.nodes == published.nodes)),
        false => Err(BackfillRefusal::FloorChanged),
    }
}
