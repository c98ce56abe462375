//! What every node needs to know of the cluster, even with no state of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{NodeId, Version};

/// Every node keeps the newest directory that it has seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory {
    pub version: Version,
    pub servers: BTreeMap<NodeId, SocketAddr>,
    /// The highest id that had been given out at `version`.
    pub last_node: NodeId,
    pub floor: u32,
    pub certificate_lifetime: Duration,
}

/// Only a node with a container's private port asks for these, since they grow with the cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberAddresses {
    pub version: Version,
    pub ips: BTreeSet<IpAddr>,
}

impl Directory {
    /// Whether this server has been removed. Ask only about a node whose certificate is a server's,
    /// since workers are never listed.
    pub fn has_removed(&self, server: NodeId) -> bool {
        server <= self.last_node && !self.servers.contains_key(&server)
    }
}
