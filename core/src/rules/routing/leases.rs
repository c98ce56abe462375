//! Declaring IP pools, and releasing a lease.

use super::claims::edit_routes;
use crate::model::refusal::{Refusal, RoutingRefusal as R};
use crate::model::{FullName, MAX_IP_LEASES, Name};
use crate::state::routing::IpPool;
use crate::state::{Changes, State};

pub(super) fn set_ip_pool(state: &mut State, name: &Name, new: Option<&IpPool>) -> Result<(), R> {
    let old = state.routing.ip_pool(name);
    let keeps = |ip| {
        old.zip(new).is_some_and(|(old, new)| {
            new.contains(ip) && (old.prefix, &old.interface) == (new.prefix, &new.interface)
        })
    };
    let stranded =
        state.routing.leased_addresses().find(|(ip, it)| it.pool == *name && !keeps(*ip));
    match (new, stranded) {
        (Some(new), _)
            if !new.is_valid()
                || (old.is_none() && state.routing.ip_pools().count() >= MAX_IP_LEASES) =>
        {
            return Err(R::InvalidIpPool);
        }
        (_, Some((ip, _))) => return Err(R::IpPoolInUse { pool: name.clone(), ip }),
        (None, None) => {
            return state
                .routing_mut()
                .remove_ip_pool(name)
                .map(drop)
                .ok_or_else(|| R::IpPoolNotFound(name.clone()));
        }
        (Some(new), None) => {
            let others = state
                .routing
                .ip_pools()
                .filter(|(other, it)| *other != name && it.last >= new.first);
            let taken = others
                .map(|(_, it)| it.first.max(new.first))
                .chain(state.addresses.in_use())
                .find(|&ip| new.contains(ip));
            taken.map_or(Ok(()), |ip| Err(R::IpPoolOverlaps(ip)))?;
            state.routing_mut().put_ip_pool(name.clone(), new.clone());
        }
    }
    Ok(())
}

pub(super) fn release_ip_lease(
    state: &mut State,
    workload: &FullName,
    port: &Name,
    changes: &mut Changes,
) -> Result<(), Refusal> {
    if state.routing.claims(workload).is_none_or(|claims| !claims.leases.contains_key(port)) {
        return Err(R::IpLeaseNotFound { workload: workload.clone(), port: port.clone() }.into());
    }
    edit_routes(state, workload, |name, route| _ = route.ip.take_if(|_| name == port), changes)
}
