//! The ingress node that has a leased address, and what that node is told.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Routing;
use crate::model::spec::Driver;
use crate::model::{ADDRESS_LINGER, Epoch, LeaseId, NodeId, SELF_KILL_DELAY};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressHolder {
    pub node: NodeId,
    pub epoch: Epoch,
    pub(crate) lease: LeaseId,
    pub up: bool,
    pub revoked: bool,
    /// Why the node could not add the address. The node goes on trying.
    pub failure: Option<String>,
}

/// What a node is told of a leased address that it is to have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AssignedAddress {
    pub driver: Driver,
    pub holder: AddressHolder,
}

impl AssignedAddress {
    /// How long after the lease's deadline a node may still have a leased address.
    pub const KILL_MARGIN: Duration = ADDRESS_LINGER.saturating_add(SELF_KILL_DELAY);
}

impl Routing {
    pub(crate) fn addresses_on(&self, node: NodeId) -> BTreeMap<Epoch, AssignedAddress> {
        let assigned = self.leased_addresses().filter_map(|(ip, address)| {
            let holder = address.holder.clone().filter(|holder| holder.node == node)?;
            let pool = &self.pools[&address.pool];
            let driver =
                Driver::Address { ip, prefix: pool.prefix, interface: pool.interface.clone() };
            Some((holder.epoch, AssignedAddress { driver, holder }))
        });
        assigned.collect()
    }
}
