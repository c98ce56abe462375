//! The volume that a workload gets by itself, for the paths at which its images keep data. It has a
//! copy on each node where such an instance has been, and outlives the workload as any volume does.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::insert_volume;
use crate::model::spec::DataPath;
use crate::model::{ByteCount, FullName, LOCAL_POOL, Name};
use crate::state::{Changes, ImageData, NewVolume, Placement, PoolChoice, State, Subject, Volume};

/// The most paths that one such volume remembers, and the most bytes of each.
const MAX_DATA_PATHS: usize = 256;
const MAX_PATH_BYTES: usize = 1024;

/// Gives the placement's node a copy of the workload's image volume, or says why it can have none.
pub(crate) fn keep_image_data(
    state: &mut State,
    placement: &Placement,
    paths: &BTreeSet<DataPath>,
    changes: &mut Changes,
) -> Result<(), String> {
    let (workload, spec, node) =
        (placement.revision.full_name(), &placement.revision.spec, placement.node);
    let pool: Name = LOCAL_POOL.parse().expect("it is a name");
    if !state.members.get(node).is_some_and(|member| member.profile.pools.contains_key(&pool)) {
        return Err(format!("its image keeps data, and its node has no pool `{pool}` for that"));
    }
    let old = state.volumes.of_images(&workload).cloned();
    if let Some(busy) = old.as_ref().filter(|it| it.transfer.is_some() && it.nodes != [node]) {
        return Err(format!("the volume {} is in a move or a backup", busy.name()));
    }
    let mut volume = old.clone().unwrap_or_else(|| new_volume(state, &workload, pool));
    let data = volume.image_data.as_mut().expect("it is an image volume");
    data.paths.extend(Vec::from_iter(paths.iter().map(|it| spec.kept_as(it, paths, &data.paths))));
    if data.paths.len() > MAX_DATA_PATHS || paths.iter().any(|it| it.1.len() > MAX_PATH_BYTES) {
        return Err(format!(
            "its images may keep data at {MAX_DATA_PATHS} paths, of {MAX_PATH_BYTES} bytes each"
        ));
    }
    // The first node is the one that a single instance stays on. New paths go there too, or those that
    // only an earlier revision uses would be left behind.
    let needs_old_data = old.as_ref().is_some_and(|it| it.home_for(spec).is_some());
    let home = volume.home_for(spec);
    let home = home.filter(|&home| home != node && (needs_old_data || !state.is_removed(home)));
    match (home, placement.slot) {
        (None, 0) => {
            volume.nodes.retain(|&other| other != node);
            volume.nodes.insert(0, node);
        }
        (None, _) if !volume.nodes.contains(&node) => volume.nodes.push(node),
        _ => {}
    }
    old.into_iter().for_each(|old| super::remove_volume(state, &old, changes));
    changes.touch(Subject::Volume(volume.id, volume.name().clone()));
    changes.placements.push((node, placement.epoch));
    insert_volume(state, Arc::new(volume));
    home.map_or(Ok(()), |it| {
        Err(format!("the data of its image is on {}", state.members.name_of(it)))
    })
}

/// It has no size, so it takes nothing of its pool or of a quota.
fn new_volume(state: &State, workload: &FullName, pool: Name) -> Volume {
    let name = super::own_name(state, workload, "image");
    let id = state.volumes.next_id(state.head.version);
    Volume {
        id,
        source: format!("{}.{}.{id}", name.namespace, name.name),
        request: NewVolume::new(name, PoolChoice::Named(pool.clone()), ByteCount(0)),
        pool,
        nodes: Vec::new(),
        charges: Vec::new(),
        created_at: state.head.wall,
        made_on: BTreeSet::new(),
        left_on: Default::default(),
        image_data: Some(ImageData { workload: workload.name.clone(), paths: BTreeSet::new() }),
        mirror: None,
        transfer: None,
        due: None,
    }
}
