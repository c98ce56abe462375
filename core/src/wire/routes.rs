//! The routes of one node, and what DNS says of a workload. Any server sends the shards of the
//! routes that have changed since a version.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Epoch, FullName, Listeners, Name, Sealed, Version};
use crate::state::routing::{MeshPeer, Service, route_shard};

/// The most endpoints that one DNS answer has.
pub(crate) const MAX_ENDPOINTS: usize = 256;

/// One proxy shows this key to another, which then believes what the first says of the client.
pub type RelayKey = [u8; 16];

#[derive(Clone, Debug, Default)]
pub struct RouteTable {
    pub version: Version,
    pub shards: BTreeMap<u8, Arc<ShardRoutes>>,
    /// This is `None` while no proxy forwards.
    pub relay_key: Option<RelayKey>,
    /// The certificates that have arrived, sealed to this node, each with the number that changes
    /// with its value.
    pub certificates: BTreeMap<FullName, (u64, Sealed)>,
    pub mesh: Option<Arc<Mesh>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShardRoutes {
    /// The proxies to which the shard's hostnames are forwarded. This is empty if the node is
    /// itself an owner.
    pub owners: Vec<Listeners>,
    pub services: Vec<Service>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RouteUpdate {
    /// The update has all that changed after this version.
    pub(crate) base: Version,
    pub(crate) version: Version,
    pub(crate) shards: Vec<(u8, Arc<ShardRoutes>)>,
    pub(crate) relay_key: Option<RelayKey>,
    /// The outer `None` means that the overlay has not changed, and the inner that it is off.
    pub(crate) mesh: Option<Option<Arc<Mesh>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoints {
    /// The version of the state that the answer is from. Two servers may answer, and this tells
    /// which is newer.
    pub version: Version,
    /// The healthy instances, or `None` if there is no such workload.
    pub healthy: Option<Vec<Endpoint>>,
}

/// One address of an instance, and its ports there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub epoch: Epoch,
    pub ip: IpAddr,
    pub ports: Vec<(Name, u16)>,
}

/// The overlay as one node has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mesh {
    /// The node's own overlay address. `prefix` is that of the whole overlay.
    pub ip: Ipv4Addr,
    pub prefix: u8,
    /// Where the node's peers reach it.
    pub listen: std::net::IpAddr,
    pub peers: Vec<MeshPeer>,
}

impl RouteTable {
    pub(crate) fn idle_timeout(&self, name: &FullName) -> Option<std::time::Duration> {
        let shard = self.shards.get(&route_shard(name))?;
        shard.services.iter().find(|it| it.workload == *name)?.idle_timeout
    }

    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.shards.values().flat_map(|shard| &shard.services)
    }

    /// Returns false, and changes nothing, if the update is old or does not follow on.
    pub(crate) fn apply(&mut self, update: RouteUpdate) -> bool {
        let follows = (update.base..update.version).contains(&self.version);
        if follows {
            (self.version, self.relay_key) = (update.version, update.relay_key);
            self.shards.extend(update.shards);
            self.mesh = update.mesh.unwrap_or(self.mesh.take());
        }
        follows
    }
}
