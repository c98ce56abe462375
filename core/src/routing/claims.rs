//! Claims. A workload or a reservation has just those that its spec asks for, from the entry that
//! writes the spec, so a claim can neither leak nor be missing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Expose, Hostname, Route, RoutingRefusal as R};
use crate::catalog::{Filter, Labels, Listed, Page, Paged, Subject};
use crate::name::{FullName, Name};
use crate::state::{Changes, Refusal, State};
use crate::workload::{Cause, Group, Spec};

pub const EXPOSED_PORTS: RangeInclusive<u16> = 22_000..=23_000;

type Routes = BTreeMap<Name, Route>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    /// Those that are withheld from it too.
    pub hostnames: BTreeSet<Hostname>,
    /// These two are by the name of the port.
    pub host_ports: BTreeMap<Name, u16>,
    pub leases: BTreeMap<Name, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldHostname {
    pub id: u64,
    pub hostname: Hostname,
    pub owner: FullName,
    /// The other workloads of its namespace that ask for it. The first gets it when the owner lets go.
    pub withheld_from: Vec<Name>,
}

/// What a claim of a hostname would come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Availability {
    Free,
    Owned,
    Withheld,
    Taken,
    Blocked,
}

impl HeldHostname {
    fn subject(&self) -> Subject {
        Subject::Hostname(self.id, self.owner.namespace.clone(), self.hostname.clone())
    }

    fn claimants(&self) -> impl Iterator<Item = FullName> {
        [&self.owner.name]
            .into_iter()
            .chain(&self.withheld_from)
            .map(|name| self.owner.sibling(name))
    }
}

impl Listed for HeldHostname {
    fn id(&self) -> u64 {
        self.id
    }
    fn namespace(&self) -> Option<&Name> {
        Some(&self.owner.namespace)
    }
    fn labels(&self) -> impl Iterator<Item = &Labels> {
        std::iter::empty()
    }
}

impl State {
    pub fn claims(&self, workload: &FullName) -> Option<&Claims> {
        self.routing.claims.get(workload).map(Arc::as_ref)
    }

    pub fn hostnames(&self) -> impl Iterator<Item = &HeldHostname> {
        self.routing.hostnames.values()
    }

    pub fn hostname(&self, hostname: &Hostname) -> Option<&HeldHostname> {
        self.hostname_by_id(*self.routing.hostname_ids.get(hostname)?)
    }

    pub fn hostname_by_id(&self, id: u64) -> Option<&HeldHostname> {
        self.routing.hostnames.get(&id)
    }

