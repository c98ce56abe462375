//! The one count of what each node has promised. It is derived from instances and reservations,
//! and changes only when they do.

use imbl::OrdMap;

use super::{Amounts, Shortage};
use crate::membership::NodeId;
use crate::state::State;

pub const MAX_INSTANCES_PER_NODE: u32 = 1000;

/// What is promised on one node, or one holder's part of that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// Held by reservations.
    pub pending: Amounts,
    /// Held by grants, until they have ended.
    pub active: Amounts,
    pub instances: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger(OrdMap<NodeId, Account>);

impl Account {
    pub(crate) fn reserving(demand: Amounts) -> Self {
        Self { pending: demand, active: Amounts::default(), instances: 1 }
    }

    pub fn used(&self) -> Amounts {
        self.pending.plus(self.active)
    }

    /// What `capacity` lacks to take `charge` as well. An amount that is not asked for is never
    /// short, even on a node that has shrunk below its promises.
    pub(crate) fn shortage(&self, charge: &Account, capacity: Amounts) -> Shortage {
        Shortage {
            amounts: charge.used().beyond(capacity.beyond(self.used())),
            instances: self.instances + charge.instances > MAX_INSTANCES_PER_NODE,
        }
    }
}

impl Ledger {
    pub fn account(&self, node: NodeId) -> Account {
        self.0.get(&node).copied().unwrap_or_default()
    }

    pub fn charge(&mut self, node: NodeId, charge: &Account) {
        let account = self.0.entry(node).or_default();
        account.pending = account.pending.plus(charge.pending);
        account.active = account.active.plus(charge.active);
        account.instances += charge.instances;
    }

    pub fn refund(&mut self, node: NodeId, charge: &Account) {
        let account = self.0.get_mut(&node).expect("the node was charged");
        account.pending = account.pending.minus(charge.pending);
        account.active = account.active.minus(charge.active);
        account.instances -= charge.instances;
    }
}

impl State {
    pub fn account(&self, node: NodeId) -> Account {
        self.ledger.account(node)
    }
}
