//! IP pools, and the leases that map a port of one of their addresses to a workload's port.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Holder, IpRequest, Protocol, Route, RoutingRefusal as R};
use crate::catalog::{Filter, Labels, Listed, Page, Paged, Subject};
use crate::lease::LeaseId;
use crate::name::{FullName, Name};
use crate::state::{Changes, Refusal, State};
use crate::workload::Spec;

pub(super) const MAX_IP_LEASES: usize = 1000;
/// Linux's limit.
pub(super) const MAX_INTERFACE_BYTES: usize = 15;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IpPool {
    pub first: IpAddr,
    pub last: IpAddr,
    /// Of the subnet.
    pub prefix: u8,
    /// On every ingress node.
    pub interface: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IpLease {
    pub id: u64,
    pub workload: FullName,
    pub port: Name,
    pub ip: IpAddr,
    pub external_port: u16,
    pub udp: bool,
    pub sharing_key: Option<Name>,
}

/// It outlives its last lease until its holder has let go of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeasedAddress {
    pub pool: Name,
    tenant: Tenant,
    pub(super) leases: BTreeSet<u64>,
    pub holder: Option<Holder>,
    /// The nodes' leases under which it could not be added.
    pub(super) failed_under: BTreeSet<LeaseId>,
}

/// Whose leases may have an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Tenant {
    /// A namespace and a key.
    Sharing(Name, Name),
    /// A workload and a port.
    Alone(FullName, Name),
}

impl IpPool {
    pub fn contains(&self, ip: IpAddr) -> bool {
        (self.first..=self.last).contains(&ip)
    }

    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let next = |ip: &IpAddr| match ip {
            IpAddr::V4(ip) => Some(Ipv4Addr::from_bits(ip.to_bits().checked_add(1)?).into()),
            IpAddr::V6(ip) => Some(Ipv6Addr::from_bits(ip.to_bits().checked_add(1)?).into()),
        };
        std::iter::successors(Some(self.first), next).take_while(|&ip| ip <= self.last)
    }

    pub fn is_valid(&self) -> bool {
        let is_unicast = |ip: IpAddr| !ip.is_multicast() && !ip.is_unspecified();
        self.first <= self.last
            && is_unicast(self.first)
            && is_unicast(self.last)
            && IpNet::new(self.first, self.prefix)
                .is_ok_and(|net| self.first == self.last || net.contains(&self.last))
            && (1..=MAX_INTERFACE_BYTES).contains(&self.interface.len())
            && self.interface.bytes().all(|b| b.is_ascii_graphic() && b != b'/')
    }
}

impl IpLease {
    pub(super) fn subject(&self) -> Subject {
        Subject::IpLease(self.id, self.workload.clone())
    }
}

impl Listed for IpLease {
    fn id(&self) -> u64 {
        self.id
    }
    fn namespace(&self) -> Option<&Name> {
        Some(&self.workload.namespace)
    }
    fn labels(&self) -> impl Iterator<Item = &Labels> {
        std::iter::empty()
    }
}

impl State {
    pub fn ip_pools(&self) -> impl Iterator<Item = (&Name, &IpPool)> {
        self.routing.pools.iter()
    }

    pub fn ip_leases(&self) -> impl Iterator<Item = &IpLease> {
        self.routing.leases.values()
    }

    pub fn ip_lease(&self, id: u64) -> Option<&IpLease> {
        self.routing.leases.get(&id)
    }

