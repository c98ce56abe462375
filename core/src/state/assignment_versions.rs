//! The last entry that changed each node's assignments.

use super::IdMap;
use crate::model::{NodeId, Version};

#[derive(Clone, Debug, Default)]
pub(crate) struct AssignmentVersions(IdMap<NodeId, Version>);

impl AssignmentVersions {
    pub(crate) fn of(&self, node: NodeId) -> Version {
        self.0.get(node).copied().unwrap_or_default()
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = (NodeId, Version)> {
        self.0.iter().map(|(node, &version)| (node, version))
    }

    pub(crate) fn insert(&mut self, node: NodeId, version: Version) {
        self.0.insert(node, version);
    }

    pub(crate) fn remove(&mut self, node: NodeId) {
        self.0.remove(node);
    }
}
