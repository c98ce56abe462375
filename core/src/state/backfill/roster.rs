//! The roster: whose census a plan waits for, as the operator signed it.

use serde::{Deserialize, Serialize};

use crate::model::{Hash, NodeId, NodeName, Version, hash};

pub(crate) const REGION_LABEL: &str = "region";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// The entry that published the roster.
    pub revision: Version,
    pub home_region: String,
    /// A hash of the version floor when the roster was published.
    pub floor_digest: Hash,
    /// The members, in the order of their ids.
    pub nodes: Vec<RosterNode>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RosterNode {
    pub id: NodeId,
    pub name: NodeName,
    /// The node's label `region`, or else the home region.
    pub region: String,
    pub census_key: [u8; 32],
}

impl Roster {
    pub fn node(&self, id: NodeId) -> Option<&RosterNode> {
        Some(&self.nodes[self.nodes.binary_search_by_key(&id, |node| node.id).ok()?])
    }

    pub(crate) fn digest(&self) -> Hash {
        hash(&(&self.home_region, self.floor_digest, &self.nodes))
    }
}