    pub fn list_ip_leases(&self, filter: &Filter, page: Page) -> Paged<'_, IpLease> {
        filter.page(self.ip_leases().filter(|lease| Some(lease.id) > page.after), page)
    }

    pub fn leased_addresses(&self) -> impl Iterator<Item = (IpAddr, &LeasedAddress)> {
        self.routing.addresses.iter().map(|(&ip, address)| (ip, address))
    }

    pub fn leased_address(&self, ip: IpAddr) -> Option<&LeasedAddress> {
        self.routing.addresses.get(&ip)
    }

    pub(crate) fn check_outside_pools(&self, spec: &Spec) -> Result<(), R> {
        let pooled = spec.template.addresses().find_map(|&ip| {
            let (pool, _) = self.ip_pools().find(|(_, pool)| pool.contains(ip))?;
            Some(R::AddressInIpPool { ip, pool: pool.clone() })
        });
        pooled.map_or(Ok(()), Err)
    }

    pub(super) fn set_ip_pool(&mut self, name: &Name, new: Option<&IpPool>) -> Result<(), R> {
        let old = self.routing.pools.get(name);
        let keeps = |ip| {
            old.zip(new).is_some_and(|(old, new)| {
                new.contains(ip) && (old.prefix, &old.interface) == (new.prefix, &new.interface)
            })
        };
        let stranded = self.leased_addresses().find(|(ip, it)| it.pool == *name && !keeps(*ip));
        match (new, stranded) {
            (Some(new), _)
                if !new.is_valid()
                    || (old.is_none() && self.routing.pools.len() >= MAX_IP_LEASES) =>
            {
                return Err(R::InvalidIpPool);
            }
            (_, Some((ip, _))) => return Err(R::IpPoolInUse { pool: name.clone(), ip }),
            (None, None) => {
                return self
                    .routing_mut()
                    .pools
                    .remove(name)
                    .map(drop)
                    .ok_or_else(|| R::IpPoolNotFound(name.clone()));
            }
            (Some(new), None) => {
                let others =
                    self.ip_pools().filter(|(other, it)| *other != name && it.last >= new.first);
                let taken = others
                    .map(|(_, it)| it.first.max(new.first))
                    .chain(self.addresses.in_use())
                    .find(|&ip| new.contains(ip));
                taken.map_or(Ok(()), |ip| Err(R::IpPoolOverlaps(ip)))?;
                self.routing_mut().pools.insert(name.clone(), new.clone());
            }
        }
        Ok(())
    }

    pub(super) fn release_ip_lease(
        &mut self,
        workload: &FullName,
        port: &Name,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        if self.claims(workload).is_none_or(|claims| !claims.leases.contains_key(port)) {
            return Err(
                R::IpLeaseNotFound { workload: workload.clone(), port: port.clone() }.into()
            );
        }
        self.edit_routes(workload, |name, route| _ = route.ip.take_if(|_| name == port), changes)
    }

    /// Returns the lease's id.
    pub(super) fn lease_ip(
        &mut self,
        workload: &FullName,
        port: &Name,
        protocol: Protocol,
        request: &IpRequest,
        changes: &mut Changes,
    ) -> Result<u64, R> {
        if self.routing.leases.len() >= MAX_IP_LEASES {
            return Err(R::TooManyIpLeases);
        }
        let tenant = match &request.sharing_key {
            Some(key) => Tenant::Sharing(workload.namespace.clone(), key.clone()),
            None => Tenant::Alone(workload.clone(), port.clone()),
        };
        let (pool, ip) = self.address_for(workload, &tenant, request.pool.as_ref())?;
        let (external_port, udp) = (request.port, protocol == Protocol::Udp);
        if self.ip_leases().any(|it| (it.ip, it.external_port, it.udp) == (ip, external_port, udp))
        {
            return Err(R::IpPortTaken { workload: workload.clone(), ip, port: external_port });
        }
        let (id, sharing_key) = (self.next_claim_id(), request.sharing_key.clone());
        let lease = IpLease {
            id,
            workload: workload.clone(),
            port: port.clone(),
            ip,
            external_port,
            udp,
            sharing_key,
        };
        changes.touch(lease.subject());
        let routing = self.routing_mut();
        routing.leases.insert(id, lease);
        let new = LeasedAddress {
            pool,
            tenant: tenant.clone(),
            leases: BTreeSet::new(),
            holder: None,
            failed_under: BTreeSet::new(),
        };
        let address = routing.addresses.entry(ip).or_insert(new);
        address.tenant = tenant;
        address.leases.insert(id);
        Ok(id)
    }

    /// Ends the lease, and returns false, unless the route still asks for it.
    pub(super) fn keep_lease_for(
        &mut self,
        id: u64,
        route: Option<&Route>,
        changes: &mut Changes,
    ) -> bool {
        let lease = self.routing.leases[&id].clone();
        let asked =
            route.and_then(|route| Some((route.ip.as_ref()?, route.protocol == Protocol::Udp)));
        let stays = asked.is_some_and(|(request, udp)| {
            (request.port, udp, &request.sharing_key)
                == (lease.external_port, lease.udp, &lease.sharing_key)
                && request
                    .pool
                    .as_ref()
                    .is_none_or(|pool| *pool == self.routing.addresses[&lease.ip].pool)
        });
        if !stays {
            let routing = self.routing_mut();
            routing.leases.remove(&id);
            routing.addresses[&lease.ip].leases.remove(&id);
            changes.touch(lease.subject());
        }
        stays
    }

    /// The one that the tenant has or has just had, or else a free one, with its pool.
    fn address_for(
        &self,
        workload: &FullName,
        tenant: &Tenant,
        named: Option<&Name>,
    ) -> Result<(Name, IpAddr), R> {
        let mut own = self.leased_addresses().filter(|(_, it)| it.tenant == *tenant);
        if let Some((ip, address)) = own.find(|(_, it)| named.is_none_or(|pool| *pool == it.pool)) {
            return Ok((address.pool.clone(), ip));
        }
        let pools = &self.routing.pools;
        let name = named.or(pools.keys().next().filter(|_| pools.len() == 1));
        let name =
            name.ok_or_else(|| R::IpPoolNeeded { workload: workload.clone(), pools: pools.len() })?;
        let pool = pools.get(name).ok_or_else(|| R::IpPoolNotFound(name.clone()))?;
        let unused = pool.addresses().find(|&ip| self.leased_address(ip).is_none());
        let vacated = || pool.addresses().find(|ip| self.routing.addresses[ip].leases.is_empty());
        let ip = unused
            .or_else(vacated)
            .ok_or_else(|| R::IpPoolExhausted { workload: workload.clone(), pool: name.clone() })?;
        Ok((name.clone(), ip))
    }
}
