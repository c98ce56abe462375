//! IP pools and their leases.

use std::net::{IpAddr, SocketAddr};

use axum::Json;
use berth_core::name::{FullName, Name};
use berth_core::request::Change;
use berth_core::routing::{self, RoutingChange, RoutingRefusal};
use berth_core::state::{Refusal, State};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::answer::Encoded;
use super::caller::Caller;
use super::extract::{Body, Freshness, Nothing, Params, Segment};
use super::list::{self, List, ListQuery};
use super::openapi::ip_address;
use super::pools::Removed;
use super::status::word;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IpLease {
    pub id: u64,
    pub namespace: String,
    pub workload: String,
    pub port: String,
    pub pool: String,
    pub address: SocketAddr,
    /// `tcp` or `udp`.
    pub protocol: String,
    pub sharing_key: Option<String>,
    /// That holds the address, or is to.
    pub node: Option<String>,
    pub up: bool,
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewIpPool {
    #[schemars(schema_with = "ip_address")]
    pub first: IpAddr,
    #[schemars(schema_with = "ip_address")]
    pub last: IpAddr,
    pub prefix: u8,
    pub interface: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IpPool {
    pub name: String,
    pub first: IpAddr,
    pub last: IpAddr,
    pub prefix: u8,
    pub interface: String,
    pub used: usize,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct PortOf {
    namespace: Name,
    name: Name,
    port: Name,
}

pub(super) async fn list(
    caller: Caller,
    Params(query): Params<ListQuery>,
) -> Result<Encoded<List<IpLease>>, ApiError> {
    list::answer(&caller, &query, State::list_ip_leases, IpLease::new).await
}

pub(super) async fn release(
    caller: Caller,
    Segment(PortOf { namespace, name, port }): Segment<PortOf>,
    _: Params<Nothing>,
) -> Result<Json<Removed>, ApiError> {
    caller
        .change(Change::Routing(RoutingChange::ReleaseIpLease(
            FullName { namespace, name },
            port.clone(),
        )))
        .await?;
    Ok(Json(Removed { name: port.to_string() }))
}

pub(super) async fn pools(
    caller: Caller,
    Params(Freshness { stale }): Params<Freshness>,
) -> Result<Json<List<IpPool>>, ApiError> {
    let state = caller.read(stale).await?;
    Ok(Json(List::whole(&state, state.ip_pools().map(|pool| IpPool::new(&state, pool)).collect())))
}

pub(super) async fn put_pool(
    caller: Caller,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
    Body(NewIpPool { first, last, prefix, interface }): Body<NewIpPool>,
) -> Result<Json<IpPool>, ApiError> {
    let pool = routing::IpPool { first, last, prefix, interface };
    if !pool.is_valid() {
        return Err(Refusal::from(RoutingRefusal::InvalidIpPool).into());
    }
    let (_, state) = caller
        .change(Change::Routing(RoutingChange::SetIpPool(name.clone(), Some(pool.clone()))))
        .await?;
    Ok(Json(IpPool::new(&state, (&name, &pool))))
}

pub(super) async fn delete_pool(
    caller: Caller,
    Segment(name): Segment<Name>,
    _: Params<Nothing>,
) -> Result<Json<Removed>, ApiError> {
    caller.change(Change::Routing(RoutingChange::SetIpPool(name.clone(), None))).await?;
    Ok(Json(Removed { name: name.to_string() }))
}

impl IpLease {
    pub(super) fn new(state: &State, lease: &routing::IpLease) -> Self {
        let address = state.leased_address(lease.ip).expect("it outlives its leases");
        let holder = address.holder.as_ref();
        Self {
            id: lease.id,
            namespace: lease.workload.namespace.to_string(),
            workload: lease.workload.name.to_string(),
            port: lease.port.to_string(),
            pool: address.pool.to_string(),
            address: (lease.ip, lease.external_port).into(),
            protocol: word(if lease.udp { "udp" } else { "tcp" }),
            sharing_key: lease.sharing_key.as_ref().map(Name::to_string),
            node: holder.map(|it| state.node_name(it.node)),
            up: holder.is_some_and(|it| it.up && !it.revoked),
            failure: holder.map_or_else(
                || Some("no ready ingress node can add an address, which needs root".to_owned()),
                |it| it.failure.clone(),
            ),
        }
    }
}

impl IpPool {
    fn new(state: &State, (name, pool): (&Name, &routing::IpPool)) -> Self {
        let routing::IpPool { first, last, prefix, interface } = pool.clone();
        let used = state.leased_addresses().filter(|(_, it)| it.pool == *name).count();
        Self { name: name.to_string(), first, last, prefix, interface, used }
    }
}
