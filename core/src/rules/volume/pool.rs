//! Declaring and deleting shared pools, and how much room a pool has.

use crate::model::refusal::{Refusal, VolumeRefusal};
use crate::model::{ByteCount, MAX_SHARED_POOLS, Name, Pool, PoolEdit, PoolKey};
use crate::state::State;

/// Every pool: the shared ones, and then each node's.
pub fn pools(state: &State) -> impl Iterator<Item = (PoolKey, &Pool)> {
    let shared = state.volumes.shared_pools().map(|(name, pool)| (name, None, pool));
    let local = state.members.iter().flat_map(|member| {
        member.profile.pools.iter().map(|(name, pool)| (name, Some(member.id), pool))
    });
    shared.chain(local).map(|(name, node, pool)| (PoolKey { name: name.clone(), node }, pool))
}

pub(crate) fn edited_pool(state: &State, name: &Name, edit: PoolEdit) -> Pool {
    let new = || (name.clone(), format!("/mnt/{name}"));
    let (class, path) = state
        .volumes
        .shared_pool(name)
        .map_or_else(new, |old| (old.class.clone(), old.path.clone()));
    Pool { class: edit.class.unwrap_or(class), size: edit.size, path: edit.path.unwrap_or(path) }
}

/// The room that is left in the pool, or `None` if there is no such pool.
pub(super) fn pool_free(state: &State, key: &PoolKey) -> Option<ByteCount> {
    let pool = match key.node {
        None => state.volumes.shared_pool(&key.name),
        Some(node) => state.members.get(node)?.profile.pools.get(&key.name),
    };
    Some(ByteCount(pool?.size.0.saturating_sub(state.volumes.pool_used(key).0)))
}

pub(super) fn put_pool(state: &mut State, name: &Name, pool: &Pool) -> Result<(), Refusal> {
    pool.check()?;
    let (pools, old) = (|| state.volumes.shared_pools(), state.volumes.shared_pool(name));
    pool.check_apart(name, pools().chain(state.members.iter().flat_map(|one| &one.profile.pools)))?;
    if old.is_some_and(|old| old.path != pool.path) && has_volumes(state, name) {
        return Err(VolumeRefusal::PoolCannotMove(name.clone()).into());
    }
    if old.is_none() {
        check_not_local(state, name)?;
        if pools().len() >= MAX_SHARED_POOLS {
            return Err(VolumeRefusal::TooManyPools.into());
        }
    }
    if used(state, name) > pool.size {
        return Err(in_use(state, name));
    }
    state.volumes.put_shared_pool(name.clone(), pool.clone());
    Ok(())
}

pub(super) fn delete_pool(state: &mut State, name: &Name) -> Result<(), Refusal> {
    if state.volumes.shared_pool(name).is_some() && has_volumes(state, name) {
        return Err(in_use(state, name));
    }
    if state.volumes.remove_shared_pool(name).is_none() {
        check_not_local(state, name)?;
        return Err(VolumeRefusal::UnknownPool(name.clone()).into());
    }
    Ok(())
}

fn check_not_local(state: &State, name: &Name) -> Result<(), VolumeRefusal> {
    let owner = state.members.iter().find(|member| member.profile.pools.contains_key(name));
    owner.map_or(Ok(()), |owner| {
        Err(VolumeRefusal::PoolIsLocal { pool: name.clone(), node: owner.name.clone() })
    })
}

/// A volume with no size takes nothing of its pool, and is in it all the same. Another may be charged
/// to a pool that it is not in.
fn has_volumes(state: &State, name: &Name) -> bool {
    used(state, name) > ByteCount(0)
        || state.volumes.iter().any(|volume| volume.pool == *name && volume.nodes.is_empty())
}

fn used(state: &State, name: &Name) -> ByteCount {
    state.volumes.pool_used(&PoolKey { name: name.clone(), node: None })
}

fn in_use(state: &State, name: &Name) -> Refusal {
    VolumeRefusal::PoolInUse { pool: name.clone(), used: used(state, name) }.into()
}
