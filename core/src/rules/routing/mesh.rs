//! The overlay: who is in it, and which address of its node's slice each container has.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use crate::model::NodeId;
use crate::model::refusal::VolumeRefusal;
use crate::rules::membership;
use crate::state::routing::{MeshPeer, OVERLAY_PORT};
use crate::state::{Changes, Member, Placement, State};

/// The host numbers of a node's slice that its containers may have. Number 1 is the node's own.
const CONTAINER_HOSTS: std::ops::RangeInclusive<u8> = 2..=254;

/// Addresses of the slice for the containers of a new grant that name no network, each with the index of
/// its resource. With the slice full, a container is reached only through its ports on the node.
pub(crate) fn overlay_addresses_for(state: &State, hold: &Placement) -> Box<[(u8, Ipv4Addr)]> {
    let has_slice =
        |it: &&Member| it.profile.serves_names || state.routing.overlay_on(it.id) == Some(&Ok(()));
    let Some(member) = state.members.get(hold.node).filter(has_slice) else {
        return Box::default();
    };
    let containers = Vec::from_iter(
        (0..)
            .zip(&hold.template().resources)
            .filter(|(_, one)| one.joins_its_namespace())
            .map(|(index, _)| index),
    );
    let others = state.instances.placements_on(hold.node).take_while(|_| !containers.is_empty());
    let taken = BTreeSet::from_iter(others.flat_map(|(_, one)| &one.overlay).map(|&(_, ip)| ip));
    let [a, b, c, _] = membership::overlay_address(state, member).addr().octets();
    // The search starts at a different place for each epoch, so that an address is not taken again
    // at once.
    let hosts = CONTAINER_HOSTS
        .cycle()
        .skip(hold.epoch.0 as usize % CONTAINER_HOSTS.len())
        .take(CONTAINER_HOSTS.len());
    containers
        .into_iter()
        .zip(hosts.map(|host| Ipv4Addr::new(a, b, c, host)).filter(|ip| !taken.contains(ip)))
        .collect()
}

/// Whether the hold has containers that the walls between namespaces are to hold in, which they do only
/// for an address of the slice.
pub(crate) fn needs_addresses(state: &State, hold: &Placement) -> bool {
    state.routing.is_isolated()
        && hold.template().resources.iter().any(|it| it.joins_its_namespace())
        && state.members.get(hold.node).is_some_and(|it| it.profile.serves_names)
}

pub(crate) fn would_be_unwalled(state: &State, hold: &Placement) -> bool {
    let containers = hold.template().resources.iter().filter(|it| it.joins_its_namespace());
    needs_addresses(state, hold) && overlay_addresses_for(state, hold).len() < containers.count()
}

pub(super) fn set_overlay(
    state: &mut State,
    on: bool,
    changes: &mut Changes,
) -> Result<(), VolumeRefusal> {
    if let Some(mirror) = state.volumes.mirrors().next().filter(|_| !on) {
        return Err(VolumeRefusal::OverlayCarriesMirror(mirror.name().clone()));
    }
    if on != state.routing.overlay_is_on() {
        let (mesh, now) = (
            on.then(|| {
                state
                    .members
                    .iter()
                    .filter(|it| it.is_meshed())
                    .map(|it| (it.id, peer(state, it)))
                    .collect()
            }),
            state.head.version,
        );
        state.routing_mut().set_mesh(mesh, now, changes);
    }
    Ok(())
}

pub(super) fn follow_peer(state: &mut State, node: NodeId, changes: &mut Changes) {
    if state.is_removed(node) && state.routing.receipt(node).is_some() {
        state.routing_mut().remove_receipt(node);
    }
    let Some(mesh) = state.routing.mesh() else { return };
    let peer = state.members.get(node).filter(|it| it.is_meshed()).map(|it| self::peer(state, it));
    if mesh.get(&node) != peer.as_ref() {
        let (mesh, now) = (mesh.alter(|_| peer, node), state.head.version);
        state.routing_mut().set_mesh(Some(mesh), now, changes);
    }
}

fn peer(state: &State, member: &Member) -> MeshPeer {
    let endpoint = (member.profile.data_ip, OVERLAY_PORT).into();
    MeshPeer {
        key: member.keys.wireguard,
        endpoint,
        ip: membership::overlay_address(state, member).addr(),
    }
}
