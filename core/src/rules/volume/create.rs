//! Creating or growing a volume: finding its pool and its nodes, and charging them and its namespace.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::mirror::new_mirror;
use super::pool::pool_free;
use super::transfer::check_idle;
use super::{insert_volume, remove_volume, spare};
use crate::format::Level;
use crate::model::refusal::{MembershipRefusal, Refusal, VolumeRefusal};
use crate::model::spec::Spec;
use crate::model::{ByteCount, FullName, Name, NodeId, PoolKey, VolumeId};
use crate::rules::monitor;
use crate::state::{Changes, NewVolume, Outcome, PoolChoice, State, Subject, Volume};

/// A volume's nodes, and what it takes of each pool.
type Siting = (Vec<NodeId>, Vec<(PoolKey, ByteCount)>);

/// Creates the volume unless it exists. Asking again for the same volume charges nothing, so that
/// works even at the quota.
pub(super) fn create_volume(
    state: &mut State,
    request: &NewVolume,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    request.check()?;
    match state.volumes.named(&request.name) {
        Some(old) if old.request == *request => {
            return Ok(Outcome::Volume { id: old.id, created: false });
        }
        Some(_) => return Err(VolumeRefusal::VolumeDiffers(request.name.clone()).into()),
        None => {}
    }
    let id = add_volume_for(state, request, &[], changes)?;
    Ok(Outcome::Volume { id, created: true })
}

/// Adds a volume whose name is free, for these specs to use. On a refusal the state must be thrown away.
pub(super) fn add_volume_for(
    state: &mut State,
    request: &NewVolume,
    specs: &[&Spec],
    changes: &mut Changes,
) -> Result<VolumeId, Refusal> {
    let (pool, (nodes, charges)) = site(state, request, specs)?;
    let id = state.volumes.next_id(state.head.version);
    let FullName { namespace, name } = &request.name;
    let source = request.source.clone().unwrap_or_else(|| format!("{namespace}.{name}.{id}"));
    if let Some((node, ..)) = state.volumes.erasures().find(|(_, _, at)| at.source == source) {
        let eraser = state.members.get(node).map(|member| member.name.to_string());
        let eraser = eraser.unwrap_or_else(|| "the next worker to join".to_owned());
        return Err(VolumeRefusal::SourceBeingErased(eraser).into());
    }
    // A single-writer volume cannot share its source, since one writer for each volume would be
    // several writers of the data.
    if let Some(alias) = state.volumes.of_source(&source).find(|alias| {
        alias.name().namespace != request.name.namespace
            || alias.request.single_writer
            || request.single_writer
    }) {
        return Err(VolumeRefusal::SourceTaken { volume: alias.name().clone() }.into());
    }
    let before = state.namespaces.usage(&request.name.namespace);
    let volume = Volume {
        id,
        request: request.clone(),
        pool,
        source,
        nodes,
        charges,
        created_at: state.head.wall,
        made_on: BTreeSet::new(),
        left_on: Default::default(),
        image_data: None,
        mirror: request.mirror.then(|| new_mirror(state, id)).transpose()?,
        transfer: None,
        due: None,
    };
    changes.told.extend(volume.nodes.iter().filter(|_| request.mirror));
    insert_volume(state, Arc::new(volume));
    state.namespaces.check_quota(&request.name.namespace, &before)?;
    changes.touch(Subject::Volume(id, request.name.clone()));
    Ok(id)
}

/// Grows a volume. On a refusal the state must be thrown away.
pub(crate) fn grow_volume(
    state: &mut State,
    name: &FullName,
    size: ByteCount,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    size.check_storage().map_err(VolumeRefusal::InvalidSize)?;
    let (mut volume, before) =
        (state.volumes.found(name)?.clone(), state.namespaces.usage(&name.namespace));
    check_idle(&volume)?;
    if size < volume.request.size {
        let (volume, size) = (name.clone(), volume.request.size);
        return Err(VolumeRefusal::VolumeCannotShrink { volume, size }.into());
    }
    remove_volume(state, &volume, changes);
    volume.request.size = size;
    let is_shared = volume.nodes.is_empty();
    let remaining =
        Vec::from_iter(volume.nodes.iter().copied().filter(|&it| !state.is_removed(it)));
    if volume.mirror.is_none() {
        // A single instance waits for the first copy of its image's data, since the others are older.
        let home = volume.nodes.first().copied().filter(|_| volume.image_data.is_some());
        volume.nodes.retain(|&node| remaining.contains(&node) || Some(node) == home);
        volume.left_on.retain(|_, node| Some(*node) == home);
    }
    if remaining.is_empty() && !is_shared {
        return Err(VolumeRefusal::VolumeLost(name.clone()).into());
    }
    (_, volume.charges) = charges(state, &volume.pool, &volume.request, remaining)?;
    // The copy of a removed node is charged until it is replaced, or its machine comes back with it.
    let removed = volume.nodes.iter().filter(|&&it| state.is_removed(it));
    volume
        .charges
        .extend(removed.map(|&it| (PoolKey { name: volume.pool.clone(), node: Some(it) }, size)));
    let id = volume.id;
    insert_volume(state, Arc::new(volume));
    state.namespaces.check_quota(&name.namespace, &before)?;
    // With fewer nodes, the volume may anchor its users.
    let users = state.volumes.attachments(name).filter(|_| state.level() > Level::One);
    for user in Vec::from_iter(users) {
        monitor::edit_instance(state, user.instance, changes, |_| {});
    }
    Ok(Outcome::Volume { id, created: false })
}

