//! The one count of what each node has promised, and to whom. It is derived from instances and
//! reservations, and changes only when they do.

use imbl::OrdMap;

use super::id_map::IdMap;
use super::{Changes, recount};
use crate::model::spec::Template;
use crate::model::{
    Amounts, FullName, GpuDemand, GpuSet, GpuShares, MAX_GPUS, Name, NodeId, Profile, Shortage,
    WHOLE_GPU,
};

pub(crate) const MAX_INSTANCES_PER_NODE: u32 = 1000;

/// What is promised on one node, or one slot's part of that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Account {
    /// The room of holds: those of starts, and users' reservations.
    pub pending: Amounts,
    pub pending_gpus: GpuShares,
    /// The room of grants, until they have ended.
    pub active: Amounts,
    pub active_gpus: GpuShares,
    pub instances: u32,
}

/// All that one slot takes of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Claim {
    pub node: NodeId,
    pub account: Account,
    /// False once the slot is only waiting to stop there.
    pub wanted: bool,
    /// The workloads that may not join the slot on this node.
    pub shuns: Vec<Name>,
    /// A standby takes room, and does not count as its workload's presence.
    pub standby: bool,
}

/// A workload's slots on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Presence {
    pub slots: u32,
    pub wanted: u32,
}

/// What a node has left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Room {
    pub amounts: Amounts,
    pub gpus: GpuShares,
    pub instances: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    accounts: IdMap<NodeId, Account>,
    presence: PerNode<Presence>,
    /// For each workload and node, how many slots there name the workload in their `anti_affinity`.
    shunned: PerNode<u32>,
}

/// A count for each workload and node. A count of zero is not kept.
#[derive(Clone, Debug, Default)]
struct PerNode<V>(OrdMap<FullName, OrdMap<NodeId, V>>);

impl Account {
    pub fn used(&self) -> Amounts {
        self.pending.plus(self.active)
    }

    pub fn used_gpus(&self) -> GpuShares {
        self.pending_gpus.zip(self.active_gpus, |a, b| a + b)
    }

    /// All of the account that decides a node's room and load. A promotion leaves this as it is.
    fn taken(&self) -> (Amounts, GpuShares, u32) {
        (self.used(), self.used_gpus(), self.instances)
    }

    /// The room that the node has left. `own` is the part of this account that the asking slot
    /// would take over, and so counts as free.
    pub(crate) fn room(&self, profile: &Profile, own: &Account) -> Room {
        let whole = GpuShares::of(GpuSet::first(profile.gpus.len()), WHOLE_GPU);
        Room {
            amounts: profile.allocatable().beyond(self.used()).plus(own.used()),
            gpus: whole
                .zip(self.used_gpus(), u16::saturating_sub)
                .zip(own.used_gpus(), |a, b| a + b),
            instances: MAX_INSTANCES_PER_NODE.saturating_sub(self.instances) + own.instances,
        }
    }

    /// The largest share that is promised of anything that the node has, in millionths.
    pub(crate) fn load(&self, profile: &Profile) -> u64 {
        let gpus = (self.used_gpus().total() * 1000).checked_div(profile.gpus.len() as u64);
        self.used().share_of(profile.allocatable()).max(gpus.unwrap_or(0))
    }
}

impl Claim {
    /// Adds a placement to the claim. A hold waits for the slot's grants on this node to end and
    /// then takes over their room, so it needs only what it asks beyond theirs. Add it last.
    pub fn add(&mut self, template: &Template, gpus: GpuSet, reserved: bool, wanted: bool) {
        let gpus = GpuShares::of(gpus, template.gpu.as_ref().map_or(0, GpuDemand::share));
        let account = &mut self.account;
        account.instances = 1;
        if reserved {
            account.pending = template.demand.beyond(account.active);
            account.pending_gpus = gpus.zip(account.active_gpus, u16::saturating_sub);
        } else {
            account.active = account.active.each_max(template.demand);
            account.active_gpus = account.active_gpus.zip(gpus, u16::max);
        }
        self.wanted |= wanted;
        self.shuns.extend(template.anti_affinity.iter().cloned());
        self.shuns.sort();
        self.shuns.dedup();
    }
}

