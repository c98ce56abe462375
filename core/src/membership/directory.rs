//! What every node needs to know of the cluster, even with no state of its own.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::NodeId;
use crate::state::{State, Version};

/// Every node keeps the newest that it has seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory {
    pub version: Version,
    pub servers: BTreeMap<NodeId, SocketAddr>,
    /// The highest id that had been given out at `version`.
    pub last_node: NodeId,
    pub floor: u32,
    pub certificate_lifetime: Duration,
}

impl Directory {
    /// For a node whose certificate is a server's.
    pub fn has_removed(&self, server: NodeId) -> bool {
        server <= self.last_node && !self.servers.contains_key(&server)
    }
}

impl State {
    pub fn directory(&self) -> Directory {
        Directory {
            version: self.head.directory_version,
            servers: self.servers().map(|server| (server.id, server.profile.address)).collect(),
            last_node: self.head.directory_last_node,
            floor: self.head.floor,
            certificate_lifetime: self.settings().certificate_lifetime,
        }
    }

    pub(crate) fn revise_directory(&mut self) {
        self.head.directory_version = self.head.version;
        self.head.directory_last_node = NodeId(self.head.last_node);
    }
}
