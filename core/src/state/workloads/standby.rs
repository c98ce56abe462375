//! The nodes on which a workload has standby resources, and the revision that they run.

use std::sync::Arc;

use super::Workload;
use crate::model::NodeId;
use crate::state::{Revision, node_of};

impl Workload {
    /// What a new placement in the slot would run.
    pub(crate) fn revision_for(&self, slot: u32) -> Option<&Arc<Revision>> {
        node_of(slot).map_or(Some(&self.revision), |_| self.standby.as_ref())
    }

    /// The nodes whose standby slots have records.
    pub(crate) fn standby_nodes(&self) -> &[NodeId] {
        if self.standby.is_some() && !self.deleted { &self.monitor.listed } else { &[] }
    }
}
