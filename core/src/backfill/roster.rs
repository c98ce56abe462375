//! The roster: whose census a plan waits for, as the operator signed it.

use serde::{Deserialize, Serialize};

use super::BackfillRefusal;
use super::signed::{Hash, hash};
use crate::catalog::check_labels;
use crate::membership::NodeId;
use crate::name::NodeName;
use crate::state::{State, Version};

const REGION_LABEL: &str = "region";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// The entry that published it.
    pub revision: Version,
    pub home_region: String,
    /// Of the version floor.
    pub floor_digest: Hash,
    /// In the order of their ids.
    pub nodes: Vec<RosterNode>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RosterNode {
    pub id: NodeId,
    pub name: NodeName,
    /// Its label, or else the home region.
    pub region: String,
    pub census_key: [u8; 32],
}

impl Roster {
    pub fn node(&self, id: NodeId) -> Option<&RosterNode> {
        Some(&self.nodes[self.nodes.binary_search_by_key(&id, |node| node.id).ok()?])
    }

    pub(super) fn digest(&self) -> Hash {
        hash(&(&self.home_region, self.floor_digest, &self.nodes))
    }
}

impl State {
    /// As it would be published by this entry.
    pub(super) fn current_roster(&self, home_region: &str) -> Result<Roster, BackfillRefusal> {
        let as_label = [(REGION_LABEL.to_owned(), home_region.to_owned())].into();
        if home_region.is_empty() || check_labels(&as_label).is_err() {
            return Err(BackfillRefusal::InvalidRegion);
        }
        let floor = self.floor();
        if let Some(old) = self.remaining_members().find(|it| it.profile.release.level < floor) {
            return Err(BackfillRefusal::NodeBelowFloor(old.name.clone()));
        }
        let nodes = self.remaining_members().map(|member| RosterNode {
            id: member.id,
            name: member.name.clone(),
            region: member.profile.labels.get(REGION_LABEL).map_or(home_region, |it| it).to_owned(),
            census_key: member.keys.census,
        });
        Ok(Roster {
            revision: self.version(),
            home_region: home_region.to_owned(),
            floor_digest: hash(&floor),
            nodes: nodes.collect(),
        })
    }

    /// The published one, if its floor still holds, and whether its members are still the cluster's.
    pub(super) fn published_roster(
        &self,
    ) -> Result<(&std::sync::Arc<Roster>, bool), BackfillRefusal> {
        let published = self.backfill.roster.as_ref().ok_or(BackfillRefusal::RosterUnpublished)?;
        let current = self.current_roster(&published.home_region)?;
        match current.floor_digest == published.floor_digest {
            true => Ok((published, current.nodes == published.nodes)),
            false => Err(BackfillRefusal::FloorChanged),
        }
    }
}
