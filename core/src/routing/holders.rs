//! Which ingress node has each leased address. A holder is fenced as an instance is: it has an epoch
//! under one lease of its node, and the next follows only once it has stopped or that lease is over.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::format::digest;
use crate::keeper::{ADDRESS_LINGER, SELF_KILL_DELAY};
use crate::lease::LeaseId;
use crate::membership::{Member, NodeId};
use crate::monitor::{Epoch, Progress};
use crate::state::{Changes, State};
use crate::workload::{Driver, Kind};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub node: NodeId,
    pub epoch: Epoch,
    pub(crate) lease: LeaseId,
    pub up: bool,
    pub revoked: bool,
    /// Why its node could not add it. The node goes on trying.
    pub failure: Option<String>,
}

/// What the holder is told.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HeldAddress {
    pub driver: Driver,
    pub holder: Holder,
}

impl HeldAddress {
    /// After the lease's deadline, for a node that holds any.
    pub const KILL_MARGIN: Duration = ADDRESS_LINGER.saturating_add(SELF_KILL_DELAY);
}

impl State {
    pub(crate) fn addresses_on(&self, node: NodeId) -> BTreeMap<Epoch, HeldAddress> {
        let held = self.leased_addresses().filter_map(|(ip, address)| {
            let holder = address.holder.clone().filter(|holder| holder.node == node)?;
            let pool = &self.routing.pools[&address.pool];
            let driver =
                Driver::Address { ip, prefix: pool.prefix, interface: pool.interface.clone() };
            Some((holder.epoch, HeldAddress { driver, holder }))
        });
        held.collect()
    }

    /// False if the report is not news.
    pub(crate) fn record_holder(
        &mut self,
        node: NodeId,
        epoch: Epoch,
        progress: &Progress,
        changes: &mut Changes,
    ) -> bool {
        let held = self
            .leased_addresses()
            .filter_map(|(ip, it)| Some((ip, it.holder.clone()?)))
            .find(|(_, it)| (it.node, it.epoch) == (node, epoch));
        let Some((ip, old)) = held else {
            return false;
        };
        let new = match (progress, old.revoked) {
            (Progress::Stopped, true) => None,
            (Progress::Prepared(_), false) => {
                Some(Holder { up: true, failure: None, ..old.clone() })
            }
            (Progress::Abandoned(cause), false) => {
                Some(Holder { up: false, failure: Some(crate::agent::cut(cause)), ..old.clone() })
            }
            _ => return false,
        };
        let is_news = new.as_ref() != Some(&old);
        if is_news {
            self.set_holder(ip, new, changes);
        }
        is_news
    }

    pub(super) fn settle_addresses(&mut self, changes: &mut Changes) {
        for (ip, address) in self.routing.addresses.clone() {
            let lease_of = |node| Some(self.member(node)?.live_lease()?.id);
            let wanted = !address.leases.is_empty();
            let new = match address.holder.clone().filter(|it| lease_of(it.node) == Some(it.lease))
            {
                Some(holder) => {
                    let unfit = self
                        .member(holder.node)
                        .is_none_or(|it| self.unfitness(ip, it) != Some(false));
                    let yields = unfit && self.next_holder(ip).is_some_and(|(unfit, _)| !unfit);
                    Some(Holder { revoked: holder.revoked || !wanted || yields, ..holder })
                }
                None => self
                    .next_holder(ip)
                    .filter(|_| wanted)
                    .and_then(|(_, node)| Some((node, lease_of(node)?)))
                    .map(|(node, lease)| Holder {
                        node,
                        epoch: Epoch(self.head.last_epoch + 1),
                        lease,
                        up: false,
                        revoked: false,
                        failure: None,
                    }),
            };
            self.head.last_epoch =
                self.head.last_epoch.max(new.as_ref().map_or(0, |it| it.epoch.0));
            if new != address.holder {
                self.set_holder(ip, new, changes);
            }
            if !wanted && self.routing.addresses[&ip].holder.is_none() {
                self.routing_mut().addresses.remove(&ip);
            }
        }
    }

    /// `None` if it cannot hold the address, and true if any other that can is better.
    fn unfitness(&self, ip: IpAddr, member: &Member) -> Option<bool> {
        let able = member.roles.ingress && member.profile.drivers.contains(&Kind::Address);
        let lease = member.live_lease().filter(|_| able)?;
        Some(
            member.drained
                || member.maintenance.is_some()
                || self.routing.addresses[&ip].failed_under.contains(&lease.id),
        )
    }

    /// With its unfitness. A hash spreads the addresses over the nodes.
    fn next_holder(&self, ip: IpAddr) -> Option<(bool, NodeId)> {
        let ranked = self
            .remaining_members()
            .filter_map(|it| Some((self.unfitness(ip, it)?, digest(&(it.id, ip)), it.id)));
        ranked.min().map(|(unfit, _, node)| (unfit, node))
    }

    fn set_holder(&mut self, ip: IpAddr, new: Option<Holder>, changes: &mut Changes) {
        let mut address = self.routing.addresses[&ip].clone();
        changes.nodes.extend(
            address
                .holder
                .iter()
                .chain(&new)
                .map(|it| it.node)
                .filter(|&it| self.member(it).is_some()),
        );
        changes.subjects.extend(address.leases.iter().map(|id| self.routing.leases[id].subject()));
        if let Some(failed) = new.as_ref().filter(|it| it.failure.is_some()) {
            address
                .failed_under
                .retain(|&id| self.members().any(|it| it.lease.is_some_and(|it| it.id == id)));
            address.failed_under.insert(failed.lease);
        }
        address.holder = new;
        self.routing_mut().addresses.insert(ip, address);
    }
}
