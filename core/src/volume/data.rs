//! Where a volume's data is, and erasing it. An erasure is a node's duty until that node has
//! confirmed it, and until then no new volume may take the source.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Volume, VolumeId};
use crate::membership::{NodeId, Profile};
use crate::name::Name;
use crate::state::{Changes, Refusal, State};
use crate::workload::Revision;

/// How many erasures a node is told of at a time.
const ERASURES_AT_ONCE: usize = 16;
/// No node has this id. It holds the erasures of shared pools while there is no worker.
const NEXT_WORKER: NodeId = NodeId(0);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub pool: Name,
    /// A shared pool's. Only a node knows where its own are just now.
    pub pool_path: Option<String>,
    pub source: String,
}

/// A volume on one machine: the entry `source` of the directory `pool`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeDirectory {
    pub pool: String,
    pub source: String,
}

impl Location {
    /// `None` if the node no longer has the pool.
    pub fn on(&self, node: &Profile) -> Option<VolumeDirectory> {
        let pool = self.pool_path.as_ref().or_else(|| Some(&node.pools.get(&self.pool)?.path))?;
        Some(VolumeDirectory { pool: pool.clone(), source: self.source.clone() })
    }
}

impl VolumeDirectory {
    pub fn path(&self) -> String {
        format!("{}/{}", self.pool.trim_end_matches('/'), self.source)
    }
}

impl State {
    /// With the node that must erase each.
    pub fn erasures(&self) -> impl Iterator<Item = (NodeId, VolumeId, &Location)> {
        self.volumes.erasures.iter().map(|(&(node, id), location)| (node, id, location))
    }

    pub(crate) fn erasures_on(&self, node: NodeId) -> BTreeMap<VolumeId, Location> {
        let own = self.volumes.erasures.range((node, VolumeId(0))..=(node, VolumeId(u64::MAX)));
        own.take(ERASURES_AT_ONCE).map(|(&(_, id), location)| (id, location.clone())).collect()
    }

    /// Of those of the revision's volumes that the node reaches.
    pub(crate) fn locations(&self, revision: &Revision, node: NodeId) -> BTreeMap<Name, Location> {
        let located = revision.spec.template.volumes.iter().filter_map(|used| {
            let volume = self.volume(&revision.full_name().sibling(&used.name))?;
            volume.reaches(node).then(|| (used.name.clone(), self.location(volume)))
        });
        located.collect()
    }

    /// For a volume that has been removed. True if none of its data is another volume's.
    pub(super) fn order_erasure(&mut self, volume: &Volume, changes: &mut Changes) -> bool {
        let aliases = self.volumes_of_source(&volume.source);
        let aliases: Vec<_> = aliases.filter(|alias| alias.pool == volume.pool).collect();
        let mut nodes = volume.nodes.clone();
        nodes.retain(|&node| !self.is_removed(node));
        nodes.extend(volume.nodes.is_empty().then(|| self.shared_eraser()));
        let copies = nodes.len();
        nodes.retain(|&node| !aliases.iter().any(|alias| alias.reaches(node)));
        for &node in &nodes {
            self.give_erasure(node, volume.id, self.location(volume), changes);
        }
        nodes.len() == copies
    }

    /// What a removed node had to erase of its own pools has gone with it.
    pub(crate) fn pass_erasures_on(&mut self, removed: NodeId, changes: &mut Changes) {
        let own = self.erasures().filter(|&(node, ..)| node == removed);
        for (id, location) in own.map(|(_, id, at)| (id, at.clone())).collect::<Vec<_>>() {
            self.volumes.erasures.remove(&(removed, id));
            if location.pool_path.is_some() {
                self.give_erasure(self.shared_eraser(), id, location, changes);
            }
        }
    }

    /// For when a node has joined.
    pub(crate) fn hand_out_erasures(&mut self, changes: &mut Changes) {
        self.pass_erasures_on(NEXT_WORKER, changes);
    }

    pub(super) fn confirm_erasure(
        &mut self,
        node: NodeId,
        id: VolumeId,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        self.volumes.erasures.remove(&(node, id)).ok_or(Refusal::Overtaken)?;
        changes.nodes.push(node);
        Ok(())
    }

    fn give_erasure(&mut self, node: NodeId, id: VolumeId, at: Location, changes: &mut Changes) {
        self.volumes.erasures.insert((node, id), at);
        changes.nodes.extend((node != NEXT_WORKER).then_some(node));
    }

    fn shared_eraser(&self) -> NodeId {
        let workers = self.members().filter(|member| member.roles.worker);
        workers.min_by_key(|member| member.live_lease().is_none()).map_or(NEXT_WORKER, |one| one.id)
    }

    fn location(&self, volume: &Volume) -> Location {
        let shared =
            self.volumes.shared_pools.get(&volume.pool).filter(|_| volume.nodes.is_empty());
        let pool_path = shared.map(|pool| pool.path.clone());
        Location { pool: volume.pool.clone(), pool_path, source: volume.source.clone() }
    }
}
