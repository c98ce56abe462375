//! Floating addresses. One spec in the cluster *names* each address, and one grant at a time *has*
//! it. That may be a grant of a workload that named the address before.

use std::collections::BTreeSet;
use std::net::IpAddr;

use imbl::{OrdMap, OrdSet};

use super::{Placement, recount};
use crate::model::refusal::WorkloadRefusal;
use crate::model::spec::Spec;
use crate::model::{Epoch, FullName, Name};

#[derive(Clone, Debug, Default)]
pub(crate) struct Addresses {
    named: OrdMap<IpAddr, BTreeSet<FullName>>,
    attached: OrdSet<(IpAddr, Epoch)>,
}

impl Addresses {
    pub fn set_named(&mut self, namespace: &Name, spec: &Spec, named: bool) {
        for &ip in spec.template.addresses() {
            recount(&mut self.named, ip, |users| {
                match named {
                    true => users.insert(spec.full_name(namespace)),
                    false => users.remove(&spec.full_name(namespace)),
                };
            });
        }
    }

    pub fn set_attached(&mut self, grant: &Placement, attached: bool) {
        for &ip in grant.template().addresses() {
            match attached {
                true => self.attached.insert((ip, grant.epoch)),
                false => self.attached.remove(&(ip, grant.epoch)),
            };
        }
    }

    pub fn in_use(&self) -> impl Iterator<Item = IpAddr> {
        self.named.keys().chain(self.attached.iter().map(|(ip, _)| ip)).copied()
    }

    /// An address that the hold needs, and the grant that still has it.
    pub fn holder(&self, hold: &Placement) -> Option<(IpAddr, Epoch)> {
        let holder = |&ip| self.attached.range((ip, Epoch(0))..=(ip, Epoch(u64::MAX))).next();
        hold.template().addresses().find_map(holder).copied()
    }

    /// Refuses a spec that names another workload's address. The spec must have been counted
    /// already.
    pub(crate) fn check(&self, namespace: &Name, spec: &Spec) -> Result<(), WorkloadRefusal> {
        let own = spec.full_name(namespace);
        let taken = spec.template.addresses().find_map(|&ip| {
            let owner = self.named.get(&ip)?.iter().find(|&user| *user != own)?.clone();
            Some(WorkloadRefusal::AddressTaken { ip, owner })
        });
        taken.map_or(Ok(()), Err)
    }
}
