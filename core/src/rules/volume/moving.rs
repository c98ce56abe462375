//! The beginning of a move: which volumes must go together, where to, and the new volume that each is
//! copied into.

use std::cmp::Reverse;
use std::sync::Arc;

use super::attach::check_mirror_user;
use super::create::add_volume_for;
use super::pool::pool_free;
use super::transfer::{check_idle, enlist};
use super::users::workloads_of;
use super::{edit_volume, spare};
use crate::model::refusal::{Objection, Refusal, VolumeRefusal};
use crate::model::{FullName, NodeId, NodeName, PoolKey};
use crate::rules::placement::{self, Want};
use crate::state::{
    Changes, Instance, NewVolume, Outcome, PoolChoice, State, TransferPart, Volume, VolumeKind,
};

/// On a refusal the state must be thrown away.
pub(super) fn begin_move(
    state: &mut State,
    name: &FullName,
    to: Option<&NodeName>,
    mirror: bool,
    changes: &mut Changes,
) -> Result<Outcome, Refusal> {
    let volume = state.volumes.found(name)?.clone();
    let to = to.map(|name| state.members.id_of(name)).transpose()?;
    check_idle(&volume)?;
    match (volume.kind(), to) {
        (VolumeKind::Mirrored, None) if mirror => return Ok(Outcome::Done),
        (VolumeKind::Mirrored | VolumeKind::Local, Some(to))
            if volume.nodes.contains(&to) && (volume.mirror.is_some() || !mirror) =>
        {
            return Ok(Outcome::Done);
        }
        (VolumeKind::Mirrored, Some(to)) => {
            return spare::replace(state, &volume, to, changes).map(|()| Outcome::Done);
        }
        (VolumeKind::Mirrored, None) => {
            return Err(refuse(&volume, "it is mirrored, so name the node for its second copy"));
        }
        (VolumeKind::Local, _) if mirror => {
            if volume.image_data.is_some() {
                return Err(refuse(
                    &volume,
                    "only a volume that its workload names can be mirrored",
                ));
            }
            for user in workloads_of(state, &volume) {
                check_mirror_user(&volume, user.spec())?;
            }
            let nodes = Vec::from_iter(volume.nodes.iter().copied().chain(to));
            add_target(state, &volume, &nodes, true, changes)?;
        }
        (VolumeKind::Local, _) => {
            let all = tied_to(state, volume);
            let to = to.map_or_else(|| best_node(state, &all), |to| check_node(state, &all, to))?;
            all.iter().try_for_each(|volume| add_target(state, volume, &[to], false, changes))?;
        }
        _ => return Err(refuse(&volume, "it is not on one node alone")),
    }
    Ok(Outcome::Transferring(state.head.version))
}

/// The volume first, and then every other on its node alone that one of its users cannot do without.
fn tied_to(state: &State, first: Volume) -> Vec<Volume> {
    let (mut all, mut seen) = (vec![first], 0);
    while let Some(volume) = all.get(seen).cloned() {
        for user in workloads_of(state, &volume) {
            for other in state.volumes.used_by(&user.revision).filter(|it| it.nodes == volume.nodes)
            {
                all.extend(all.iter().all(|it| it.id != other.id).then(|| other.clone()));
            }
        }
        seen += 1;
    }
    all
}

fn best_node(state: &State, all: &[Volume]) -> Result<NodeId, Refusal> {
    let others =
        state.members.remaining().filter(|it| it.id != all[0].nodes[0] && it.takes_instances());
    let free = |node| pool_free(state, &PoolKey { name: all[0].pool.clone(), node: Some(node) });
    let mut nodes = Vec::from_iter(others.map(|it| (Reverse(free(it.id)), it.id)));
    nodes.sort_unstable();
    let mut checked = nodes.into_iter().map(|(_, node)| check_node(state, all, node));
    let first = checked.next().ok_or_else(|| refuse(&all[0], "no other worker is ready"))?;
    first.or_else(|refusal| checked.find(Result::is_ok).unwrap_or(Err(refusal)))
}

/// Refuses a node on which one of the volumes' workloads could not run, even with them there.
fn check_node(state: &State, all: &[Volume], node: NodeId) -> Result<NodeId, Refusal> {
    let mut after = state.clone();
    for volume in all {
        after.volumes.remove(volume);
        after.volumes.insert(Arc::new(Volume { nodes: vec![node], ..volume.clone() }));
    }
    let name = state.members.name_of(node);
    for user in all.iter().flat_map(|it| workloads_of(state, it)).filter(|it| it.is_active()) {
        let want = Want {
            name: &user.revision.full_name(),
            spec: user.spec(),
            instance: &Instance::default(),
        };
        let objections =
            placement::fit(&after, node, want).into_iter().flat_map(|it| it.objections());
        // What it wants to be beside may be moving too.
        if let Some(objection) =
            objections.into_iter().find(|it| !matches!(it, Objection::Affinity(_)))
        {
            return Err(refuse(
                &all[0],
                &format!("{} could not run on {name}, which {objection}", user.spec().name),
            ));
        }
    }
    let is_ready = state.members.get(node).is_some_and(|it| it.takes_instances());
    is_ready
        .then_some(node)
        .ok_or_else(|| refuse(&all[0], &format!("{name} is not a ready worker")))
}

fn add_target(
    state: &mut State,
    volume: &Volume,
    nodes: &[NodeId],
    mirror: bool,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    if !state.members.is_live(volume.nodes[0]) || state.is_removed(volume.nodes[0]) {
        return Err(refuse(volume, "its node is lost"));
    }
    if state.volumes.of_source(&volume.source).count() > 1 {
        return Err(refuse(volume, "another volume has the same source"));
    }
    let own = volume.name();
    let request = NewVolume {
        name: super::own_name(state, own, "moving"),
        pool: PoolChoice::Named(volume.pool.clone()),
        nodes: nodes
            .iter()
            .filter_map(|&node| Some(state.members.get(node)?.name.clone()))
            .collect(),
        source: None,
        mirror,
        ..volume.request.clone()
    };
    let specs = Vec::from_iter(workloads_of(state, volume).into_iter().map(|it| it.spec().clone()));
    let id = add_volume_for(state, &request, &Vec::from_iter(&specs), changes)?;
    edit_volume(state, id, changes, |it| {
        it.source = format!("{}.{}.{id}", own.namespace, own.name)
    });
    enlist(state, volume.id, TransferPart::MovesTo(id), changes)?;
    Ok(enlist(state, id, TransferPart::FilledFrom(volume.id), changes)?)
}

fn refuse(volume: &Volume, why: &str) -> Refusal {
    VolumeRefusal::Unmovable(volume.name().clone(), why.to_owned()).into()
}
