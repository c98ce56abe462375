//! Creating or growing a volume: finding its pool and its nodes, and charging them and its namespace.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{PoolKey, Volume, VolumeId, VolumeRefusal};
use crate::catalog::{Labels, Subject, check_labels};
use crate::format::encoded_bytes;
use crate::membership::{MembershipRefusal, NodeId};
use crate::name::{FullName, Name, NodeName};
use crate::placement::ByteCount;
use crate::state::{Changes, Outcome, Refusal, State};
use crate::workload::is_plain_path;

/// One volume's request, encoded.
pub(super) const MAX_VOLUME_BYTES: usize = 16 * 1024;
/// The longest name that a directory can have.
pub(super) const MAX_SOURCE_BYTES: usize = 255;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewVolume {
    pub name: FullName,
    pub pool: PoolChoice,
    pub size: ByteCount,
    /// What it takes of other pools, for a journal or a backup, say.
    pub also_charges: BTreeMap<Name, ByteCount>,
    /// For a node's pool: one node for a local volume, or several for a copy on each. If it is
    /// empty, the ready worker with most room is chosen.
    pub nodes: Vec<NodeName>,
    /// For a shared pool: it is attached for writing to one epoch at a time.
    pub single_writer: bool,
    /// Its directory in the pool. Volumes that give the same source name the same data.
    pub source: Option<String>,
    pub labels: Labels,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PoolChoice {
    Named(Name),
    /// The first pool of this class, by name, that has room.
    Class(Name),
}

/// A volume's nodes, and what it takes of each pool.
type Siting = (Vec<NodeId>, Vec<(PoolKey, ByteCount)>);

impl NewVolume {
    pub fn new(name: FullName, pool: PoolChoice, size: ByteCount) -> Self {
        Self {
            name,
            pool,
            size,
            also_charges: BTreeMap::new(),
            nodes: Vec::new(),
            single_writer: false,
            source: None,
            labels: Labels::new(),
        }
    }

    fn check(&self) -> Result<(), VolumeRefusal> {
        for size in self.also_charges.values().chain([&self.size]) {
            size.check_storage().map_err(VolumeRefusal::InvalidSize)?;
        }
        check_labels(&self.labels).map_err(VolumeRefusal::InvalidLabel)?;
        if self.source.as_ref().is_some_and(|source| {
            !is_plain_path(source) || source.contains('/') || source.len() > MAX_SOURCE_BYTES
        }) {
            return Err(VolumeRefusal::InvalidSource);
        }
        (encoded_bytes(self) <= MAX_VOLUME_BYTES).then_some(()).ok_or(VolumeRefusal::VolumeTooLarge)
    }
}

impl State {
    /// Get or create: asking again for the same volume charges nothing, so it works at the quota.
    pub(super) fn create_volume(
        &mut self,
        request: &NewVolume,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        request.check()?;
        match self.volume(&request.name) {
            Some(old) if old.request == *request => {
                return Ok(Outcome::Volume { id: old.id, created: false });
            }
            Some(_) => return Err(VolumeRefusal::VolumeDiffers(request.name.clone()).into()),
            None => {}
        }
        let (pool, (nodes, charges)) = self.site(request)?;
        let id = VolumeId(self.head.version.0);
        let FullName { namespace, name } = &request.name;
        let source = request.source.clone().unwrap_or_else(|| format!("{namespace}.{name}.{id}"));
        if let Some((node, ..)) = self.erasures().find(|(_, _, at)| at.source == source) {
            let eraser = self.member(node).map(|member| member.name.to_string());
            let eraser = eraser.unwrap_or_else(|| "the next worker to join".to_owned());
            return Err(VolumeRefusal::SourceBeingErased(eraser).into());
        }
        // One writer for each volume would not be one writer of the data.
        if let Some(alias) = self.volumes_of_source(&source).find(|alias| {
            alias.name().namespace != request.name.namespace
                || alias.request.single_writer
                || request.single_writer
        }) {
            return Err(VolumeRefusal::SourceTaken { volume: alias.name().clone() }.into());
        }
        let before = self.usage(&request.name.namespace);
        let volume = Volume {
            id,
            request: request.clone(),
            pool,
            source,
            nodes,
            charges,
            created_at: self.head.wall,
        };
        self.insert_volume(Arc::new(volume));
        self.check_quota(&request.name.namespace, &before)?;
        changes.touch(Subject::Volume(id, request.name.clone()));
        Ok(Outcome::Volume { id, created: true })
    }

    /// On a refusal the state must be thrown away.
    pub(crate) fn grow_volume(
        &mut self,
        name: &FullName,
        size: ByteCount,
        changes: &mut Changes,
    ) -> Result<Outcome, Refusal> {
        size.check_storage().map_err(VolumeRefusal::InvalidSize)?;
        let found = self.volume(name).ok_or_else(|| VolumeRefusal::VolumeNotFound(name.clone()));
        let (mut volume, before) = (found?.clone(), self.usage(&name.namespace));
        if size < volume.request.size {
            let (volume, size) = (name.clone(), volume.request.size);
            return Err(VolumeRefusal::VolumeCannotShrink { volume, size }.into());
        }
        self.remove_volume(&volume, changes);
        volume.request.size = size;
        let is_shared = volume.nodes.is_empty();
        volume.nodes.retain(|&node| !self.is_removed(node));
        if volume.nodes.is_empty() && !is_shared {
            return Err(VolumeRefusal::VolumeLost(name.clone()).into());
        }
        (_, volume.charges) = self.charges(&volume.pool, &volume.request, volume.nodes.clone())?;
        let id = volume.id;
        self.insert_volume(Arc::new(volume));
        self.check_quota(&name.namespace, &before)?;
        Ok(Outcome::Volume { id, created: false })
    }

    fn site(&self, request: &NewVolume) -> Result<(Name, Siting), Refusal> {
        let (pools, unknown) = match &request.pool {
            PoolChoice::Named(name) => {
                (BTreeSet::from([name.clone()]), VolumeRefusal::UnknownPool(name.clone()))
            }
            PoolChoice::Class(class) => {
                let of_class = self.pools().filter(|(_, pool)| pool.class == *class);
                (
                    of_class.map(|(key, _)| key.name).collect(),
                    VolumeRefusal::UnknownClass(class.clone()),
                )
            }
        };
        let mut refusal = None;
        for pool in pools {
            match self.site_in(&pool, request) {
                Ok(siting) => return Ok((pool, siting)),
                Err(first) => refusal.get_or_insert(first),
            };
        }
        Err(refusal.unwrap_or(unknown.into()))
    }

    fn site_in(&self, pool: &Name, request: &NewVolume) -> Result<Siting, Refusal> {
        let shared = self.volumes.shared_pools.contains_key(pool);
        let local = |node| PoolKey { name: pool.clone(), node: Some(node) };
        if !shared && !self.members().any(|member| member.profile.pools.contains_key(pool)) {
            return Err(VolumeRefusal::UnknownPool(pool.clone()).into());
        }
        if shared && !request.nodes.is_empty() {
            return Err(VolumeRefusal::NodesOfSharedPool(pool.clone()).into());
        }
        if !shared && request.single_writer {
            return Err(VolumeRefusal::SingleWriterOfLocalPool(pool.clone()).into());
        }
        if shared || !request.nodes.is_empty() {
            let named = request.nodes.iter().map(|name| {
                self.member_named(name)
                    .map(|member| member.id)
                    .ok_or_else(|| MembershipRefusal::NodeNotFound(name.clone()))
            });
            let nodes = named.collect::<Result<BTreeSet<_>, _>>()?;
            return self.charges(pool, request, nodes.into_iter().collect());
        }
        let ready = self.members().filter(|member| member.takes_instances());
        let mut nodes: Vec<_> = ready
            .filter_map(|member| Some((Reverse(self.pool_free(&local(member.id))?), member.id)))
            .collect();
        nodes.sort_unstable();
        let mut sitings =
            nodes.into_iter().map(|(_, node)| self.charges(pool, request, vec![node]));
        let first =
            sitings.next().ok_or_else(|| VolumeRefusal::PoolHasNoReadyNode(pool.clone()))?;
        first.or_else(|refusal| sitings.find(Result::is_ok).unwrap_or(Err(refusal)))
    }

    /// A shared pool is charged once, and a node's on each of `nodes`.
    fn charges(
        &self,
        pool: &Name,
        request: &NewVolume,
        nodes: Vec<NodeId>,
    ) -> Result<Siting, Refusal> {
        let mut sizes = request.also_charges.clone();
        sizes.entry(pool.clone()).or_default().0 += request.size.0;
        let mut charges = Vec::new();
        for (name, size) in sizes {
            let once = nodes.is_empty() || self.volumes.shared_pools.contains_key(&name);
            for node in if once { vec![None] } else { nodes.iter().copied().map(Some).collect() } {
                let key = PoolKey { name: name.clone(), node };
                let (pool, node) = (
                    name.clone(),
                    node.and_then(|node| self.member(node)).map(|member| member.name.clone()),
                );
                match (self.pool_free(&key), node) {
                    (None, None) => return Err(VolumeRefusal::UnknownPool(pool).into()),
                    (None, Some(node)) => {
                        return Err(VolumeRefusal::PoolNotOnNode { pool, node }.into());
                    }
                    (Some(free), node) if free < size => {
                        return Err(VolumeRefusal::PoolFull {
                            pool,
                            node,
                            short: ByteCount(size.0 - free.0),
                        }
                        .into());
                    }
                    _ => charges.push((key, size)),
                }
            }
        }
        Ok((nodes, charges))
    }
}
