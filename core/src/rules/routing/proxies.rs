//! The ingress nodes that listen for hostnames, and where DNS should point.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::model::{Hostname, Listeners, NodeId};

use crate::state::{Changes, Member, State};

/// The public names and IPs of the ready proxies. Those that are drained or in maintenance are left
/// out, unless all are.
pub fn dns_targets(state: &State) -> (BTreeSet<&Hostname>, BTreeSet<IpAddr>) {
    let proxies = || state.routing.proxies().filter_map(|node| state.members.get(node));
    let stays = |member: &Member| !member.is_emptying() && member.maintenance.is_none();
    let any_stays = proxies().any(stays);
    let chosen = || proxies().filter(|it| stays(it) || !any_stays).map(|it| &it.profile);
    (
        chosen().filter_map(|it| it.public_name.as_ref()).collect(),
        chosen().map(|it| it.public_ip).collect(),
    )
}

/// The ports of HTTP and of TLS on the first proxy that has each.
pub fn ingress_ports(state: &State) -> [Option<u16>; 2] {
    let all = || state.routing.proxies().filter_map(|node| state.members.get(node));
    let http = all().find_map(|it| it.profile.ingress.http);
    [http, all().find_map(|it| it.profile.ingress.https)].map(|at| Some(at?.port()))
}

pub(super) fn follow_proxy(state: &mut State, node: NodeId, changes: &mut Changes) {
    let member = state.members.get(node).filter(|it| it.roles.ingress && it.live_lease().is_some());
    let listeners = member.map(|it| it.profile.ingress).filter(|it| *it != Listeners::default());
    if state.routing.listeners(node) == listeners {
        return;
    }
    let now = state.head.version;
    state.routing_mut().set_proxy(node, listeners, now);
    changes.routes = true;
}
