//! How old each node's copy of a sync's data is.

use serde::{Deserialize, Serialize};

use super::Workload;
use crate::model::{ClusterTime, Name, NodeId, WallTime};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SyncCopy {
    /// When the last sync that succeeded began, or when the sync was declared or started.
    pub as_of: ClusterTime,
    pub rpo_breached_at: Option<WallTime>,
}

impl Workload {
    pub fn rpo_breaches(&self) -> impl Iterator<Item = (&Name, NodeId, WallTime)> {
        let copies = self.monitor.copies.iter();
        copies.filter_map(|((sync, node), copy)| Some((sync, *node, copy.rpo_breached_at?)))
    }
}