fn site(state: &State, request: &NewVolume, specs: &[&Spec]) -> Result<(Name, Siting), Refusal> {
    let (pools, unknown) = match &request.pool {
        PoolChoice::Named(name) => {
            (BTreeSet::from([name.clone()]), VolumeRefusal::UnknownPool(name.clone()))
        }
        PoolChoice::Class(class) => {
            let of_class = super::pools(state).filter(|(_, pool)| pool.class == *class);
            (
                of_class.map(|(key, _)| key.name).collect(),
                VolumeRefusal::UnknownClass(class.clone()),
            )
        }
    };
    let mut refusal = None;
    for pool in pools {
        match site_in(state, &pool, request, specs) {
            Ok(siting) => return Ok((pool, siting)),
            Err(first) => refusal.get_or_insert(first),
        };
    }
    Err(refusal.unwrap_or(unknown.into()))
}

fn site_in(
    state: &State,
    pool: &Name,
    request: &NewVolume,
    specs: &[&Spec],
) -> Result<Siting, Refusal> {
    let shared = state.volumes.shared_pool(pool).is_some();
    let local = |node| PoolKey { name: pool.clone(), node: Some(node) };
    if !shared && !state.members.iter().any(|member| member.profile.pools.contains_key(pool)) {
        return Err(VolumeRefusal::UnknownPool(pool.clone()).into());
    }
    if shared && !request.nodes.is_empty() {
        return Err(VolumeRefusal::NodesOfSharedPool(pool.clone()).into());
    }
    if !shared && request.single_writer {
        return Err(VolumeRefusal::SingleWriterOfLocalPool(pool.clone()).into());
    }
    if shared || request.mirror || !request.nodes.is_empty() {
        let named = request.nodes.iter().map(|name| {
            state
                .members
                .named(name)
                .map(|member| member.id)
                .ok_or_else(|| MembershipRefusal::NodeNotFound(name.clone()))
        });
        let nodes = named.collect::<Result<Vec<_>, _>>()?;
        if request.mirror {
            return charges(state, pool, request, spare::pair(state, pool, request, nodes, specs)?);
        }
        let nodes = BTreeSet::from_iter(nodes);
        return charges(state, pool, request, nodes.into_iter().collect());
    }
    let ready = state.members.iter().filter(|member| member.takes_instances());
    let mut nodes: Vec<_> = ready
        .filter_map(|member| Some((Reverse(pool_free(state, &local(member.id))?), member.id)))
        .collect();
    nodes.sort_unstable();
    let mut sitings = nodes.into_iter().map(|(_, node)| charges(state, pool, request, vec![node]));
    let first = sitings.next().ok_or_else(|| VolumeRefusal::PoolHasNoReadyNode(pool.clone()))?;
    first.or_else(|refusal| sitings.find(Result::is_ok).unwrap_or(Err(refusal)))
}

/// What the volume takes of each pool. A shared pool is charged once, and a node's own pool on each
/// of `nodes`.
pub(super) fn charges(
    state: &State,
    pool: &Name,
    request: &NewVolume,
    nodes: Vec<NodeId>,
) -> Result<Siting, Refusal> {
    let mut sizes = request.also_charges.clone();
    sizes.entry(pool.clone()).or_default().0 += request.size.0;
    let mut charges = Vec::new();
    for (name, size) in sizes {
        let once = nodes.is_empty() || state.volumes.shared_pool(&name).is_some();
        for node in if once { vec![None] } else { nodes.iter().copied().map(Some).collect() } {
            let key = PoolKey { name: name.clone(), node };
            let (pool, node) = (
                name.clone(),
                node.and_then(|node| state.members.get(node)).map(|member| member.name.clone()),
            );
            match (pool_free(state, &key), node) {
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
