//! The routes of one node. Any server sends the shards that have changed since a version.

use std::collections::BTreeMap;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::shards::{Versions, View};
use super::{Listeners, Mesh, Service};
use crate::keys::Sealed;
use crate::membership::{Member, NodeId};
use crate::name::FullName;
use crate::secret::SecretVersion;
use crate::state::{State, Version};

/// One proxy shows it to another, which then believes what it says of the client.
pub type RelayKey = [u8; 16];

#[derive(Clone, Debug, Default)]
pub struct Table {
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
pub(crate) struct TableUpdate {
    /// It has all that changed after this version.
    base: Version,
    version: Version,
    shards: Vec<(u8, Arc<ShardRoutes>)>,
    relay_key: Option<RelayKey>,
    /// `None` if it has not changed.
    mesh: Option<Option<Arc<Mesh>>>,
}

impl Table {
    pub(crate) fn idle_timeout(&self, name: &FullName) -> Option<std::time::Duration> {
        let shard = self.shards.get(&super::route_shard(name))?;
        shard.services.iter().find(|it| it.workload == *name)?.idle_timeout
    }

    pub fn services(&self) -> impl Iterator<Item = &Service> {
        self.shards.values().flat_map(|shard| &shard.services)
    }

    /// False if the update is old, or does not follow on.
    pub(crate) fn apply(&mut self, update: TableUpdate) -> bool {
        let follows = (update.base..update.version).contains(&self.version);
        if follows {
            (self.version, self.relay_key) = (update.version, update.relay_key);
            self.shards.extend(update.shards);
            self.mesh = update.mesh.unwrap_or(self.mesh.take());
        }
        follows
    }
}

impl State {
    /// The last entry that changed the node's table. It is 0 until there has been anything to route.
    pub(crate) fn table_version(&self, node: NodeId) -> Version {
        let Some(member) = self.member(node) else { return Version(0) };
        let shards = self
            .routing
            .shards
            .iter()
            .map(|(&number, shard)| self.version_for(member, number, shard.versions));
        shards.fold(self.routing.mesh_version, Version::max)
    }

    pub(crate) fn table_update(&self, node: NodeId, base: Version) -> Option<TableUpdate> {
        let (member, routing) = (self.member(node)?, &self.routing);
        let changed = routing
            .shards
            .iter()
            .filter(|&(&number, shard)| self.version_for(member, number, shard.versions) > base);
        let shards = changed.filter_map(|(&number, shard)| {
            let view = self.view(member, number)?;
            let owners =
                if view == View::Forwarder { self.shard_owners(number) } else { Vec::new() };
            let owners = owners.iter().map(|owner| routing.proxies[owner]).collect();
            let services =
                shard.services.values().filter_map(|(_, service)| service.seen_by(view)).collect();
            Some((number, Arc::new(ShardRoutes { owners, services })))
        });
        let forwards = !routing.owners.is_empty() && member.profile.ingress != Listeners::default();
        Some(TableUpdate {
            base,
            version: self.table_version(node),
            shards: shards.collect(),
            relay_key: forwards.then(|| self.relay_key()),
            mesh: (routing.mesh_version > base).then(|| self.mesh(member)),
        })
    }

    /// `None` unless the node ends TLS with it for this workload.
    pub(crate) fn certificate_for(
        &self,
        node: NodeId,
        workload: &FullName,
        secret: &FullName,
    ) -> Option<SecretVersion> {
        let member = self.member(node).filter(|it| it.profile.ingress.https.is_some())?;
        self.view(member, super::route_shard(workload)).filter(|&view| view == View::Owner)?;
        self.service(workload)?.certificates().find(|(name, _)| name == secret)?;
        Some(self.secret(secret)?.latest().clone())
    }

    /// The version that the node must have, to be up to date with something of this shard.
    pub(super) fn version_for(&self, member: &Member, shard: u8, versions: Versions) -> Version {
        self.view(member, shard)
            .map_or(Version(0), |view| versions[view as usize].max(self.routing.layout))
    }

    /// Only servers and the holder of `root.key` know what it is made of.
    fn relay_key(&self) -> RelayKey {
        let hash = digest(&SHA256, &[b"berth relay", &self.keyring.recovery_key.0[..]].concat());
        *hash.as_ref().first_chunk().expect("SHA-256 has 32 bytes")
    }
}
