//! The routes of one node, and what DNS says of a workload. Any server sends the shards of the
//! routes that have changed since a version.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Epoch, FullName, Listeners, Name, Sealed, Version};
use crate::state::routing::{MeshPeer, Service, route_shard};

/// In one answer.
pub(crate) const MAX_ENDPOINTS: usize = 256;

/// One proxy shows it to another, which then believes what it says of the client.
pub type RelayKey = [u8; 16];

#[derive(Clone, Debug, Default)]
pub struct RouteTable {
    pub version: Version,
    pub shards: BTreeMap<u8, Arc<ShardRoutes>>,
    /// `None` while no proxy forwards.
    pub relay_key: Option<RelayKey>,
    /// Those that have come, sealed to this node, each with its stamp.
    pub certificates: BTreeMap<FullName, (u64, Sealed)>,
    pub mesh: Option<Arc<Mesh>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShardRoutes {
    /// Where its hostnames are to be forwarded. Empty for an owner.
    pub owners: Vec<Listeners>,
    pub services: Vec<Service>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RouteUpdate {
    /// It has all that changed after this version.
    pub(crate) base: Version,
    pub(crate) version: Version,
    pub(crate) shards: Vec<(u8, Arc<ShardRoutes>)>,
    pub(crate) relay_key: Option<RelayKey>,
    /// `None` if it has not changed.
    pub(crate) mesh: Option<Option<Arc<Mesh>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoints {
    /// Of the state that they are from. Two servers may answer.
    pub version: Version,
    /// `None` if there is no such workload.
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
    /// Its own address, with the prefix of the whole overlay.
    pub ip: Ipv4Addr,
    pub prefix: u8,
    /// Where its peers reach it.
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

    /// False if the update is old, or does not follow on.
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
