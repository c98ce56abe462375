//! IP pools, and the leases that map a port of one of their addresses to a workload's port.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{AddressHolder, Routing};
use crate::model::refusal::RoutingRefusal as R;
use crate::model::spec::{IpRequest, Protocol, Route, Spec};
use crate::model::{FullName, Labels, LeaseId, MAX_INTERFACE_BYTES, MAX_IP_LEASES, Name};
use crate::state::{Changes, Filter, Listed, Page, Paged, Subject};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IpPool {
    pub first: IpAddr,
    pub last: IpAddr,
    /// The length of the subnet's prefix.
    pub prefix: u8,
    /// The interface to which an ingress node adds the addresses. It has this name on every such
    /// node.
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

/// An address of a pool that is in use. The record outlives the address's last IP lease, until its
/// node has let go of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeasedAddress {
    pub pool: Name,
    tenant: Tenant,
    pub(crate) leases: BTreeSet<u64>,
    pub holder: Option<AddressHolder>,
    /// The leases of the nodes that could not add the address. Such a node is chosen last while
    /// that lease lasts.
    pub(crate) failed_under: BTreeSet<LeaseId>,
}

/// Whose IP leases may share an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Tenant {
    /// The leases of this namespace that give this sharing key.
    Sharing(Name, Name),
    /// Only the lease of this port of this workload.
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
    pub(crate) fn subject(&self) -> Subject {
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

impl Routing {
    pub fn ip_pools(&self) -> impl Iterator<Item = (&Name, &IpPool)> {
        self.pools.iter()
    }

    pub fn ip_leases(&self) -> impl Iterator<Item = &IpLease> {
        self.leases.values()
    }

    pub fn ip_lease(&self, id: u64) -> Option<&IpLease> {
        self.leases.get(&id)
    }

    pub fn list_ip_leases(&self, filter: &Filter, page: Page) -> Paged<'_, IpLease> {
        filter.page(self.ip_leases().filter(|lease| Some(lease.id) > page.after), page)
    }

    pub fn leased_addresses(&self) -> impl Iterator<Item = (IpAddr, &LeasedAddress)> {
        self.addresses.iter().map(|(&ip, address)| (ip, address))
    }

    pub fn leased_address(&self, ip: IpAddr) -> Option<&LeasedAddress> {
        self.addresses.get(&ip)
    }

    pub(crate) fn check_outside_pools(&self, spec: &Spec) -> Result<(), R> {
        let pooled = spec.template.addresses().find_map(|&ip| {
            let (pool, _) = self.ip_pools().find(|(_, pool)| pool.contains(ip))?;
            Some(R::AddressInIpPool { ip, pool: pool.clone() })
        });
        pooled.map_or(Ok(()), Err)
    }

    /// Gives the workload's port an IP lease, and returns the lease's id.
    pub(crate) fn lease_ip(
        &mut self,
        workload: &FullName,
        port: &Name,
        protocol: Protocol,
        request: &IpRequest,
        changes: &mut Changes,
    ) -> Result<u64, R> {
        if self.leases.len() >= MAX_IP_LEASES {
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
        self.leases.insert(id, lease);
        let new = LeasedAddress {
            pool,
            tenant: tenant.clone(),
            leases: BTreeSet::new(),
            holder: None,
            failed_under: BTreeSet::new(),
        };
        let address = self.addresses.entry(ip).or_insert(new);
        address.tenant = tenant;
        address.leases.insert(id);
        Ok(id)
    }

    /// Returns true if the route still asks for this lease. Otherwise it ends the lease.
    pub(crate) fn keep_lease_for(
        &mut self,
        id: u64,
        route: Option<&Route>,
        changes: &mut Changes,
    ) -> bool {
        let lease = self.leases[&id].clone();
        let asked =
            route.and_then(|route| Some((route.ip.as_ref()?, route.protocol == Protocol::Udp)));
        let stays = asked.is_some_and(|(request, udp)| {
            (request.port, udp, &request.sharing_key)
                == (lease.external_port, lease.udp, &lease.sharing_key)
                && request.pool.as_ref().is_none_or(|pool| *pool == self.addresses[&lease.ip].pool)
        });
        if !stays {
            self.leases.remove(&id);
            self.addresses[&lease.ip].leases.remove(&id);
            changes.touch(lease.subject());
        }
        stays
    }

    /// The address that the tenant has or has just had, or else a free one, with its pool.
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
        let pools = &self.pools;
        let name = named.or(pools.keys().next().filter(|_| pools.len() == 1));
        let name =
            name.ok_or_else(|| R::IpPoolNeeded { workload: workload.clone(), pools: pools.len() })?;
        let pool = pools.get(name).ok_or_else(|| R::IpPoolNotFound(name.clone()))?;
        let unused = pool.addresses().find(|&ip| self.leased_address(ip).is_none());
        let vacated = || pool.addresses().find(|ip| self.addresses[ip].leases.is_empty());
        let ip = unused
            .or_else(vacated)
            .ok_or_else(|| R::IpPoolExhausted { workload: workload.clone(), pool: name.clone() })?;
        Ok((name.clone(), ip))
    }

    pub(crate) fn ip_pool(&self, name: &Name) -> Option<&IpPool> {
        self.pools.get(name)
    }

    pub(crate) fn put_ip_pool(&mut self, name: Name, pool: IpPool) {
        self.pools.insert(name, pool);
    }

    pub(crate) fn remove_ip_pool(&mut self, name: &Name) -> Option<IpPool> {
        self.pools.remove(name)
    }

    /// Panics unless the address is leased, or some node still has it.
    pub(crate) fn known_address(&self, ip: IpAddr) -> &LeasedAddress {
        &self.addresses[&ip]
    }

    /// Panics unless the lease exists, as one that a claim or an address names does.
    pub(crate) fn known_lease(&self, id: u64) -> &IpLease {
        &self.leases[&id]
    }

    pub(crate) fn put_address(&mut self, ip: IpAddr, address: LeasedAddress) {
        self.addresses.insert(ip, address);
    }

    pub(crate) fn remove_address(&mut self, ip: IpAddr) {
        self.addresses.remove(&ip);
    }
}
