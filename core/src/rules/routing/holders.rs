//! Which ingress node has each leased address. That node is fenced as an instance is: it has the
//! address under an epoch and one lease of its own, and the next node gets it only once the first
//! has given it up or that lease is over.

use std::net::IpAddr;

use crate::format::digest;
use crate::model::spec::DriverKind;
use crate::model::{Epoch, NodeId, cut};
use crate::state::routing::AddressHolder;
use crate::state::{Changes, Member, Progress, State};

/// Records a node's report on a leased address. Returns false if the report is not news.
pub(crate) fn record_holder(
    state: &mut State,
    node: NodeId,
    epoch: Epoch,
    progress: &Progress,
    changes: &mut Changes,
) -> bool {
    let assigned = state
        .routing
        .leased_addresses()
        .filter_map(|(ip, it)| Some((ip, it.holder.clone()?)))
        .find(|(_, it)| (it.node, it.epoch) == (node, epoch));
    let Some((ip, old)) = assigned else {
        return false;
    };
    let new = match (progress, old.revoked) {
        (Progress::Stopped, true) => None,
        (Progress::Prepared(_), false) => {
            Some(AddressHolder { up: true, failure: None, ..old.clone() })
        }
        (Progress::Abandoned(cause), false) => {
            Some(AddressHolder { up: false, failure: Some(cut(cause)), ..old.clone() })
        }
        _ => return false,
    };
    let is_news = new.as_ref() != Some(&old);
    if is_news {
        set_holder(state, ip, new, changes);
    }
    is_news
}

pub(super) fn settle_addresses(state: &mut State, changes: &mut Changes) {
    let addresses = state.routing.leased_addresses().map(|(ip, address)| (ip, address.clone()));
    for (ip, address) in Vec::from_iter(addresses) {
        let lease_of = |node| Some(state.members.get(node)?.live_lease()?.id);
        let wanted = !address.leases.is_empty();
        let new = match address.holder.clone().filter(|it| lease_of(it.node) == Some(it.lease)) {
            Some(holder) => {
                let unfit = state
                    .members
                    .get(holder.node)
                    .is_none_or(|it| unfitness(state, ip, it) != Some(false));
                let yields = unfit && next_holder(state, ip).is_some_and(|(unfit, _)| !unfit);
                Some(AddressHolder { revoked: holder.revoked || !wanted || yields, ..holder })
            }
            None => next_holder(state, ip)
                .filter(|_| wanted)
                .and_then(|(_, node)| Some((node, lease_of(node)?)))
                .map(|(node, lease)| AddressHolder {
                    node,
                    epoch: Epoch(state.head.last_epoch + 1),
                    lease,
                    up: false,
                    revoked: false,
                    failure: None,
                }),
        };
        state.head.last_epoch = state.head.last_epoch.max(new.as_ref().map_or(0, |it| it.epoch.0));
        if new != address.holder {
            set_holder(state, ip, new, changes);
        }
        if !wanted && state.routing.known_address(ip).holder.is_none() {
            state.routing_mut().remove_address(ip);
        }
    }
}

/// `None` if the member cannot have the address. `Some(true)` if it can, but only for want of a
/// better node.
fn unfitness(state: &State, ip: IpAddr, member: &Member) -> Option<bool> {
    let able = member.roles.ingress && member.profile.drivers.contains(&DriverKind::Address);
    let lease = member.live_lease().filter(|_| able)?;
    Some(
        member.is_emptying()
            || member.maintenance.is_some()
            || state.routing.known_address(ip).failed_under.contains(&lease.id),
    )
}

/// The best node for the address, and whether it is only a last resort. A hash spreads the
/// addresses over the nodes.
fn next_holder(state: &State, ip: IpAddr) -> Option<(bool, NodeId)> {
    let ranked = state
        .members
        .remaining()
        .filter_map(|it| Some((unfitness(state, ip, it)?, digest(&(it.id, ip)), it.id)));
    ranked.min().map(|(unfit, _, node)| (unfit, node))
}

fn set_holder(state: &mut State, ip: IpAddr, new: Option<AddressHolder>, changes: &mut Changes) {
    let mut address = state.routing.known_address(ip).clone();
    changes.nodes.extend(
        address
            .holder
            .iter()
            .chain(&new)
            .map(|it| it.node)
            .filter(|&it| state.members.get(it).is_some()),
    );
    changes
        .subjects
        .extend(address.leases.iter().map(|&id| state.routing.known_lease(id).subject()));
    if let Some(failed) = new.as_ref().filter(|it| it.failure.is_some()) {
        address
            .failed_under
            .retain(|&id| state.members.iter().any(|it| it.lease.is_some_and(|it| it.id == id)));
        address.failed_under.insert(failed.lease);
    }
    address.holder = new;
    state.routing_mut().put_address(ip, address);
}