    pub fn list_hostnames(&self, filter: &Filter, page: Page) -> Paged<'_, HeldHostname> {
        filter.page(
            self.routing
                .hostnames
                .range((page.start(|id| id), std::ops::Bound::Unbounded))
                .map(|(_, it)| it),
            page,
        )
    }

    pub fn host_ports(&self) -> impl Iterator<Item = (u16, &FullName)> {
        self.routing.host_ports.iter().map(|(&port, workload)| (port, workload))
    }

    /// For a workload of the namespace, which may be a new one.
    pub fn availability(
        &self,
        hostname: &Hostname,
        namespace: &Name,
        workload: Option<&Name>,
    ) -> Availability {
        match self.hostname(hostname) {
            Some(held) if held.owner.namespace != *namespace => Availability::Taken,
            Some(held) if Some(&held.owner.name) == workload => Availability::Owned,
            Some(held) if workload.is_some_and(|it| held.withheld_from.contains(it)) => {
                Availability::Withheld
            }
            _ if self.is_blocked(hostname) => Availability::Blocked,
            Some(_) => Availability::Withheld,
            None => Availability::Free,
        }
    }

    /// All let go before any claims, so that a claim may move within a group. On a refusal the state
    /// must be thrown away.
    pub(crate) fn claim_routes(&mut self, group: &Group, changes: &mut Changes) -> Result<(), R> {
        let specs = || group.names().zip(&group.specs);
        specs().for_each(|(name, spec)| self.trim_claims(&name, &spec.routes, changes));
        for (name, spec) in specs().filter(|(_, spec)| !spec.routes.is_empty()) {
            let mut claims = self.claims(&name).cloned().unwrap_or_default();
            for hostname in spec.hostnames().filter(|&it| claims.hostnames.insert(it.clone())) {
                self.claim_hostname(&name, hostname, changes)?;
            }
            for (port, route) in &spec.routes {
                if let Some(expose) = route.expose.filter(|_| !claims.host_ports.contains_key(port))
                {
                    claims
                        .host_ports
                        .insert(port.clone(), self.claim_host_port(&name, expose, group)?);
                }
                if let Some(request) =
                    route.ip.as_ref().filter(|_| !claims.leases.contains_key(port))
                {
                    claims.leases.insert(
                        port.clone(),
                        self.lease_ip(&name, port, route.protocol, request, changes)?,
                    );
                }
            }
            self.routing_mut().claims.insert(name, Arc::new(claims));
        }
        Ok(())
    }

    pub(crate) fn drop_claims(&mut self, workload: &FullName, changes: &mut Changes) {
        self.trim_claims(workload, &Routes::new(), changes);
    }

    pub(super) fn transfer(
        &mut self,
        to: &FullName,
        hostnames: &[Hostname],
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        self.live_workload(to)?;
        for hostname in hostnames {
            let held = self.hostname(hostname).filter(|held| held.claimants().any(|it| it == *to));
            let not_asked =
                || R::HostnameNotAsked { workload: to.clone(), hostname: hostname.clone() };
            let mut held = held.cloned().ok_or_else(not_asked)?;
            held.withheld_from.insert(0, std::mem::replace(&mut held.owner, to.clone()).name);
            held.withheld_from.retain(|name| *name != to.name);
            self.put_hostname(held, changes);
        }
        Ok(())
    }

    pub(super) fn release_hostname(
        &mut self,
        namespace: &Name,
        hostname: &Hostname,
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let held = self.hostname(hostname).filter(|held| held.owner.namespace == *namespace);
        let claimants =
            Vec::from_iter(held.ok_or_else(|| R::HostnameNotFound(hostname.clone()))?.claimants());
        claimants.iter().try_for_each(|workload| {
            self.edit_routes(workload, |_, route| _ = route.hostnames.remove(hostname), changes)
        })
    }

    /// As a new revision.
    pub(super) fn edit_routes(
        &mut self,
        workload: &FullName,
        edit: impl Fn(&Name, &mut Route),
        changes: &mut Changes,
    ) -> Result<(), Refusal> {
        let spec = self.declared_spec(workload).expect("it has a claim").with_routes(edit);
        self.declare(
            &Group { namespace: workload.namespace.clone(), specs: vec![spec] },
            Cause::Applied,
            changes,
        )
        .map(drop)
    }

    /// Lets go of what the routes do not ask for.
    fn trim_claims(&mut self, workload: &FullName, routes: &Routes, changes: &mut Changes) {
        let Some(mut claims) = self.claims(workload).cloned() else { return };
        let asked =
            |hostname: &Hostname| routes.values().any(|route| route.hostnames.contains(hostname));
        for hostname in claims.hostnames.extract_if(.., |hostname| !asked(hostname)) {
            self.drop_hostname(workload, &hostname, changes);
        }
        let exposed = |port: &Name, number| {
            routes
                .get(port)
                .and_then(|route| route.expose)
                .is_some_and(|it| [Expose::AnyPort, Expose::Port(number)].contains(&it))
        };
        for (_, number) in claims.host_ports.extract_if(.., |port, number| !exposed(port, *number))
        {
            self.routing_mut().host_ports.remove(&number);
        }
        claims.leases.retain(|port, id| self.keep_lease_for(*id, routes.get(port), changes));
        match routes.is_empty() {
            true => self.routing_mut().claims.remove(workload),
            false => self.routing_mut().claims.insert(workload.clone(), Arc::new(claims)),
        };
    }

    fn claim_hostname(
        &mut self,
        workload: &FullName,
        hostname: &Hostname,
        changes: &mut Changes,
    ) -> Result<(), R> {
        let held = match (
            self.availability(hostname, &workload.namespace, Some(&workload.name)),
            self.hostname(hostname).cloned(),
        ) {
            (Availability::Taken, _) => return Err(R::HostnameTaken(hostname.clone())),
            (Availability::Blocked, _) => return Err(R::HostnameBlocked(hostname.clone())),
            (_, Some(mut held)) => {
                held.withheld_from.push(workload.name.clone());
                held
            }
            (_, None) => HeldHostname {
                id: self.next_claim_id(),
                hostname: hostname.clone(),
                owner: workload.clone(),
                withheld_from: Vec::new(),
            },
        };
        self.put_hostname(held, changes);
        Ok(())
    }

    fn drop_hostname(&mut self, workload: &FullName, hostname: &Hostname, changes: &mut Changes) {
        let mut held = self.hostname(hostname).expect("it is claimed").clone();
        held.withheld_from.retain(|name| *name != workload.name);
        if held.owner == *workload {
            if held.withheld_from.is_empty() {
                let routing = self.routing_mut();
                routing.hostnames.remove(&held.id);
                routing.hostname_ids.remove(hostname);
                return changes.touch(held.subject());
            }
            held.owner.name = held.withheld_from.remove(0);
        }
        self.put_hostname(held, changes);
    }

    fn put_hostname(&mut self, held: HeldHostname, changes: &mut Changes) {
        changes.touch(held.subject());
        held.claimants().for_each(|workload| self.touch_workload(&workload, changes));
        let routing = self.routing_mut();
        routing.hostname_ids.insert(held.hostname.clone(), held.id);
        routing.hostnames.insert(held.id, held);
    }

    /// Free ones are handed out in turn, so a client of the last owner is unlikely to reach the next.
    fn claim_host_port(
        &mut self,
        workload: &FullName,
        expose: Expose,
        group: &Group,
    ) -> Result<u16, R> {
        let routing = self.routing_mut();
        let is_free = |port: &u16| !routing.host_ports.contains_key(port);
        let port = match expose {
            Expose::Port(port) => Some(port)
                .filter(is_free)
                .ok_or_else(|| R::HostPortTaken { workload: workload.clone(), port })?,
            Expose::AnyPort => {
                let routes = || group.specs.iter().flat_map(|spec: &Spec| spec.routes.values());
                let in_turn = EXPOSED_PORTS
                    .filter(|&port| port > routing.last_host_port)
                    .chain(EXPOSED_PORTS);
                let free = in_turn
                    .filter(is_free)
                    .find(|&port| routes().all(|it| it.expose != Some(Expose::Port(port))));
                routing.last_host_port =
                    free.ok_or_else(|| R::HostPortsExhausted(workload.clone()))?;
                routing.last_host_port
            }
        };
        routing.host_ports.insert(port, workload.clone());
        Ok(port)
    }

    pub(super) fn next_claim_id(&mut self) -> u64 {
        self.routing_mut().last_id += 1;
        self.routing.last_id
    }
}