impl Room {
    /// What this room lacks for an instance of the template. `eligible` are the devices that the
    /// template's GPU demand accepts.
    pub fn shortage(&self, template: &Template, eligible: GpuSet) -> Shortage {
        let gpu_thousandths = template.gpu.as_ref().map_or(0, |demand| {
            let mut lacks = [demand.share(); MAX_GPUS];
            eligible.iter().for_each(|device| {
                lacks[device] = demand.share().saturating_sub(self.gpus.0[device])
            });
            lacks.sort_unstable();
            lacks.iter().take(demand.devices()).map(|&lack| u64::from(lack)).sum()
        });
        Shortage {
            amounts: template.demand.beyond(self.amounts),
            gpu_thousandths,
            instances: self.instances == 0,
        }
    }
}

impl Ledger {
    pub fn account(&self, node: NodeId) -> Account {
        self.accounts.get(node).copied().unwrap_or_default()
    }

    pub(crate) fn presence(&self, workload: &FullName, node: NodeId) -> Presence {
        self.presence.get(workload, node)
    }

    /// Each node that the workload is meant to be on, with its number of slots there.
    pub(crate) fn wanted_on(&self, workload: &FullName) -> impl Iterator<Item = (NodeId, u32)> {
        let nodes = self.presence.0.get(workload).into_iter().flatten();
        nodes.map(|(&node, presence)| (node, presence.wanted)).filter(|&(_, wanted)| wanted > 0)
    }

    pub(crate) fn shunned(&self, workload: &FullName, node: NodeId) -> u32 {
        self.shunned.get(workload, node)
    }

    /// Replaces one slot's claim on a node. A default claim with only its node set stands for no
    /// claim.
    fn exchange(&mut self, workload: &FullName, old: &Claim, new: &Claim) {
        let (node, from, to) = (new.node, &old.account, &new.account);
        let swap =
            |shares: GpuShares, from, to| shares.zip(from, |a, b| a - b).zip(to, |a, b| a + b);
        if from != to {
            let account = self.accounts.get_or_default(node);
            account.pending = account.pending.minus(from.pending).plus(to.pending);
            account.active = account.active.minus(from.active).plus(to.active);
            account.pending_gpus = swap(account.pending_gpus, from.pending_gpus, to.pending_gpus);
            account.active_gpus = swap(account.active_gpus, from.active_gpus, to.active_gpus);
            account.instances = account.instances - from.instances + to.instances;
            if *account == Account::default() {
                self.accounts.remove(node);
            }
        }
        if (from.instances, old.wanted) != (to.instances, new.wanted)
            && !(old.standby || new.standby)
        {
            self.presence.edit(workload, node, |presence| {
                presence.slots = presence.slots - from.instances + to.instances;
                presence.wanted = presence.wanted - u32::from(old.wanted) + u32::from(new.wanted);
            });
        }
        if old.shuns != new.shuns {
            for name in &old.shuns {
                self.shunned.edit(&workload.sibling(name), node, |count| *count -= 1);
            }
            for name in &new.shuns {
                self.shunned.edit(&workload.sibling(name), node, |count| *count += 1);
            }
        }
    }
}

impl<V: Copy + Default + PartialEq> PerNode<V> {
    fn get(&self, workload: &FullName, node: NodeId) -> V {
        self.0.get(workload).and_then(|nodes| nodes.get(&node)).copied().unwrap_or_default()
    }

    fn edit(&mut self, workload: &FullName, node: NodeId, edit: impl FnOnce(&mut V)) {
        let nodes = match self.0.get_mut(workload) {
            Some(nodes) => nodes,
            None => self.0.entry(workload.clone()).or_default(),
        };
        recount(nodes, node, edit);
        if nodes.is_empty() {
            self.0.remove(workload);
        }
    }
}

impl Ledger {
    pub(crate) fn exchange_claim(
        &mut self,
        workload: &FullName,
        old: &Claim,
        new: &Claim,
        changes: &mut Changes,
    ) {
        if old != new {
            self.exchange(workload, old, new);
            changes
                .accounts
                .extend((old.account.taken() != new.account.taken()).then_some(new.node));
            changes.company_arrived |= new.wanted && !old.wanted;
        }
    }
}
